//! The same for a two-way connector: editors write on both sides at any call, and any call may
//! fail.
//!
//! The editors check as they go that nothing of theirs is undone. When they stop, the sides and the
//! topics must agree within three cycles, stay quiet, and account for every edit.

mod backend;
mod pair;

use std::cell::RefMut;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::Value;

use super::broker::Broker;
use super::database::Database;
use super::{STEPS, Shared, World, context, cycle, run_seeds};
use crate::config::{Config, Side};
use crate::cycle::driver::connector::Connector;
use crate::cycle::two_way::Peer;
use crate::cycle::two_way::ledger::OpenPartner;
use crate::event::avro;
use crate::event::json::Decoder;
use backend::{Server, Writer};
pub(super) use pair::Pair;
use pair::{COLUMNS, Key, NOTE, Row, STAMP, has_all_headers};

/// The tables are so small that the editors often empty them, which is no accident here.
fn configuration(random: &mut Rng) -> Arc<Config> {
    let text = format!(
        "name = 'sim'\nsource.url = 'postgres://source'\nregistry.url = 'http://sim'\n\
         peer = {{ url = 'postgres://peer', conflict = '{}' }}\n\
         [kafka]\nbrokers = 'sim:1'\n{}\n\
         [[table]]\nname = 't*'\nmodified = 'stamp'\nadditive = ['stock']\n\
         max_deletes = '100%'\n{}",
        ["latest", "source", "peer"][random.usize(..3)],
        ["max_transaction_events = 2", ""][random.usize(..2)],
        ["method = 'timestamp'\nskew_margin = '0s'\nsweep = '1s'", ""][random.usize(..2)],
    );
    Arc::new(Config::parse(&text, Path::new("sim.toml")).unwrap())
}

fn start(world: &Shared, config: &Arc<Config>, state_dir: &Path) -> Connector {
    let [source, peer] = Side::BOTH.map(|side| Server(world.clone(), side));
    let opener = |server: Server| -> OpenPartner {
        Box::new(move || Ok(Box::new(Writer::new(server.clone()))))
    };
    let openers = [source.clone(), peer.clone()].map(opener);
    let peers_config = config.for_peer(None).unwrap().into();
    let peer = Peer::new(Box::new(peer), peers_config, openers);
    let context = context(world, config, state_dir);
    Connector::new(Box::new(source), Some(peer), context)
}

fn pair(world: &Shared) -> RefMut<'_, Pair> {
    RefMut::map(world.borrow_mut(), |world| world.pair.as_mut().unwrap())
}

/// What a subscriber has of the topics.
#[derive(Default, PartialEq, Debug)]
struct Published {
    rows: BTreeMap<Key, Row>,
    events: usize,
    conflicts: Vec<Value>,
}

impl Published {
    /// Each event must follow from the last, and leave no detail without its header.
    fn of(broker: &Broker) -> Self {
        let decoder = |schema: &String| Decoder::new(schema).unwrap();
        let decoders: Vec<_> = broker.schemas.iter().map(decoder).collect();
        let mut published = Self::default();
        for record in &broker.history {
            let is_read = record.topic.contains(".public.") || record.topic == "sim.conflict";
            let framed = record.value.as_deref().and_then(avro::unframe);
            let (Some((id, datum)), true) = (framed, is_read) else {
                continue;
            };
            let value = decoders[id as usize].decode(datum).unwrap();
            let Some(table) = record.topic.strip_prefix("sim.public.t") else {
                published.conflicts.push(value);
                continue;
            };
            let row = |image: &Value| {
                image
                    .is_object()
                    .then(|| unstamped(&COLUMNS.map(|column| image[column].as_i64().unwrap_or(0))))
            };
            let (before, after) = (row(&value["before"]), row(&value["after"]));
            let key = (table.parse().unwrap(), after.or(before).unwrap()[0]);
            assert_eq!(published.rows.remove(&key), before, "{value}");
            assert_ne!(before, after, "{value}");
            published.rows.extend(after.map(|row| (key, row)));
            assert!(has_all_headers(&published.rows), "after {value}");
            published.events += 1;
        }
        published
    }

    /// A note can lose twice, if the first winner is deleted before it arrives. No loss is
    /// recorded twice.
    fn lost_notes(&self) -> BTreeSet<i64> {
        let mut losses = BTreeSet::new();
        for conflict in &self.conflicts {
            let columns = conflict["columns"].as_array().unwrap();
            if conflict["kind"] != "delete" && columns.contains(&"note".into()) {
                let [source, peer] = ["source", "peer"].map(|side| {
                    let row: Value =
                        serde_json::from_str(conflict[side].as_str().unwrap()).unwrap();
                    row["note"].as_i64().unwrap()
                });
                let loss = match conflict["winner"] == "source" {
                    true => (peer, source),
                    false => (source, peer),
                };
                assert!(losses.insert(loss), "recorded twice: {conflict}");
            }
        }
        losses.into_iter().map(|(loser, _)| loser).collect()
    }
}

fn unstamped(row: &Row) -> Row {
    let mut row = *row;
    row[STAMP] = 0;
    row
}

fn simulate(seed: u64, seen: &mut BTreeMap<String, usize>) {
    let mut random = Rng::with_seed(seed);
    let config = configuration(&mut random);
    let world = World::shared(random.fork(), Database::default(), Some(Pair::new()));
    let scratch = tempfile::tempdir().unwrap();
    let start_in = |number: u32| start(&world, &config, &scratch.path().join(number.to_string()));
    // Changes add up only from a value that the sides have agreed on.
    cycle(&world, &mut start_in(0), false).unwrap();
    pair(&world).is_editing = true;

    let mut connector = start_in(0);
    for _ in 0..STEPS {
        (0..random.usize(..24)).for_each(|_| pair(&world).act(&mut random));
        world.borrow_mut().fuse = (random.u8(..2) == 0).then(|| random.u32(..160));
        match random.u8(..12) {
            0..2 => {
                drop(connector);
                connector = start_in(random.u32(..3));
            }
            2 => _ = cycle(&world, &mut start_in(3), false),
            3 => world.borrow_mut().broker.compact(),
            4..8 => pair(&world).let_a_sweep_fall_due(),
            _ => {}
        }
        _ = cycle(&world, &mut connector, true);
    }

    pair(&world).is_editing = false;
    world.borrow_mut().fuse = None;
    drop(connector);
    let mut connector = start_in(0);
    let mut state_after = |cycles| {
        for _ in 0..cycles {
            pair(&world).let_a_sweep_fall_due();
            cycle(&world, &mut connector, false).unwrap();
        }
        let writes = pair(&world)
            .sides
            .each_ref()
            .map(|side| side.connectors_writes);
        (Published::of(&world.borrow().broker), writes)
    };
    let settled = state_after(3);
    assert_eq!(state_after(2), settled, "it does not come to rest");
    assert_accounted_for(&pair(&world), &settled.0);

    for conflict in &settled.0.conflicts {
        let kind = conflict["kind"].as_str().unwrap();
        *seen.entry(kind.to_owned()).or_default() += 1;
    }
    *seen.entry("failure".into()).or_default() += world.borrow().failures as usize;
}

fn assert_accounted_for(pair: &Pair, published: &Published) {
    for side in &pair.sides {
        let rows = side.rows.iter().map(|(key, row)| (*key, unstamped(row)));
        assert_eq!(BTreeMap::from_iter(rows), published.rows);
    }
    for (id, expected) in &pair.expected {
        let row = published.rows[&(0, *id)];
        assert_eq!(row[..NOTE], expected[..NOTE], "header {id}");
    }
    let lost = published.lost_notes();
    for note in 1..=pair.last_note {
        let is_kept = published.rows.values().any(|row| row[NOTE] == note);
        assert!(
            is_kept || lost.contains(&note) || pair.superseded.contains(&note),
            "note {note} is gone without a record"
        );
    }
}

#[test]
fn both_sides_agree_for_every_seed() {
    let mut seen = BTreeMap::new();
    let were_enough = run_seeds(|seed| simulate(seed, &mut seen));
    println!("{seen:?}");
    let is_covered = ["create", "update", "delete", "failure"]
        .iter()
        .all(|kind| seen.get(*kind) > Some(&0));
    assert!(!were_enough || is_covered, "{seen:?}");
}
