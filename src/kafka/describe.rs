//! `DescribeTopics` and `DescribeConsumerGroups`: the only ways to a topic's id, and to what our ACLs allow.
//! The `rdkafka` crate wraps neither, so this module is unsafe.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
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

/// What we may do with a topic or a group.
pub(super) struct Access {
    /// A topic's partitions, or a group's members.
    pub(super) size: usize,
    /// `None` if the broker does not say.
    allowed: Option<Vec<native::rd_kafka_AclOperation_t>>,
}

impl Access {
    pub(super) fn denies_read(&self) -> bool {
        self.denies(native::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_READ)
    }

    pub(super) fn denies_write(&self) -> bool {
        self.denies(native::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE)
    }

    fn denies(&self, operation: native::rd_kafka_AclOperation_t) -> bool {
        self.allowed.as_ref().is_some_and(|allowed| !allowed.contains(&operation))
    }
}

/// By name.
pub(super) type Answer<T> = Vec<(String, Result<T, Code>)>;

/// Copies the answer out of an event that has no error.
type Unpack<T> = unsafe fn(*mut native::rd_kafka_event_t) -> Answer<T>;

/// A request under way. It cannot outlive its client.
pub(super) struct Request<'a, T> {
    queue: *mut native::rd_kafka_queue_t,
    unpack: Unpack<T>,
    client: std::marker::PhantomData<&'a ()>,
}

#[derive(Clone, Copy, PartialEq)]
enum Question {
    Topics,
    TopicAccess,
    GroupAccess,
}

impl<'a> Request<'a, Description> {
    pub(super) fn send<C: ClientContext>(client: &'a Client<C>, topics: &[&str], timeout: Duration) -> Self {
        // SAFETY: `poll` passes the live answer to this request.
        let unpack: Unpack<_> = |event| unsafe { topics_in(event).map(|topic| copy(topic)).collect() };
        Self::ask(client, Question::Topics, topics, timeout, unpack)
    }
}

impl<'a> Request<'a, Access> {
    pub(super) fn topic_access<C: ClientContext>(client: &'a Client<C>, topics: &[&str], timeout: Duration) -> Self {
        // SAFETY: `poll` passes the live answer to this request.
        let unpack: Unpack<_> = |event| unsafe {
            let with_access = |topic| {
                let (name, description) = copy(topic);
                let mut count = 0;
                let list = native::rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
                (name, description.map(|found| Access { size: found.partitions, allowed: operations(list, count) }))
            };
            topics_in(event).map(with_access).collect()
        };
        Self::ask(client, Question::TopicAccess, topics, timeout, unpack)
    }

    pub(super) fn group_access<C: ClientContext>(client: &'a Client<C>, group: &str, timeout: Duration) -> Self {
        // SAFETY: `poll` passes the live answer to this request.
        let unpack: Unpack<_> = |event| unsafe {
            let result = native::rd_kafka_event_DescribeConsumerGroups_result(event);
            let mut count = 0;
            let groups = native::rd_kafka_DescribeConsumerGroups_result_groups(result, &mut count);
            (0..count).map(|index| copy_group(*groups.add(index))).collect()
        };
        Self::ask(client, Question::GroupAccess, &[group], timeout, unpack)
    }
}

impl<'a, T> Request<'a, T> {
    fn ask<C: ClientContext>(
        client: &'a Client<C>,
        question: Question,
        names: &[&str],
        timeout: Duration,
        unpack: Unpack<T>,
    ) -> Self {
        let names: Vec<_> = names.iter().filter_map(|name| CString::new(*name).ok()).collect();
        let mut pointers: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
        let client = client.native_ptr();
        let mut refusal = [0; 128];
        // SAFETY: the client is alive, and librdkafka copies the names and the options before the call returns.
        let queue = unsafe {
            let queue = native::rd_kafka_queue_new(client);
            let options = native::rd_kafka_AdminOptions_new(
                client,
                match question {
                    Question::Topics | Question::TopicAccess => RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
                    Question::GroupAccess => RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS,
                },
            );
            native::rd_kafka_AdminOptions_set_request_timeout(
                options,
                millis(timeout),
                refusal.as_mut_ptr(),
                refusal.len(),
            );
            // Both kinds of request have this option, so no error comes back to be freed.
            native::rd_kafka_AdminOptions_set_include_authorized_operations(
                options,
                (question != Question::Topics).into(),
            );
            if question == Question::GroupAccess {
                native::rd_kafka_DescribeConsumerGroups(client, pointers.as_mut_ptr(), pointers.len(), options, queue);
            } else {
                let collection = native::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
                native::rd_kafka_DescribeTopics(client, collection, options, queue);
                native::rd_kafka_TopicCollection_destroy(collection);
            }
            native::rd_kafka_AdminOptions_destroy(options);
            queue
        };
        Self { queue, unpack, client: std::marker::PhantomData }
    }

    /// `None` while there is no answer yet.
    pub(super) fn poll(&self, wait: Duration) -> Option<Result<Answer<T>, Code>> {
        // SAFETY: only the answer to our request arrives on this queue, and all is copied out of it before it is destroyed.
        unsafe {
            let event = native::rd_kafka_queue_poll(self.queue, millis(wait));
            if event.is_null() {
                return None;
            }
            let answer = match Code::from(native::rd_kafka_event_error(event)) {
                Code::NoError => Ok((self.unpack)(event)),
                code => Err(code),
            };
            native::rd_kafka_event_destroy(event);
            Some(answer)
        }
    }
}

impl<T> Drop for Request<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the queue is ours; librdkafka counts references, so a late answer is dropped with it.
        unsafe { native::rd_kafka_queue_destroy(self.queue) }
    }
}

/// # Safety
/// `event` is an answer to `DescribeTopics`, and outlives the iterator.
unsafe fn topics_in(
    event: *mut native::rd_kafka_event_t,
) -> impl Iterator<Item = *const native::rd_kafka_TopicDescription_t> {
    let mut count = 0;
    // SAFETY: by the caller's promise; the list has `count` items.
    unsafe {
        let result = native::rd_kafka_event_DescribeTopics_result(event);
        let topics = native::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        (0..count).map(move |index| *topics.add(index))
    }
}

/// # Safety
/// `list` is null, or has `count` items.
unsafe fn operations(
    list: *const native::rd_kafka_AclOperation_t,
    count: usize,
) -> Option<Vec<native::rd_kafka_AclOperation_t>> {
    // SAFETY: by the caller's promise; librdkafka leaves out the operations that it has no name for.
    (!list.is_null()).then(|| unsafe { std::slice::from_raw_parts(list, count) }.to_vec())
}

/// # Safety
/// `group` points into a result that is still alive.
unsafe fn copy_group(group: *const native::rd_kafka_ConsumerGroupDescription_t) -> (String, Result<Access, Code>) {
    // SAFETY: by the caller's promise.
    unsafe {
        let name = CStr::from_ptr(native::rd_kafka_ConsumerGroupDescription_group_id(group));
        let name = name.to_string_lossy().into_owned();
        let error = native::rd_kafka_ConsumerGroupDescription_error(group);
        if !error.is_null() {
            return (name, Err(native::rd_kafka_error_code(error).into()));
        }
        let size = native::rd_kafka_ConsumerGroupDescription_member_count(group);
        let mut count = 0;
        let list = native::rd_kafka_ConsumerGroupDescription_authorized_operations(group, &mut count);
        (name, Ok(Access { size, allowed: operations(list, count) }))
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
        let id = native::rd_kafka_TopicDescription_topic_id(topic);
        let mut partitions = 0;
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
