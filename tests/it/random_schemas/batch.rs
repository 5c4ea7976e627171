//! Several seeds in one source, one connector and one target, each in a PostgreSQL schema of its own.
//!
//! Invariant: a seed has the same schema, writes and settings whichever others run with it. A seed that fails is
//! reported and loses its constraints in the target, so that the others can go on.

use fastrand::Rng;
use serde_json::Value;

use super::cache::Cache;
use super::oracle::{self, OLD_KEY, Verdict};
use super::rows::{Dump, constants};
use super::schema::Schema;
use super::tally::{Count, Failure, Tally};
use super::values::TYPES;
use super::writes::{self, Writer};
use crate::rig::{Event, Outcome, RawRecord, Record, Rig, Servers, Session};

const SEEDS_A_BATCH: u64 = 16;
/// The first is the initial load.
const CYCLES: u64 = 4;

pub fn number(seed: u64) -> u64 {
    seed / SEEDS_A_BATCH
}

struct Case {
    seed: u64,
    random: Rng,
    schema: Schema,
    /// All that was done, as SQL with comments.
    log: String,
    source: Dump,
    target: Dump,
    /// The constraints that were made deferrable in the target.
    relaxed: Vec<String>,
    last_stop: Option<u64>,
    has_failed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Follow,
    Reload,
    /// Any rows can be loaded into empty tables, so this never stops.
    ReloadEmptied,
}

/// A command failed in a way that leaves no seed of the batch able to go on.
struct Abandoned;

pub struct Batch<'a> {
    number: u64,
    cases: Vec<Case>,
    // Before their rigs, so that they close first.
    source_session: Session,
    target_session: Session,
    source: Rig,
    target: Rig,
    _registry: Cache,
    cycle: u64,
    /// The `source.lsn` of the last event before this cycle.
    earlier_events: i64,
    /// Those of all change topics, once they have been needed in this cycle.
    records: Option<Vec<RawRecord>>,
    tally: &'a Tally,
}

impl<'a> Batch<'a> {
    pub fn new(seeds: &[u64], tally: &'a Tally) -> Self {
        let mut cases: Vec<_> = seeds.iter().copied().map(Case::new).collect();
        let servers = Servers::from_env();
        let registry = Cache::of(&servers.registry);
        let source = Rig::on(
            Servers {
                registry: registry.url(),
                ..servers
            },
            &format!("{TYPES} {}", writes::ATTEMPT),
        );
        let target = Rig::new(&format!("{TYPES} {}", oracle::SEARCH));
        let (mut source_session, mut target_session) = (source.connect(), target.connect());
        for case in &cases {
            // One transaction each, to hold few locks.
            source_session.execute(&case.schema.ddl());
            target_session.execute(&case.schema.ddl());
        }
        let number = number(seeds[0]);
        source.configure(&settings(number, &mut cases));
        tally.add(Count::Seeds, seeds.len());
        Self {
            number,
            cases,
            source_session,
            target_session,
            source,
            target,
            cycle: 0,
            earlier_events: 0,
            records: None,
            _registry: registry,
            tally,
        }
    }

    pub fn run(mut self) {
        if self.run_cycles().is_ok() {
            let records = self
                .records
                .take()
                .unwrap_or_else(|| change_records(&self.source));
            let pairs = records
                .iter()
                .filter(|record| record.headers.contains_key(OLD_KEY));
            self.tally.add(Count::KeyChangePairs, pairs.count());
        }
    }

    /// Of three batches, one has a resync, one reloads over old rows, and one reloads empty tables.
    fn run_cycles(&mut self) -> Result<(), Abandoned> {
        let special_cycle = 1 + self.number / 3 % (CYCLES - 1);
        (0..4).for_each(|_| self.write(|writer| writer.fill()));
        for cycle in 0..CYCLES {
            (self.cycle, self.records) = (cycle, None);
            (0..2).for_each(|_| self.write(|writer| writer.change()));
            let special = (cycle == special_cycle).then_some(self.number % 3);
            if special == Some(0) {
                self.resync()?;
            }
            let published = self.command(&["run", "--once", "--json"])?.audit().events();
            self.tally.add(
                Count::Cycles,
                self.cases.iter().filter(|case| !case.has_failed).count(),
            );
            self.apply(if special == Some(1) {
                Mode::Reload
            } else {
                Mode::Follow
            })?;
            self.earlier_events += published;
        }
        if self.number % 3 == 2 {
            let tables = self
                .cases
                .iter()
                .flat_map(|case| &case.schema.tables)
                .map(|table| table.name.as_str());
            self.target_session.execute(&format!(
                "TRUNCATE {}",
                tables.collect::<Vec<_>>().join(", ")
            ));
            self.cases
                .iter_mut()
                .for_each(|case| case.target = Dump::default());
            self.apply(Mode::ReloadEmptied)?;
        } else if self.number.is_multiple_of(3) && self.live().count() == self.cases.len() {
            self.command(&["verify", "--target", &self.target.owner_url()])?;
        }
        Ok(())
    }

    fn live(&mut self) -> impl Iterator<Item = &mut Case> {
        self.cases.iter_mut().filter(|case| !case.has_failed)
    }

    fn write(&mut self, choose: fn(&mut Writer) -> Vec<String>) {
        let attempts = self.live().map(
            |Case {
                 schema,
                 source,
                 random,
                 ..
             }| {
                writes::attempt(schema, &choose(&mut Writer::new(schema, source, random)))
            },
        );
        let attempts: String = attempts.collect();
        for row in self.source_session.rows(&attempts) {
            let [Some(schema), Some(write), Some(cascaded)] = &row[..] else {
                panic!("attempt gave {row:?}")
            };
            self.live()
                .find(|case| case.schema.name == *schema)
                .unwrap()
                .log += &format!("{write};\n");
            self.tally.add(Count::Writes, 1);
            self.tally
                .add(Count::RowsChangedByActions, cascaded.parse().unwrap());
        }
        let dumps = read(&mut self.source_session, &self.cases);
        self.cases
            .iter_mut()
            .zip(dumps)
            .for_each(|(case, dump)| case.source = dump);
    }

    fn resync(&mut self) -> Result<(), Abandoned> {
        let mut arguments = vec!["resync".to_owned()];
        for case in &mut self.cases {
            let table = case.random.choice(&case.schema.tables).unwrap();
            let pattern = if case.random.bool() {
                table.name.clone()
            } else {
                format!("{}.*", case.schema.name)
            };
            case.log += &format!("-- resync {pattern}\n");
            arguments.push(pattern);
        }
        self.tally.add(Count::Resyncs, self.cases.len());
        self.command(&arguments.iter().map(String::as_str).collect::<Vec<_>>())
            .map(drop)
    }

    /// Runs `apply` until it goes through, and compares.
    fn apply(&mut self, mode: Mode) -> Result<(), Abandoned> {
        let options: &[_] = if mode == Mode::Follow {
            &[]
        } else {
            &["--reload"]
        };
        let note = match mode {
            Mode::Follow => "-- run; apply\n",
            Mode::Reload => "-- run; apply --reload\n",
            Mode::ReloadEmptied => "-- the target is emptied; apply --reload\n",
        };
        self.live().for_each(|case| case.log += note);
        self.tally
            .add(Count::Reloads, options.len() * self.cases.len());
        loop {
            let outcome = self.try_command(
                &[
                    &["apply", "--once", "--target", &self.target.owner_url()],
                    options,
                ]
                .concat(),
            );
            let dumps = read(&mut self.target_session, &self.cases);
            for (place, dump) in dumps.into_iter().enumerate() {
                self.compare(place, dump, &outcome);
            }
            if outcome.status.success() {
                return Ok(());
            }
            let named_case = self
                .named_case(&outcome)
                .filter(|&place| !self.cases[place].has_failed);
            let Some(place) = named_case.filter(|_| outcome.status.code() == Some(1)) else {
                return Err(self.abandon("apply", &outcome));
            };
            if let Err((failure, account)) = self.check_stop(place, &outcome.stderr, mode) {
                self.fail(place, failure, &format!("{}{account}", outcome.stderr));
            }
        }
    }

    fn compare(&mut self, place: usize, found: Dump, outcome: &Outcome) {
        let case = &self.cases[place];
        if case.has_failed {
            return;
        }
        let (expected, failure) = match outcome.status.success() {
            true => (&case.source, Failure::WrongTarget),
            false => (&case.target, Failure::StopChangedTheTarget),
        };
        self.tally.add(Count::RowsCompared, expected.0.len());
        if found != *expected {
            let (missing, extra) = (expected.lines_not_in(&found), found.lines_not_in(expected));
            self.fail(
                place,
                failure,
                &format!(
                    "{}the target lacks: {missing}\nand has instead: {extra}",
                    outcome.stderr
                ),
            );
        }
        self.cases[place].target = found;
    }

    /// Follows the advice of a stop that is as it should be.
    fn check_stop(
        &mut self,
        place: usize,
        message: &str,
        mode: Mode,
    ) -> Result<(), (Failure, String)> {
        let events = self.events_of(place);
        let (case, target) = (&mut self.cases[place], &mut self.target_session);
        if mode == Mode::ReloadEmptied {
            return Err((
                Failure::NeedlessStop,
                "one statement can insert all rows".to_owned(),
            ));
        }
        // A reload reads topics that may be compacted, so it knows of no pairs.
        let changes = oracle::changes(target, &case.schema, &events, mode == Mode::Follow);
        let verdict = oracle::search(target, &case.schema.tables, &changes, &case.source);
        if let Verdict::Order(statements) = &verdict {
            return Err((
                Failure::NeedlessStop,
                format!("this order works:\n{};", statements.join(";\n")),
            ));
        }
        let named = case.schema.constraints().into_iter().find(|constraint| {
            let more = if constraint.is_foreign_key {
                " and NO ACTION"
            } else {
                ""
            };
            message.contains(&format!(
                "make the constraint {} of {} DEFERRABLE{more}",
                constraint.name, constraint.table
            ))
        });
        let constraint = named.ok_or((
            Failure::StopWithoutAdvice,
            format!("the oracle says {verdict:?}"),
        ))?;
        if case.relaxed.contains(&constraint.name) {
            return Err((
                Failure::AdviceDidNotHelp,
                format!("{} is deferrable already", constraint.name),
            ));
        }
        target.execute(&constraint.make_deferrable());
        case.log += &format!(
            "-- apply stops; in the target: {}\n",
            constraint.make_deferrable()
        );
        case.relaxed.push(constraint.name);

        let last_stop = case.last_stop.replace(self.cycle);
        for (count, applies) in [
            (Count::SeedsWithAStop, last_stop.is_none()),
            (Count::CyclesWithAStop, last_stop != case.last_stop),
            (Count::Stops, true),
            (Count::StopsAtAUniqueConstraint, !constraint.is_foreign_key),
            (Count::StopsAtAForeignKey, constraint.is_foreign_key),
            (Count::StopsOfAReload, mode == Mode::Reload),
            (Count::StopsUndecided, verdict == Verdict::TooManyStates),
        ] {
            self.tally.add(count, applies.into());
        }
        Ok(())
    }

    /// The seed that a command's error names last.
    fn named_case(&self, outcome: &Outcome) -> Option<usize> {
        let mut words = outcome
            .stderr
            .rsplit(|letter: char| !letter.is_ascii_alphanumeric());
        words.find_map(|word| self.cases.iter().position(|case| case.schema.name == word))
    }

    /// Decoding is slow, so records of other seeds are left out first.
    fn events_of(&mut self, place: usize) -> Vec<Event> {
        let prefix = format!("{}.", self.cases[place].schema.name);
        let records = self
            .records
            .get_or_insert_with(|| change_records(&self.source))
            .iter();
        let ours = records.filter(|raw| {
            raw.headers
                .get("table")
                .unwrap_or(&raw.topic)
                .contains(&prefix)
        });
        let decode = |raw: &RawRecord| Record {
            value: raw
                .value
                .as_ref()
                .map_or(Value::Null, |value| self.source.registry.decode(value)),
            headers: raw.headers.clone(),
            ..Record::default()
        };
        let mut events = Event::all_in(&ours.map(decode).collect::<Vec<_>>());
        events.retain(|event| event.lsn > self.earlier_events);
        events
    }

    fn try_command(&self, arguments: &[&str]) -> Outcome {
        self.source.launch(arguments).spawn().finish()
    }

    fn command(&mut self, arguments: &[&str]) -> Result<Outcome, Abandoned> {
        let outcome = self.try_command(arguments);
        if outcome.status.success() {
            Ok(outcome)
        } else {
            Err(self.abandon(arguments[0], &outcome))
        }
    }

    fn abandon(&mut self, command: &str, outcome: &Outcome) -> Abandoned {
        let account = format!(
            "{command} ends the batch, {}: {}{}",
            outcome.status, outcome.stdout, outcome.stderr
        );
        self.fail(
            self.named_case(outcome).unwrap_or(0),
            Failure::CommandFailed,
            &account,
        );
        Abandoned
    }

    fn fail(&mut self, place: usize, failure: Failure, account: &str) {
        let events = self.events_of(place);
        let case = &mut self.cases[place];
        let events: Vec<_> = events
            .iter()
            .map(|event| show(&case.schema, event))
            .collect();
        println!(
            "==== seed {}: {failure:?}\n{}---- the target before\n{}\n---- events\n{}\n---- outcome\n{account}\n",
            case.seed,
            case.log,
            case.target.0.join("\n"),
            events.join("\n"),
        );
        self.tally.fail(failure, case.seed);
        case.has_failed = true;
        let constraints = case.schema.constraints();
        let drops = constraints
            .iter()
            .filter(|constraint| !constraint.is_primary_key())
            .map(|constraint| constraint.drop());
        self.target_session.execute(&drops.collect::<String>());
    }
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let schema = Schema::random(seed, &mut random);
        let (source, target, relaxed) = Default::default();
        Self {
            seed,
            random,
            log: schema.ddl(),
            schema,
            source,
            target,
            relaxed,
            last_stop: None,
            has_failed: false,
        }
    }
}

fn change_records(source: &Rig) -> Vec<RawRecord> {
    source
        .kafka
        .read(|topic| topic.starts_with(&source.topic("s")) && topic != source.topic("state"))
}

fn read(session: &mut Session, cases: &[Case]) -> Vec<Dump> {
    Dump::read(
        session,
        &cases.iter().map(|case| &case.schema).collect::<Vec<_>>(),
    )
}

/// Topics are slow to make, so most tables share one stream.
fn settings(number: u64, cases: &mut [Case]) -> String {
    let mut random = Rng::with_seed(number);
    let (partitions, most_events) = (random.u8(1..=3), [23, 60, 100_000][random.usize(..3)]);
    let kafka =
        format!("kafka = {{ partitions = {partitions}, max_transaction_events = {most_events} }}");
    let (mut patterns, mut streams, mut shared) = (Vec::new(), Vec::new(), Vec::new());
    for Case {
        schema,
        random,
        log,
        ..
    } in cases
    {
        patterns.push(format!("{{ name = '{}.*' }}", schema.name));
        *log += &format!("-- {kafka}\n");
        if random.u8(..12) == 0 {
            *log += "-- each table has a topic of its own\n";
            continue;
        }
        let routed: Vec<_> = schema
            .routable()
            .into_iter()
            .map(|table| &table.name)
            .collect();
        if !routed.is_empty() {
            *log += &format!("-- a stream of 3 partitions holds {routed:?}\n");
            streams.push(format!(
                "{{ topic = '{{name}}.{}', tables = {routed:?}, partitions = 3 }}",
                schema.name
            ));
        }
        shared.extend(
            schema
                .tables
                .iter()
                .map(|table| &table.name)
                .filter(|name| !routed.contains(name)),
        );
    }
    if !shared.is_empty() {
        streams.push(format!(
            "{{ topic = '{{name}}.shared', tables = {shared:?} }}"
        ));
    }
    format!(
        "{kafka}\ntable = [{}]\nstream = [{}]",
        patterns.join(", "),
        streams.join(", ")
    )
}

fn show(schema: &Schema, event: &Event) -> String {
    let table = schema
        .tables
        .iter()
        .find(|table| table.name == event.table)
        .unwrap();
    let images = [event.before(), event.after()]
        .into_iter()
        .filter(|image| !image.is_null());
    let images: Vec<_> = images
        .map(|image| format!("({})", constants(&oracle::row(table, image))))
        .collect();
    let headers: String = event
        .record
        .headers
        .iter()
        .map(|(name, value)| format!(" {name}={value}"))
        .collect();
    format!(
        "{} {} {} {}{headers}",
        event.lsn,
        event.op,
        event.table,
        images.join(" -> ")
    )
}
