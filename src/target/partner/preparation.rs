//! What two databases need before they may be kept in step, with the statements that give it.
//!
//! Invariant: `run`, `check` and `init` ask here, so what one prints is what the others demand.

use std::collections::BTreeMap;

use super::keys::span;
use super::{Counter, KeyGenerator, Partner, Recount};
use crate::config::{Direction, Side};
use crate::error::{Kind, Result, some_of};
use crate::plan::{Plan, Table};

/// Something that the sides lack.
pub(crate) struct Preparation {
    cause: String,
    /// The source's and the peer's, as a client takes them.
    statements: [Vec<String>; 2],
}

impl Preparation {
    fn add(&mut self, side: Side, statement: String) {
        let statements = &mut self.statements[side as usize];
        if !statements.contains(&statement) {
            statements.push(statement);
        }
    }
}

impl std::fmt::Display for Preparation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.cause)?;
        for (side, statements) in Side::BOTH.into_iter().zip(&self.statements) {
            if !statements.is_empty() {
                write!(f, "\nOn the {side}, run:")?;
            }
            for statement in statements {
                write!(f, "\n  {}", statement.replace('\n', "\n    "))?;
            }
        }
        Ok(())
    }
}

/// Both databases. Each array has the source's and then the peer's.
pub(crate) struct Sides<'a> {
    pub(crate) plans: [&'a Plan; 2],
    pub(crate) partners: &'a mut [Box<dyn Partner>; 2],
}

/// A table, and what fills one column of its key, on either side.
struct GeneratedKey<'a> {
    tables: [&'a Table; 2],
    generators: [KeyGenerator; 2],
}

impl GeneratedKey<'_> {
    fn may_meet(&self) -> bool {
        let [ours, theirs] = &self.generators;
        ours.counter.may_meet(theirs.counter)
    }

    fn used(&self) -> [i128; 2] {
        span(self.generators[0].used(), self.generators[1].used())
    }
}

impl<'a> Sides<'a> {
    /// Fails with all that is missing. Writes nothing.
    pub(crate) fn demand_preparations(mut self) -> Result<()> {
        let missing = Vec::from_iter(self.missing()?.iter().map(Preparation::to_string));
        if missing.is_empty() {
            return Ok(());
        }
        Err(Kind::Config.error(missing.join("\n")))
    }

    /// Writes nothing.
    pub(crate) fn missing(&mut self) -> Result<Vec<Preparation>> {
        let missing = [self.keys_apart()?, self.triggers_guarded()?];
        Ok(missing.into_iter().flatten().collect())
    }

    fn triggers_guarded(&mut self) -> Result<Option<Preparation>> {
        let mut names = Vec::new();
        let mut statements = [Vec::new(), Vec::new()];
        for side in Side::BOTH {
            let is_written = |table: &&Table| table.settings().sync.direction.reads(side.other());
            for table in self.plans[side as usize].tables.iter().filter(is_written) {
                for trigger in self.ask(side, |it| it.unguarded_triggers(table))? {
                    names.push(format!("{} of {}", trigger.name, table.label));
                    statements[side as usize].extend(trigger.guard);
                }
            }
        }
        names.sort();
        names.dedup();
        let cause = format!(
            "{}: a trigger has run where the edit was made, and would run again when the edit is \
             copied; give it the guard below, or if it only sets a column that may differ between \
             the sides, list that under `ignore`",
            some_of(&names)
        );
        Ok((!names.is_empty()).then_some(Preparation { cause, statements }))
    }

    fn ask<T>(
        &mut self,
        side: Side,
        question: impl FnOnce(&mut dyn Partner) -> Result<T>,
    ) -> Result<T> {
        let answer = question(self.partners[side as usize].as_mut());
        answer.map_err(|error| error.about(format!("the {side}")))
    }

    fn keys_apart(&mut self) -> Result<Option<Preparation>> {
        let [source, peer] = self.plans;
        let theirs = BTreeMap::from_iter(peer.tables.iter().map(|table| (&table.label, table)));
        let mut shared = Vec::new();
        for table in &source.tables {
            if table.settings().sync.direction == Direction::Both
                && let Some(&theirs) = theirs.get(&table.label)
            {
                shared.extend(self.shared_key([table, theirs])?);
            }
        }
        if shared.is_empty() {
            return Ok(None);
        }
        let labels = Vec::from_iter(shared.iter().map(|key| &key.tables[0].label));
        let mut preparation = Preparation {
            cause: format!(
                "{}: both sides can give out the same key, and two new rows would then have one \
                 number; let each side count in numbers of its own, or give a table that only \
                 one side writes a `direction`",
                some_of(&labels)
            ),
            statements: Default::default(),
        };
        for side in Side::BOTH {
            for key in &shared {
                let recount = Recount {
                    generator: &key.generators[side as usize],
                    counter: wanted_counter(key, side, &shared),
                    shares_server: key.generators[0].server.is_some()
                        && key.generators[0].server == key.generators[1].server,
                };
                let table = key.tables[side as usize];
                for statement in self.ask(side, |it| it.recounting(table, &recount))? {
                    preparation.add(side, statement);
                }
            }
        }
        Ok(Some(preparation))
    }

    /// The generated column of a key that both sides can give out. One column that keeps the sides
    /// apart is enough.
    fn shared_key(&mut self, tables: [&'a Table; 2]) -> Result<Option<GeneratedKey<'a>>> {
        for side in Side::BOTH {
            if !self.ask(side, |it| it.has_generated_key(tables[side as usize]))? {
                return Ok(None);
            }
        }
        let ours = self.ask(Side::Source, |it| it.key_generators(tables[0]))?;
        let theirs = self.ask(Side::Peer, |it| it.key_generators(tables[1]))?;
        let mut shared = None;
        for (place, generators) in ours.into_iter().zip(theirs).enumerate() {
            let (Some(ours), Some(theirs)) = generators else {
                continue;
            };
            let generators = [ours, theirs];
            let key = GeneratedKey { tables, generators };
            if !key.may_meet()
                && !self.is_forestalled(&key, place, Side::Source)?
                && !self.is_forestalled(&key, place, Side::Peer)?
            {
                return Ok(None);
            }
            shared.get_or_insert(key);
        }
        Ok(shared)
    }

    /// Whether the other side already has a key that this one lacks and will give out.
    fn is_forestalled(&mut self, key: &GeneratedKey, place: usize, side: Side) -> Result<bool> {
        let (own, other) = (side as usize, side.other() as usize);
        let column = &key.generators[other].column;
        if key.generators[other].keys.is_none() {
            return Ok(false);
        }
        let unused = |it: &KeyGenerator| it.keys.map_or(it.counter, |keys| it.counter.beyond(keys));
        let counter = unused(&key.generators[own]);
        let furthest = |it: &mut dyn Partner| it.furthest_key(key.tables[other], column, counter);
        let Some(taken) = self.ask(side.other(), furthest)? else {
            return Ok(false);
        };
        // The side may have given it out just now, and a running connector have copied it.
        let mut generators = self.ask(side, |it| it.key_generators(key.tables[own]))?;
        let now = generators.get_mut(place).and_then(Option::take);
        let to_come = now.map(|it| unused(&it).to_come());
        Ok(to_come.is_some_and(|[low, high]| (low..=high).contains(&taken)))
    }
}

/// A sequence may fill several tables, and must then suit them all.
fn wanted_counter(key: &GeneratedKey, side: Side, all: &[GeneratedKey]) -> Counter {
    let generator = &key.generators[side as usize];
    let (mut used, mut may_meet) = (key.used(), key.may_meet());
    for other in all.iter().filter(|_| generator.sequence.is_some()) {
        if other.generators[side as usize].sequence == generator.sequence {
            used = span(used, other.used());
            may_meet |= other.may_meet();
        }
    }
    if may_meet {
        generator.counter.interleaved(side).beyond(used)
    } else {
        generator.counter.beyond(used)
    }
}
