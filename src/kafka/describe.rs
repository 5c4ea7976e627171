//! `DescribeTopics`, the only way to a topic's id. The `rdkafka` crate does not wrap it, so this is our one unsafe module.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaAdminOp;

pub(super) struct Description {
    pub(super) id: String,
    pub(super) partitions: usize,
}

pub(super) type Answer = Vec<(String, Result<Description, Code>)>;

/// A request under way. It cannot outlive its client.
pub(super) struct Request<'a> {
    queue: *mut native::rd_kafka_queue_t,
    client: std::marker::PhantomData<&'a ()>,
}

impl<'a> Request<'a> {
    pub(super) fn send<C: ClientContext>(client: &'a Client<C>, topics: &[&str], timeout: Duration) -> Self {
        let names: Vec<_> = topics.iter().filter_map(|topic| CString::new(*topic).ok()).collect();
        let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
        let mut refusal = [0; 128];
        // SAFETY: the client is alive, and librdkafka copies the names and the options before the call returns.
        let queue = unsafe {
            let queue = native::rd_kafka_queue_new(client.native_ptr());
            let options = native::rd_kafka_AdminOptions_new(
                client.native_ptr(),
                RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
            );
            native::rd_kafka_AdminOptions_set_request_timeout(
                options,
                millis(timeout),
                refusal.as_mut_ptr(),
                refusal.len(),
            );
            let collection = native::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            native::rd_kafka_DescribeTopics(client.native_ptr(), collection, options, queue);
            native::rd_kafka_TopicCollection_destroy(collection);
            native::rd_kafka_AdminOptions_destroy(options);
            queue
        };
        Self { queue, client: std::marker::PhantomData }
    }

    /// `None` while there is no answer yet.
    pub(super) fn poll(&self, wait: Duration) -> Option<Result<Answer, Code>> {
        // SAFETY: only the answer to our request arrives on this queue, and all is copied out of it before it is destroyed.
        unsafe {
            let event = native::rd_kafka_queue_poll(self.queue, millis(wait));
            if event.is_null() {
                return None;
            }
            let answer = match Code::from(native::rd_kafka_event_error(event)) {
                Code::NoError => {
                    let mut count = 0;
                    let topics = native::rd_kafka_DescribeTopics_result_topics(
                        native::rd_kafka_event_DescribeTopics_result(event),
                        &mut count,
                    );
                    Ok((0..count).map(|index| copy(*topics.add(index))).collect())
                }
                code => Err(code),
            };
            native::rd_kafka_event_destroy(event);
            Some(answer)
        }
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        // SAFETY: the queue is ours; librdkafka counts references, so a late answer is dropped with it.
        unsafe { native::rd_kafka_queue_destroy(self.queue) }
    }
}

/// # Safety
/// `topic` points into a result that is still alive.
unsafe fn copy(topic: *const native::rd_kafka_TopicDescription_t) -> (String, Result<Description, Code>) {
    // SAFETY: by the caller's promise; a description without an error has an id.
    unsafe {
        let name = CStr::from_ptr(native::rd_kafka_TopicDescription_name(topic)).to_string_lossy().into_owned();
        let error = native::rd_kafka_TopicDescription_error(topic);
        if !error.is_null() {
            return (name, Err(native::rd_kafka_error_code(error).into()));
        }
        let (id, mut partitions) = (native::rd_kafka_TopicDescription_topic_id(topic), 0);
        native::rd_kafka_TopicDescription_partitions(topic, &mut partitions);
        let id = format!(
            "{:016x}{:016x}",
            native::rd_kafka_Uuid_most_significant_bits(id),
            native::rd_kafka_Uuid_least_significant_bits(id)
        );
        (name, Ok(Description { id, partitions }))
    }
}

/// librdkafka takes no more than an hour.
fn millis(duration: Duration) -> i32 {
    duration.as_millis().min(3_600_000) as i32
}
