//! The ledger, by which a two-way connector recognises each database and how far it has come.
//!
//! Invariant: a side's serial rises before any of its changes is passed on, and with every delivery
//! to it. So a database whose serial is below the checkpoint's lacks rows that were published, and
//! only an instance that knows the serial can deliver.

use serde::{Deserialize, Serialize};

use super::delivery::Restamps;
use crate::checkpoint::sync::SideState;
use crate::config::Side;
use crate::error::{Error, Kind, Result};
use crate::plan::Plan;
use crate::target::partner::Sides;
use crate::target::{Partner, StoredPosition};

const FORMAT: i32 = 1;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub(super) token: String,
    pub(super) serial: u64,
    /// While the side holds a journal: the other side's serial when the journal was written.
    pub(super) journal_from: Option<u64>,
    #[serde(default, skip_serializing_if = "Restamps::is_empty")]
    pub(super) restamps: Restamps,
}

pub(crate) type OpenPartner = Box<dyn Fn() -> Result<Box<dyn Partner>>>;

/// Both databases, for writing. They are always locked in the same order.
pub(super) struct Partners {
    pub(super) sides: [Box<dyn Partner>; 2],
    pub(super) ledgers: [Ledger; 2],
}

impl Ledger {
    pub(super) fn issue() -> Self {
        Self {
            token: uuid::Uuid::new_v4().to_string(),
            ..Self::default()
        }
    }

    /// Why this is not the database that the checkpoint knows, if it is not.
    pub(super) fn fault(&self, known: &SideState) -> Option<&'static str> {
        if self.token != known.token {
            return Some(
                "is another database than the one that was kept in step, \
                 or has been restored to before that",
            );
        }
        (self.serial < known.serial).then_some("has gone back in time, as after a restore")
    }
}

impl Partners {
    pub(super) fn open(openers: &[OpenPartner; 2]) -> Result<Self> {
        Ok(Self {
            sides: open_both(openers)?,
            ledgers: Default::default(),
        })
    }

    /// Refuses sides that would spoil each other's rows. `plans` are the source's and the peer's.
    pub(super) fn demand_preparations(&mut self, plans: [&Plan; 2]) -> Result<()> {
        let partners = &mut self.sides;
        Sides { plans, partners }.demand_preparations()
    }

    /// Opens a side's transaction, and returns its ledger: with an empty token if it has none.
    pub(super) fn begin(&mut self, side: Side) -> Result<Ledger> {
        let stored = self.sides[side as usize].begin_exchange();
        match stored.map_err(|error| on(side, error))? {
            None => Ok(Ledger::default()),
            Some(stored) if stored.format == FORMAT => {
                Ok(serde_json::from_value(stored.position).unwrap_or_default())
            }
            Some(_) => Err(Kind::Fatal.error(format!(
                "the {side} is kept in step by a later release; run that one"
            ))),
        }
    }

    /// Opens a transaction on a side that must be as we left it.
    pub(super) fn resume(&mut self, side: Side) -> Result<()> {
        if self.begin(side)? != self.ledgers[side as usize] {
            return Err(Kind::Conflict.error(format!(
                "the {side} is not as this instance left it, and is looked at again"
            )));
        }
        Ok(())
    }

    /// Commits a side's transaction, and with it the new ledger, if one is given.
    pub(super) fn commit(&mut self, side: Side, ledger: Option<Ledger>) -> Result<()> {
        let stored = ledger.as_ref().map(|ledger| StoredPosition {
            format: FORMAT,
            position: serde_json::json!(ledger),
        });
        let verdict = self.sides[side as usize]
            .commit(stored.as_ref())
            .map_err(|error| on(side, error))?;
        verdict.map_err(|refusal| {
            let cause = refusal.cause;
            Kind::Held.error(format!(
                "the {side} refuses this cycle's rows as a whole: {cause}; \
                 correct the rows on either side"
            ))
        })?;
        if let Some(ledger) = ledger {
            self.ledgers[side as usize] = ledger;
        }
        Ok(())
    }

    /// The side's ledger with the next serial.
    pub(super) fn next(&self, side: Side, journal_from: Option<u64>) -> Ledger {
        let ledger = &self.ledgers[side as usize];
        Ledger {
            token: ledger.token.clone(),
            serial: ledger.serial + 1,
            journal_from,
            restamps: ledger.restamps.clone(),
        }
    }

    /// Adds to the ledger that the side's open transaction is to commit.
    pub(super) fn note_restamps(&mut self, side: Side, restamps: Restamps) {
        let ledger = &mut self.ledgers[side as usize];
        ledger.restamps.renew(restamps, ledger.serial);
    }

    /// Removes a journal that has been published.
    pub(super) fn clear_journal(&mut self, side: Side) -> Result<()> {
        self.resume(side)?;
        self.sides[side as usize].clear_journal()?;
        let mut ledger = self.ledgers[side as usize].clone();
        ledger.journal_from = None;
        self.commit(side, Some(ledger))
    }
}

pub(crate) fn open_both(openers: &[OpenPartner; 2]) -> Result<[Box<dyn Partner>; 2]> {
    let [source, peer] =
        Side::BOTH.map(|side| openers[side as usize]().map_err(|error| on(side, error)));
    Ok([source?, peer?])
}

pub(crate) fn on(side: Side, error: Error) -> Error {
    error.about(format!("the {side}"))
}

pub(super) fn ask_whom_to_trust(fault: impl std::fmt::Display) -> Error {
    Kind::Held.error(format!(
        "{fault}, so its missing rows are not taken for deletes, and nothing is exchanged; \
         `strandline trust source` makes the peer equal to the source, \
         and `strandline trust peer` the other way round"
    ))
}
