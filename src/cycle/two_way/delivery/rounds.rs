//! Delivers a side's changes so that a delete and its cascade are one act.
//!
//! Details are deleted before their header, and only the header's turn shows that it stays or
//! waits. The receiver's transaction then starts over, with all of that act left alone.
//!
//! Invariant: no detail is deleted or cleared for a header that the receiver still has.

use super::{Delivered, Delivery, Terms, two_way_references};
use crate::cycle::two_way::change::RowChange;
use crate::delta::Delta;
use crate::delta::cascade::{Acts, Fate, RowId};
use crate::delta::matching::Matching;
use crate::error::{Kind, Result};
use crate::target::Partner;

/// A third round is needed only if the application edits another deleted row in between.
const MAX_ROUNDS: usize = 8;

pub(crate) type Push<'a> = &'a mut dyn FnMut(RowChange) -> Result<()>;

/// `each_change` gives the changes of `delta` in an order that is valid for the giver.
pub(crate) fn deliver(
    partner: &mut dyn Partner,
    terms: Terms,
    (delta, matching): (&Delta, &Matching),
    mut each_change: impl FnMut(Push) -> Result<()>,
) -> Result<Delivered> {
    let mut acts: Option<Acts> = None;
    let mut refusals = Default::default();
    for _ in 0..MAX_ROUNDS {
        let mut delivery = Delivery::new(partner, terms, delta, acts.as_ref());
        each_change(&mut |change| delivery.push(change))?;
        let delivered = delivery.finish(&mut refusals)?;
        let is_whole = delivered.stayed.is_empty() && delivered.waiting.is_empty();
        if is_whole || terms.conflict.is_none() {
            return Ok(delivered);
        }
        let acts = match &mut acts {
            Some(acts) => acts,
            none => none.insert(Acts::find(
                delta,
                matching,
                two_way_references(terms.plan).collect(),
            )?),
        };
        if !spread_fates(acts, &delivered)? {
            return Ok(delivered);
        }
        partner.start_over()?;
    }
    Err(Kind::Conflict.error("deleted rows keep being edited, so they are read again"))
}

/// Returns whether some act was carried out in part.
fn spread_fates(acts: &mut Acts, delivered: &Delivered) -> Result<bool> {
    let mut is_torn = false;
    for &row in &delivered.stayed {
        is_torn |= acts.spread(row, Fate::Stays)?;
    }
    for (table, key) in &delivered.waiting {
        is_torn |= acts.spread(RowId::of(*table, key), Fate::Waits)?;
    }
    Ok(is_torn)
}
