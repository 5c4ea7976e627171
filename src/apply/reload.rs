//! Catching up from beyond `keep_whole`: the topics, folded to their ends, are loaded as one cycle.
//!
//! Compaction has left each row's last event only, so the events' order says nothing about references any more.
//! The target's own foreign keys order the tables instead, and each table is written by one statement, which lets
//! its rows refer to each other. Deletes may be gone altogether, so rows that the topics lack are removed.
//!
//! Invariant: that happens only where the fold has the count and checksum that the connector recorded.

use std::collections::{BTreeMap, btree_map};
use std::rc::Rc;

use tokio_postgres::types::Type;

use super::feed::{Feed, current_tables};
use super::position::{Offsets, Position};
use super::shape::{Shape, Shapes};
use super::sql::{self, Statements};
use super::table::Table;
use super::target::{Refusal, Target};
use super::writer::{malformed, put_line};
use crate::delta::diff::Published;
use crate::delta::digest::{Digest, Entry};
use crate::delta::order;
use crate::error::{Error, Kind, Result};
use crate::event::envelope::Op;
use crate::event::key;
use crate::event::projection::Projection;
use crate::kafka::log::{TopicInfo, Topics};
use crate::kafka::replay::Replay;
use crate::mirror::{Scratch, Shelf};
use crate::observe::{Observer, Phase};
use crate::postgres::sql::list;

/// Pairs of places in `$1`, counted from 0: a detail, and its header.
const REFERENCES: &str = "
    SELECT coalesce(json_agg(json_build_array(detail.place - 1, header.place - 1)), '[]')::text
    FROM pg_constraint
    JOIN unnest($1::regclass[]) WITH ORDINALITY detail (relation, place) ON detail.relation = conrelid
    JOIN unnest($1::regclass[]) WITH ORDINALITY header (relation, place) ON header.relation = confrelid";

/// Every table's rows at the end of one cycle.
pub(super) struct Folded {
    scratch: Scratch,
    /// Each with its topic and its place among the shapes.
    tables: Vec<(String, usize)>,
    /// Where the target will stand.
    pub(super) position: Position,
}

impl Folded {
    pub(super) fn read(feed: &mut Feed, from: &Position) -> Result<Self> {
        let mut own = feed.await_cycle_end()?;
        let Feed { reader, shapes, names, checkpoint, observer, .. } = feed;
        let connector = own.remove(&names.state).map(|state| state.id).unwrap_or_default();

        let mut current = current_tables(checkpoint);
        let mut topics = reader.describe(&checkpoint.topics.keys().map(String::as_str).collect::<Vec<_>>())?;
        current.retain(|table, (topic, _)| {
            topics.contains_key(*topic) || {
                tracing::warn!("the topic {topic} has been deleted, so {table} is left as it is");
                false
            }
        });
        for (topic, TopicInfo { id, ends }) in &mut topics {
            let pinned = Some(&checkpoint.topics[topic]).filter(|pinned| pinned.id == *id);
            let written = pinned.iter().flat_map(|pinned| &pinned.ends).copied().chain(std::iter::repeat(0));
            ends.iter_mut().zip(written).for_each(|(end, written)| *end = written.min(*end));
        }
        observer.enter(Phase::Read, None, None);
        let scratch = Scratch::new()?;
        let (registry, mirror, spill) = (&mut shapes.registry, &scratch.mirror, scratch.path());
        Replay { log: reader, registry, mirror, spill, observer }.run(checkpoint, &topics)?;

        let mut tables = Vec::new();
        for (label, (topic, state)) in current {
            let is_intact = scratch.mirror.position(topic)?.digest(label) == state.digest;
            let shape = shapes.find((state.key.id, state.value.id), |_| label.parse().ok())?.filter(|_| is_intact);
            // `Held`, because the cure comes from the connector: compaction may merely have overtaken us.
            let shape = shape.ok_or_else(|| {
                Kind::Held.error(format!(
                    "the topic {topic} does not hold what was published of {label}; run `strandline resync {label}`"
                ))
            })?;
            tables.push((topic.to_owned(), shape));
        }
        let offsets =
            topics.into_iter().chain(own).map(|(topic, info)| (topic, Offsets { id: info.id, next: info.ends }));
        let mut position = Position { lsn: checkpoint.head.lsn, connector, topics: offsets.collect(), ..from.clone() };
        position.begin_moment(checkpoint.head.watch.clock);
        Ok(Self { scratch, tables, position })
    }

    /// Returns the number of rows.
    pub(super) fn write(&self, target: &mut Target, shapes: &Shapes, prunes: bool, observer: &Observer) -> Result<u64> {
        let mut staged = Vec::new();
        for (place, (topic, shape)) in self.tables.iter().enumerate() {
            let (shape, rows) = (&shapes[*shape], format!("pg_temp.incoming{place}"));
            let table =
                Staged { table: target.provide(shape)?, about: format!("topic {topic}, table {}", shape.table), rows };
            self.stage(target, topic, shape, &table, observer)?;
            staged.push(table);
        }
        let names: Vec<_> = staged.iter().map(|staged| staged.table.name.sql()).collect();
        let references: Vec<_> = target.session.json(REFERENCES, &[(&names, Type::TEXT_ARRAY)])?;
        let groups = order::headers_first(staged.len(), references.into_iter());
        let run = |group: &Vec<usize>, steps: fn(Statements) -> Vec<String>| {
            let of_table = |&place: &usize| {
                let Staged { table, rows, .. } = &staged[place];
                steps(Statements { table, rows, at: self.position.valid_from })
            };
            let statements = sql::combine(group.iter().flat_map(of_table).collect(), target.history);
            let verdict = target.attempt(|| target.execute(&statements, &[]))?;
            Ok::<_, Error>(verdict.map_err(|refusal| refusal.into_error(&staged[group[0]].about)))
        };

        // As in a cycle: deletes, details first; then all else; then the deletes that a surviving row held back.
        let mut held_back = Vec::new();
        for group in groups.iter().rev().filter(|_| prunes) {
            if run(group, |table| vec![table.prune()])?.is_err() {
                held_back.push(group);
            }
        }
        groups.iter().try_for_each(|group| run(group, |table| table.steps(Op::Read))?)?;
        held_back.into_iter().try_for_each(|group| run(group, |table| vec![table.prune()])?)?;
        Ok(observer.rows())
    }

    /// Copies a table's rows, in today's shape, to a temporary table.
    fn stage(&self, target: &Target, topic: &str, shape: &Shape, staged: &Staged, observer: &Observer) -> Result<()> {
        let Staged { table, rows: name, about } = staged;
        if let Some(misfit) = &table.misfit {
            return Err(Refusal::because(misfit).into_error(about));
        }
        let columns = list(sql::incoming_names(table).map(|column| format!("{column} text")));
        target.session.script(&format!("CREATE TABLE {name} ({columns}) ON COMMIT DROP"))?;

        let rows = self.scratch.mirror.rows(Shelf::of(topic, &shape.table.to_string()), Digest::default());
        let (mut projections, mut buffer, mut datum) = (BTreeMap::new(), Vec::new(), Vec::new());
        let mut put = |piece: &mut Vec<u8>, sort_key: &[u8], Entry { schema, image }: Entry| {
            if let btree_map::Entry::Vacant(unknown) = projections.entry(schema) {
                unknown.insert(rows.layout(schema)?.map(|old| Projection::new(&old, &shape.row)));
            }
            let image = projections[&schema].as_ref().and_then(|projection| projection.apply(image, &mut buffer));
            datum.clear();
            let line =
                key::to_avro(&mut datum, &shape.key, sort_key).and_then(|()| put_line(piece, shape, table, image?.row));
            line.ok_or_else(|| malformed().into_error(format!("{about}, key {}", shape.show_key(&datum))))?;
            piece.extend(format!("\t{}\n", shape.copy(&datum)).as_bytes());
            observer.count_row();
            Ok(())
        };
        let (mut scan, mut outcome) = (rows.scan(), Ok(()));
        let pieces = std::iter::from_fn(|| {
            let mut piece = Vec::new();
            while outcome.is_ok() && piece.len() < 64 << 10 {
                let Some(row) = scan.next() else { break };
                outcome = row.and_then(|(key, entry)| put(&mut piece, &key, Entry::parse(&entry)));
            }
            Some(piece).filter(|piece| outcome.is_ok() && !piece.is_empty())
        });
        let verdict = target.copy(&format!("COPY {name} FROM STDIN"), pieces)?;
        outcome.and(verdict.map_err(|refusal| refusal.into_error(about)))?;
        target.session.script(&format!("ANALYZE {name}")).map(drop)
    }
}

struct Staged {
    table: Rc<Table>,
    /// The temporary table.
    rows: String,
    about: String,
}
