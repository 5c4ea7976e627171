//! `DescribeTopics` and `DescribeConsumerGroups`: the only ways to a topic's id, and to what our
//! ACLs allow. The `rdkafka` crate wraps neither, so this module is unsafe.
//!
//! Invariant: an answer is copied whole before librdkafka frees it, so no pointer gets out.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as native;
use rdkafka::bindings::rd_kafka_AclOperation_t as Operation;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaAdminOp as AdminOp;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Inquiry {
    Topics,
    TopicsWithAccess,
    GroupsWithAccess,
}

/// A topic or a group.
pub(super) struct TopicOrGroup {
    pub(super) id: String,
    /// A topic's partitions, or a group's members.
    pub(super) size: usize,
    /// `None` if the broker was not asked, or does not say.
    allowed: Option<Vec<Operation>>,
}

impl TopicOrGroup {
    pub(super) fn denies_read(&self) -> bool {
        self.denies(Operation::RD_KAFKA_ACL_OPERATION_READ)
    }

    pub(super) fn denies_write(&self) -> bool {
        self.denies(Operation::RD_KAFKA_ACL_OPERATION_WRITE)
    }

    fn denies(&self, operation: Operation) -> bool {
        let allowed = self.allowed.as_ref();
        allowed.is_some_and(|allowed| !allowed.contains(&operation))
    }
}

/// A name, and what the broker says about it.
type NamedAnswer = (String, Result<TopicOrGroup, Code>);
/// One answer for each name, unless the whole request has failed.
pub(super) type Descriptions = Result<Vec<NamedAnswer>, Code>;

/// A request under way. It cannot outlive its client.
pub(super) struct DescribeRequest<'a> {
    queue: *mut native::rd_kafka_queue_t,
    what: Inquiry,
    client: PhantomData<&'a ()>,
}

impl<'a> DescribeRequest<'a> {
    pub(super) fn send(
        client: &'a Client<impl ClientContext>,
        what: Inquiry,
        names: &[&str],
        timeout: Duration,
    ) -> Self {
        let names = Vec::from_iter(names.iter().flat_map(|name| CString::new(*name)));
        let mut pointers = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        let (names, count) = (pointers.as_mut_ptr(), pointers.len());
        let client = client.native_ptr();
        let operation = match what {
            Inquiry::GroupsWithAccess => AdminOp::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS,
            _ => AdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        };
        let with_access = (what != Inquiry::Topics).into();
        let mut refusal = [0; 128];
        // SAFETY: the client is alive, and librdkafka copies the names and the options before the
        // call returns.
        let queue = unsafe {
            let queue = native::rd_kafka_queue_new(client);
            let options = native::rd_kafka_AdminOptions_new(client, operation);
            native::rd_kafka_AdminOptions_set_request_timeout(
                options,
                millis(timeout),
                refusal.as_mut_ptr(),
                refusal.len(),
            );
            // Both kinds of request have this option, so no error comes back to be freed.
            native::rd_kafka_AdminOptions_set_include_authorized_operations(options, with_access);
            if what == Inquiry::GroupsWithAccess {
                native::rd_kafka_DescribeConsumerGroups(client, names, count, options, queue);
            } else {
                let collection = native::rd_kafka_TopicCollection_of_topic_names(names, count);
                native::rd_kafka_DescribeTopics(client, collection, options, queue);
                native::rd_kafka_TopicCollection_destroy(collection);
            }
            native::rd_kafka_AdminOptions_destroy(options);
            queue
        };
        Self {
            queue,
            what,
            client: PhantomData,
        }
    }

    /// `None` while there is no answer yet.
    pub(super) fn poll(&self, wait: Duration) -> Option<Descriptions> {
        // SAFETY: only the answer to our request arrives on this queue, and it is copied before it
        // is destroyed.
        unsafe {
            let event = native::rd_kafka_queue_poll(self.queue, millis(wait));
            if event.is_null() {
                return None;
            }
            let answers = match Code::from(native::rd_kafka_event_error(event)) {
                Code::NoError if self.what == Inquiry::GroupsWithAccess => Ok(copy_groups(event)),
                Code::NoError => Ok(copy_topics(event)),
                code => Err(code),
            };
            native::rd_kafka_event_destroy(event);
            Some(answers)
        }
    }
}

impl Drop for DescribeRequest<'_> {
    fn drop(&mut self) {
        // SAFETY: the queue is ours; librdkafka counts references, so a late answer goes with it.
        unsafe { native::rd_kafka_queue_destroy(self.queue) }
    }
}

/// # Safety
/// `event` is a live answer to `DescribeTopics`, without an error.
unsafe fn copy_topics(event: *mut native::rd_kafka_event_t) -> Vec<NamedAnswer> {
    // SAFETY: by the caller's promise; a description without an error has an id.
    unsafe {
        let result = native::rd_kafka_event_DescribeTopics_result(event);
        let topics = list(|count| native::rd_kafka_DescribeTopics_result_topics(result, count));
        let copy = |topic| {
            let name = text(native::rd_kafka_TopicDescription_name(topic));
            let error = native::rd_kafka_TopicDescription_error(topic);
            if !error.is_null() {
                return (name, Err(native::rd_kafka_error_code(error).into()));
            }
            let id = native::rd_kafka_TopicDescription_topic_id(topic);
            let high = native::rd_kafka_Uuid_most_significant_bits(id);
            let low = native::rd_kafka_Uuid_least_significant_bits(id);
            let id = format!("{high:016x}{low:016x}");
            let mut size = 0;
            native::rd_kafka_TopicDescription_partitions(topic, &mut size);
            let allowed =
                list(|count| native::rd_kafka_TopicDescription_authorized_operations(topic, count));
            (name, Ok(TopicOrGroup { id, size, allowed }))
        };
        topics.into_iter().flatten().map(copy).collect()
    }
}

/// # Safety
/// `event` is a live answer to `DescribeConsumerGroups`, without an error.
unsafe fn copy_groups(event: *mut native::rd_kafka_event_t) -> Vec<NamedAnswer> {
    // SAFETY: by the caller's promise.
    unsafe {
        let result = native::rd_kafka_event_DescribeConsumerGroups_result(event);
        let groups =
            list(|count| native::rd_kafka_DescribeConsumerGroups_result_groups(result, count));
        let copy = |group| {
            let id = text(native::rd_kafka_ConsumerGroupDescription_group_id(group));
            let error = native::rd_kafka_ConsumerGroupDescription_error(group);
            if !error.is_null() {
                return (id, Err(native::rd_kafka_error_code(error).into()));
            }
            let size = native::rd_kafka_ConsumerGroupDescription_member_count(group);
            let allowed = list(|count| {
                native::rd_kafka_ConsumerGroupDescription_authorized_operations(group, count)
            });
            (id.clone(), Ok(TopicOrGroup { id, size, allowed }))
        };
        groups.into_iter().flatten().map(copy).collect()
    }
}

/// Copies the list that `get` returns. `None` if that is null.
///
/// # Safety
/// `get` sets the list's length. Its items are valid: librdkafka leaves out the operations that it
/// has no name for.
unsafe fn list<T: Copy>(get: impl FnOnce(*mut usize) -> *const T) -> Option<Vec<T>> {
    let mut count = 0;
    let items = get(&mut count);
    // SAFETY: by the caller's promise.
    (!items.is_null()).then(|| unsafe { std::slice::from_raw_parts(items, count) }.to_vec())
}

/// # Safety
/// `string` is a live C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: by the caller's promise.
    let string = unsafe { CStr::from_ptr(string) };
    string.to_string_lossy().into_owned()
}

/// librdkafka takes no more than an hour.
fn millis(duration: Duration) -> i32 {
    duration.as_millis().min(3_600_000) as i32
}
