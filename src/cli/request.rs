//! The commands that leave a request in the state topic, where a running connector finds it too.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::Common;
use super::report::tally;
use crate::checkpoint::{Checkpoint, Request, RequestRecord};
use crate::config::{Config, Side, TableName, TablePattern};
use crate::error::{Kind, Result};
use crate::inspect::repair::{self, Repair};
use crate::kafka::client::KafkaSettings;
use crate::kafka::cluster::Cluster;
use crate::kafka::log::{Log, Record};
use crate::kafka::plain_producer::PlainProducer;
use crate::kafka::reader::{End, TopicReader};
use crate::kafka::topics::{Names, TopicSpec};
use crate::plan::{Plan, Table};
use crate::replay::latest_checkpoint;

pub(super) const ALLOW_DELETES_EXAMPLES: &str = "\
Examples:
  strandline diff                    see what the held cycle would delete
  strandline allow-deletes orders    let it go ahead";

pub(super) const PAUSE_EXAMPLES: &str = "\
Examples:
  strandline pause orders     before a backfill; the tables that refer to it wait with it
  strandline resume orders    publish the net changes since then";

pub(super) const RETIRE_EXAMPLES: &str = "\
Examples:
  strandline status               see which tables have left keys in their topics
  strandline retire old_orders    write a tombstone for each of them";

pub(super) const TRUST_EXAMPLES: &str = "\
Examples:
  strandline diff           see what the server that is waited for would publish
  strandline trust source   publish that

With a [peer]:
  strandline verify         see how each side differs from the topics
  strandline trust source   make the peer equal to the source; <name>.conflict gets each \
row that the peer loses
  strandline trust source --table orders         see what it takes to do that for one table
  strandline trust source --table orders --yes   do it; the other tables keep their edits";

#[derive(clap::Args)]
pub(super) struct Trust {
    /// The side whose rows stay
    side: Side,
    /// With a peer: show how the other side's table differs, and leave the other tables alone
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<TablePattern>,
    /// Make those tables equal, and not only show it
    #[arg(long)]
    yes: bool,
}

#[derive(clap::Args)]
pub(super) struct Options {
    /// Tables, named as in the configuration; 'public.*' matches many
    #[arg(required = true, value_name = "TABLE")]
    pub(super) tables: Vec<TablePattern>,
}

pub(super) fn allow_deletes(common: &Common, options: &Options) -> Result<()> {
    let config = common.load()?;
    let plan = super::plan(common.open_source(&config)?.as_mut(), &config)?;
    let known = names(&plan.tables).chain(lagging(&plan));
    let tables = options.select(&config, known, &mirrored_by(&config))?;
    // A document has its root's limit, and loses the same keys.
    let documents = config.documents.iter();
    let rooted =
        documents.filter(|it| tables.contains(&it.root.table) && !tables.contains(&it.name));
    let allowed = tables.iter().chain(rooted.map(|it| &it.name));
    let requests: Vec<_> = allowed.cloned().map(Request::AllowDeletes).collect();
    send(common, &config, [RequestRecord::new(&requests)])?;
    confirm(common, "act on", &tables)
}

pub(super) fn pause(common: &Common, options: &Options) -> Result<()> {
    let config = common.load()?;
    let plan = super::plan(common.open_source(&config)?.as_mut(), &config)?;
    let known = names(plan.all_tables()).chain(lagging(&plan));
    let tables = options.select(&config, known, &mirrored_by(&config))?;
    send(common, &config, tables.iter().map(RequestRecord::pause))?;
    confirm(common, "pause", &tables)
}

/// Resuming a table twice is no error, so that a script can be run again.
pub(super) fn resume(common: &Common, options: &Options) -> Result<()> {
    let config = common.load()?;
    let checkpoint = checkpoint(common, &config)?;
    let mirrored = checkpoint.topics.values().flat_map(|it| it.tables.keys());
    let published = parsed(mirrored.chain(checkpoint.outboxes.keys()));
    let known = published.chain(checkpoint.paused().cloned());
    let tables = options.select(&config, known, &mirrored_by(&config))?;
    let paused = checkpoint.paused().filter(|table| tables.contains(table));
    send(common, &config, paused.map(RequestRecord::resume))?;
    confirm(common, "resume", &tables)
}

pub(super) fn retire(common: &Common, options: &Options) -> Result<()> {
    let config = common.load()?;
    let plan = super::plan(common.open_source(&config)?.as_mut(), &config)?;
    let checkpoint = checkpoint(common, &config)?;
    let abandoned = checkpoint.abandoned_topics(&plan);
    let known = parsed(abandoned.flat_map(|(_, topic)| topic.tables.keys()));
    let among = "the tables that have left a topic of their own; `strandline status` lists those";
    let tables = options.select(&config, known, among)?;
    let requests: Vec<_> = tables.iter().cloned().map(Request::Retire).collect();
    send(common, &config, [RequestRecord::new(&requests)])?;
    confirm(common, "remove the old keys of", &tables)
}

pub(super) fn trust(common: &Common, options: &Trust) -> Result<()> {
    if !options.tables.is_empty() {
        return trust_tables(common, &common.load_agreed()?, options);
    }
    let config = common.load()?;
    let side = options.side;
    let effect = if config.peer.is_some() {
        &format!("the {} equal to the {side}", side.other())
    } else if side == Side::Source {
        "the topics equal to the source, whichever server that is"
    } else {
        let cause = "this connector has only one side; `trust peer` needs a [peer]";
        return Err(Kind::Config.error(cause));
    };
    send(common, &config, [RequestRecord::trust(side)])?;
    let text = format!("the next cycle will make {effect}");
    common.print(&json!({"trusted": side}), text)
}

fn trust_tables(common: &Common, config: &Arc<Config>, options: &Trust) -> Result<()> {
    let Some(peer) = common.peer_config(config) else {
        return Err(Kind::Config.error(
            "`trust --table` needs a [peer]; to publish a table again, use `strandline resync`",
        ));
    };
    let side = options.side;
    let plan = super::plan(common.open_source(config)?.as_mut(), config)?;
    let known = names(&plan.tables).chain(lagging(&plan));
    let patterns = Options {
        tables: options.tables.clone(),
    };
    let tables = patterns.select(config, known, &mirrored_by(config))?;
    let repairs = common.watch(|observer| {
        let configs = [config, &peer];
        let [source, peer] = configs.map(|config| common.open_source(config));
        let sources = [source? as _, peer? as _];
        repair::preview(sources, configs, side, &tables, common.timeout, observer)
    })?;
    let heading = if options.yes {
        let request = |table| RequestRecord::trust_table(side, table);
        send(common, config, tables.iter().map(request))?;
        "the next cycle will"
    } else {
        "nothing has been asked for yet; with --yes, the next cycle would"
    };
    let mut lines = vec![format!("{heading} write to the {}:", side.other())];
    lines.extend(repairs.iter().map(repair_text));
    let report = json!({"trusted": side, "requested": options.yes, "tables": repairs});
    common.print(&report, lines.join("\n"))
}

fn repair_text(repair: &Repair) -> String {
    let counts = tally(&[
        (repair.creates, "created"),
        (repair.updates, "updated"),
        (repair.deletes, "deleted"),
    ]);
    match counts.as_str() {
        "" => format!("  {}: nothing", repair.table),
        counts => format!("  {}: {counts}", repair.table),
    }
}

impl Options {
    /// Each pattern must match some of the `known`.
    pub(super) fn select(
        &self,
        config: &Config,
        known: impl Iterator<Item = TableName>,
        among: &str,
    ) -> Result<BTreeSet<TableName>> {
        let known: Vec<_> = known.collect();
        let mut selected = BTreeSet::new();
        for pattern in config.patterns(&self.tables) {
            if !known.iter().any(|name| pattern.matches(name)) {
                return Err(Kind::Config.error(format!("{pattern} is not among {among}")));
            }
            selected.extend(known.iter().filter(|name| pattern.matches(name)).cloned());
        }
        Ok(selected)
    }
}

pub(super) fn mirrored_by(config: &Config) -> String {
    let connector = &config.name;
    format!("the tables that {connector} mirrors; name one from the configuration")
}

pub(super) fn names<'a>(
    tables: impl IntoIterator<Item = &'a Table>,
) -> impl Iterator<Item = TableName> {
    tables.into_iter().map(|table| table.name.clone())
}

pub(super) fn lagging(plan: &Plan) -> impl Iterator<Item = TableName> {
    parsed(plan.lagging.keys())
}

fn parsed<'a>(labels: impl Iterator<Item = &'a String>) -> impl Iterator<Item = TableName> {
    labels.filter_map(|label| label.parse().ok())
}

fn checkpoint(common: &Common, config: &Arc<Config>) -> Result<Checkpoint> {
    let mut reader = TopicReader::new(&KafkaSettings::new(config, common.timeout), End::Stable)?;
    latest_checkpoint(&mut reader, &Names::of(&config.name).state)
}

pub(super) fn send(
    common: &Common,
    config: &Arc<Config>,
    records: impl IntoIterator<Item = RequestRecord>,
) -> Result<()> {
    let kafka = KafkaSettings::new(config, common.timeout);
    let state = TopicSpec::state(config);
    Cluster::new(&kafka)?.provide(std::slice::from_ref(&state))?;
    let producer = PlainProducer::new(&kafka)?;
    for RequestRecord { key, value } in records {
        producer.write(Record::new(&state.name, Some(key.as_bytes()), Some(&value)))?;
    }
    Ok(())
}

pub(super) fn confirm(common: &Common, action: &str, tables: &BTreeSet<TableName>) -> Result<()> {
    let names: Vec<_> = tables.iter().map(ToString::to_string).collect();
    let text = format!("the next cycle will {action} {}", names.join(", "));
    common.print(&json!({"tables": tables}), text)
}
