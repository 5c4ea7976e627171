//! How far topics are to be read. Pure.

use std::collections::BTreeMap;

use crate::checkpoint::Checkpoint;
use crate::kafka::log::{Span, TopicInfo};

/// By topic, its id and the offset at which each partition ends.
pub(crate) type Ends = BTreeMap<String, TopicInfo>;

impl TopicInfo {
    pub(crate) fn ending_at(id: &str, ends: &[i64]) -> Self {
        Self {
            id: id.to_owned(),
            ends: ends.to_vec(),
        }
    }

    /// Whether no partition ends before its offset.
    pub(crate) fn reaches(&self, offsets: &[i64]) -> bool {
        std::iter::zip(&self.ends, offsets).all(|(end, offset)| end >= offset)
    }

    /// The topic from these offsets on. A partition without an offset is whole.
    pub(crate) fn spans_from(&self, topic: &str, offsets: &[i64]) -> Vec<Span> {
        let mut spans = self.spans(topic);
        for (span, offset) in spans.iter_mut().zip(offsets) {
            span.offsets.start = *offset;
        }
        spans
    }
}

/// Where the connector's own records end.
pub(crate) fn recorded_ends(checkpoint: &Checkpoint) -> Ends {
    let mut ends = Ends::new();
    for (topic, state) in &checkpoint.topics {
        ends.insert(topic.clone(), TopicInfo::ending_at(&state.id, &state.ends));
    }
    ends
}

/// Cuts each partition of `actual` back to the furthest of the `wanted` ends. Those of an earlier
/// topic of the same name do not count.
pub(crate) fn ends_up_to(mut actual: Ends, wanted: &[Ends]) -> Ends {
    for (topic, TopicInfo { id, ends }) in &mut actual {
        let of_topic = |ends| Ends::get(ends, topic).filter(|info| info.id == *id);
        for (partition, end) in ends.iter_mut().enumerate() {
            let infos = wanted.iter().filter_map(of_topic);
            let furthest = infos.filter_map(|info| info.ends.get(partition)).max();
            *end = furthest.copied().unwrap_or(0).min(*end);
        }
    }
    actual
}
