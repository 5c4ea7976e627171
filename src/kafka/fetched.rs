//! Takes all the records that librdkafka has fetched in one call, which saves three clock readings
//! and several locks for each. The `rdkafka` crate does not wrap that call, so this module is
//! unsafe.
//!
//! Invariant: a record is lent only while its message lives, so no pointer gets out.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};

use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::BorrowedMessage;
use rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as NO_ERROR;

use super::log::Record;
use crate::event::wire::header::Header;

/// So few are still in the processor's cache when they are visited.
const MOST_MESSAGES: usize = 256;

/// A record, or what the consumer reports in its place.
#[derive(Clone, Copy)]
pub(super) struct Message<'a>(&'a native::rd_kafka_message_t);

impl<'a> Message<'a> {
    pub(super) fn of(message: &'a BorrowedMessage) -> Self {
        // SAFETY: the wrapper keeps its message alive.
        Self(unsafe { &*message.ptr() })
    }

    #[inline]
    pub(super) fn offset(self) -> i64 {
        self.0.offset
    }

    /// `headers` is room for the record's own.
    #[inline]
    pub(super) fn record<'h>(self, headers: &'h mut Vec<Header<'a>>) -> Result<Record<'h>, Code> {
        let Self(message) = self;
        if message.err != NO_ERROR {
            return Err(message.err.into());
        }
        headers.clear();
        // SAFETY: a message without an error has a topic, and owns all that it points to.
        unsafe {
            let mut list = null_mut();
            if native::rd_kafka_message_headers(message, &mut list) == NO_ERROR {
                let (mut name, mut value, mut length) = (null(), null(), 0);
                for place in 0..native::rd_kafka_header_cnt(list) {
                    native::rd_kafka_header_get_all(
                        list,
                        place,
                        &mut name,
                        &mut value,
                        &mut length,
                    );
                    // A name that is no text is another program's.
                    if let Ok(name) = CStr::from_ptr(name).to_str() {
                        headers.push((name, bytes(value, length).unwrap_or_default()));
                    }
                }
            }
            let topic = CStr::from_ptr(native::rd_kafka_topic_name(message.rkt));
            Ok(Record {
                topic: topic.to_str().map_err(|_| Code::InvalidTopic)?,
                partition: message.partition,
                key: bytes(message.key, message.key_len),
                value: bytes(message.payload, message.len),
                headers,
            })
        }
    }
}

/// # Safety
///
/// `start` is null, or points to `length` bytes that outlive `'a`.
#[inline]
unsafe fn bytes<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}

/// Messages that have been taken from a consumer. They cannot outlive it.
pub(super) struct Fetched<'a> {
    messages: Vec<*mut native::rd_kafka_message_t>,
    client: PhantomData<&'a ()>,
}

impl<'a> Fetched<'a> {
    /// Does not wait. Reports of lost connections among the messages are dropped, so call this only
    /// while records come.
    pub(super) fn take(consumer: &'a Client<impl ClientContext>) -> Self {
        let mut messages = Vec::with_capacity(MOST_MESSAGES);
        // SAFETY: the client is alive, and librdkafka fills as many places as it says.
        unsafe {
            let queue = native::rd_kafka_queue_get_consumer(consumer.native_ptr());
            if !queue.is_null() {
                let places = messages.as_mut_ptr();
                let count = native::rd_kafka_consume_batch_queue(queue, 0, places, MOST_MESSAGES);
                messages.set_len(count.try_into().unwrap_or(0));
                native::rd_kafka_queue_destroy(queue);
            }
        }
        Self {
            messages,
            client: PhantomData,
        }
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        // SAFETY: each message lives until we are dropped.
        self.messages.iter().map(|&it| Message(unsafe { &*it }))
    }
}

impl Drop for Fetched<'_> {
    fn drop(&mut self) {
        for &message in &self.messages {
            // SAFETY: the message is ours, and nothing borrows it any more.
            unsafe { native::rd_kafka_message_destroy(message) };
        }
    }
}
