//! What becomes of the rows that a sink refuses, and the words for it.
//!
//! Invariant: only so many rows are refused in one transaction, since each costs statements. A
//! table of which no row fits therefore stops `apply` soon.

use std::collections::HashMap;

use super::lot;
use super::mutation::{KeySet, Mutation};
use super::sink::Sink;
use crate::error::{Error, Kind, Result};
use crate::target::queue::{Answer, Queue, Writer};
use crate::target::{Refusal, RefusalKind};

/// So many refused rows may await a later event, where they cannot be parked.
const MAX_AWAITING: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum OnRefused {
    /// Roll the cycle back, and exit
    Stop,
    /// Set the row aside with what depends on it, go on, and retry it
    Park,
}

/// The rows that no other write of this transaction can help, so that none is sent twice. By the
/// row's identity, the refused event's offset and the refusal.
pub(super) type Hopeless = HashMap<u64, (i64, Refusal)>;

/// The sink as the queue's writer.
pub(super) struct SinkWriter<'a> {
    pub(super) sink: &'a mut dyn Sink,
    pub(super) policy: OnRefused,
    pub(super) hopeless: &'a mut Hopeless,
}

impl SinkWriter<'_> {
    /// Spares the sink a write that cannot pass, and which may hold all that waits.
    fn known_refusal(&self, mutations: &[&Mutation]) -> Option<Answer> {
        let hopeless = mutations.iter().find_map(|mutation| {
            let (offset, refusal) = self.hopeless.get(&mutation.identity)?;
            (*offset == mutation.offset).then(|| Answer::Refused(refusal.clone()))
        });
        hopeless.or_else(|| refuse_outdated(mutations))
    }
}

impl Writer<Mutation> for SinkWriter<'_> {
    fn write(&mut self, batch: &[&Mutation]) -> Result<Answer> {
        self.known_refusal(batch)
            .map_or_else(|| self.sink.write(batch), Ok)
    }

    fn write_together(&mut self, mutations: &[&Mutation]) -> Result<Answer> {
        self.known_refusal(mutations)
            .map_or_else(|| self.sink.write_together(mutations), Ok)
    }

    fn handle_refusal(&mut self, mutation: &Mutation, refusal: Refusal) -> Result<Answer> {
        if refusal.kind == RefusalKind::Permanent {
            self.hopeless
                .insert(mutation.identity, (mutation.offset, refusal.clone()));
        }
        match self.policy {
            OnRefused::Stop if self.hopeless.len() > MAX_AWAITING => {
                let mut error = refusal.into_error(mutation);
                error.message += &format!(
                    ". It refuses over {MAX_AWAITING} rows, so give --reload if you correct the source"
                );
                Err(error)
            }
            OnRefused::Park if self.hopeless.len() > lot::MAX_ROWS => {
                Err(lot::overflow(Some((mutation, &refusal))))
            }
            OnRefused::Stop | OnRefused::Park => Ok(Answer::Refused(refusal)),
        }
    }
}

fn refuse_outdated(mutations: &[&Mutation]) -> Option<Answer> {
    let outdated = mutations.iter().find(|mutation| mutation.is_outdated)?;
    let refusal = Refusal::because("a column has changed its type since the row was parked");
    let remedy = format!("or run `strandline resync {}`", outdated.mapping.source);
    Some(Answer::Refused(refusal.with_remedy(remedy)))
}

/// The first waiting row whose fault is in itself or its table.
pub(super) fn first_hopeless(queue: &Queue<Mutation, KeySet>) -> Option<(&Mutation, &Refusal)> {
    let mut refused = queue
        .waiting()
        .iter()
        .filter_map(|it| Some((&it.item, it.refusal()?)));
    refused.find(|(_, refusal)| refusal.kind == RefusalKind::Permanent)
}

/// Why what waits cannot be written, if anything does.
pub(super) fn reason_to_stop(queue: &Queue<Mutation, KeySet>) -> Option<Error> {
    let first = queue.waiting().front()?;
    if let Some((mutation, refusal)) = first_hopeless(queue) {
        let mut error = refusal.clone().into_error(mutation);
        error.message += ". Correcting the row in the source serves too, \
                          and --on-refused park goes on without it";
        return Some(error);
    }
    let Some(own) = first.refusal() else {
        return Some(Kind::Held.error(format!("{}: the target cannot take it yet", first.item)));
    };
    let joint = queue.joint_refusal.as_ref();
    let Some(joint) = joint.filter(|joint| joint.remedy.is_some()) else {
        return Some(own.clone().into_error(&first.item));
    };
    // The joint refusal names the constraint that no order keeps: find an event that meets it.
    for waiting in queue.waiting() {
        if let Some(own) = waiting.refusal().filter(|own| own.remedy == joint.remedy) {
            return Some(own.clone().into_error(&waiting.item));
        }
    }
    Some(joint.clone().into_error(&first.item))
}
