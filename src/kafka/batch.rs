//! Hands librdkafka many records of one topic at once, which saves a look-up and two clock readings
//! for each record. The `rdkafka` crate does not wrap that call, so this module is unsafe.
//!
//! Invariant: records are handed over in their order, and one that was refused stays here with all
//! that follow it.

#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::ptr::null_mut;

use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

use super::log::Record;

/// A larger record gains less than its further copy costs.
const MAX_RECORD_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct RecordBatch {
    pub(super) topic: String,
    bytes: Vec<u8>,
    records: Vec<BatchedRecord>,
}

struct BatchedRecord {
    partition: i32,
    /// Comes back with the delivery report.
    slot: usize,
    key: Option<Range<usize>>,
    value: Option<Range<usize>>,
}

impl RecordBatch {
    /// librdkafka's call has no place for headers.
    #[inline]
    pub(super) fn suits(record: &Record) -> bool {
        record.headers.is_empty() && record.bytes() <= MAX_RECORD_BYTES
    }

    /// The batch must be empty, or of the record's topic.
    #[inline]
    pub(super) fn push(&mut self, record: Record, slot: usize) {
        if self.records.is_empty() {
            record.topic.clone_into(&mut self.topic);
            self.bytes.clear();
        }
        let mut copy = |bytes: &[u8]| {
            self.bytes.extend_from_slice(bytes);
            self.bytes.len() - bytes.len()..self.bytes.len()
        };
        let (key, value) = (record.key.map(&mut copy), record.value.map(&mut copy));
        self.records.push(BatchedRecord {
            partition: record.partition,
            slot,
            key,
            value,
        });
    }

    /// `client` must be a producer whose delivery reports carry a `usize`.
    pub(super) fn hand_over<C: ClientContext>(&mut self, client: &Client<C>) -> Result<(), Code> {
        let Some(first) = self.records.first() else {
            return Ok(());
        };
        let topic = CString::new(self.topic.as_str()).map_err(|_| Code::InvalidTopic)?;
        let partition = first.partition;
        let mut flags = native::RD_KAFKA_MSG_F_COPY;
        let mut messages = Vec::with_capacity(self.records.len());
        for record in &self.records {
            if record.partition != partition {
                flags |= native::RD_KAFKA_MSG_F_PARTITION;
            }
            messages.push(self.message(record));
        }
        let count = messages.len() as i32;
        // SAFETY: the client is alive, the messages point into `bytes`, and librdkafka copies them
        // before it returns.
        unsafe {
            let topic = native::rd_kafka_topic_new(client.native_ptr(), topic.as_ptr(), null_mut());
            if topic.is_null() {
                return Err(native::rd_kafka_last_error().into());
            }
            native::rd_kafka_produce_batch(topic, partition, flags, messages.as_mut_ptr(), count);
            native::rd_kafka_topic_destroy(topic);
        }
        // After a full queue librdkafka takes no later record. After any other refusal the
        // transaction is given up.
        let refused = messages.iter().position(|message| message.err != NO_ERROR);
        self.records.drain(..refused.unwrap_or(messages.len()));
        refused.map_or(Ok(()), |place| Err(messages[place].err.into()))
    }

    fn message(&self, record: &BatchedRecord) -> native::rd_kafka_message_t {
        let raw = |range: Option<Range<usize>>| match range.map(|range| &self.bytes[range]) {
            Some(bytes) => (bytes.as_ptr().cast_mut().cast(), bytes.len()),
            None => (null_mut(), 0),
        };
        let (key, key_len) = raw(record.key.clone());
        let (payload, len) = raw(record.value.clone());
        native::rd_kafka_message_t {
            err: NO_ERROR,
            rkt: null_mut(),
            partition: record.partition,
            payload,
            len,
            key,
            key_len,
            offset: 0,
            _private: record.slot as *mut c_void,
        }
    }
}
