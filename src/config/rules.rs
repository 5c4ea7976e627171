//! Sections that are each valid but contradict one another.

use std::collections::{HashMap, HashSet};

use super::error::{Problem, refuse_if};
use super::{
    Config, Deletes, Direction, DocumentConfig, KeySpec, StreamConfig, TableConfig, TablePattern,
    TimePrecision, Types,
};

/// The connector's own topics, after its name and a dot.
const OWN_TOPICS: [&str; 4] = ["state", "transaction", "audit", "dead-letter"];

pub(super) struct SectionRules<'a> {
    config: &'a Config,
    /// The name and the `except` of each entry that has been checked.
    names: HashSet<(TablePattern, Vec<TablePattern>)>,
    /// By each of their topics, in Kafka's spelling: the entry, and whether it is an outbox.
    topics: HashMap<String, (TablePattern, bool)>,
}

impl<'a> SectionRules<'a> {
    pub(super) fn new(config: &'a Config) -> Self {
        Self {
            config,
            names: HashSet::new(),
            topics: HashMap::new(),
        }
    }

    pub(super) fn check_file(mut self) -> Result<(), Problem> {
        let config = self.config;
        let names_nothing = config.tables.is_empty() && config.documents.is_empty();
        if names_nothing && config.source.config_table.is_none() {
            return Err(Problem::new(
                "there is nothing to publish; add a [[table]] with a `name`, or set \
                 source.config_table",
            ));
        }
        if config.peer.is_some() {
            self.check_two_way()?;
        }
        for (index, table) in config.tables.iter().enumerate() {
            self.check_table(table)
                .map_err(|it| it.in_list("table", index))?;
        }
        for (index, stream) in config.streams.iter().enumerate() {
            let checked = self.check_stream(stream, &config.streams[..index]);
            checked.map_err(|it| it.in_list("stream", index))?;
        }
        for (index, document) in config.documents.iter().enumerate() {
            let checked = self.check_document(document, &config.documents[..index]);
            checked.map_err(|it| it.in_list("document", index))?;
        }
        Ok(())
    }

    fn check_document(
        &self,
        document: &DocumentConfig,
        earlier: &[DocumentConfig],
    ) -> Result<(), Problem> {
        let is_taken = earlier.iter().any(|it| it.name == document.name);
        refuse_if(is_taken, "name", "is that of another document; change one")?;
        let topic = document.topic.as_ref();
        topic.map_or(Ok(()), |it| self.check_topic(it, &self.config.streams))
    }

    /// Checks an entry or a row against the other sections and the earlier entries.
    pub(super) fn check_table(&mut self, table: &TableConfig) -> Result<(), Problem> {
        let name = &table.name;
        let is_new = self.names.insert((name.clone(), table.except.clone()));
        let cause = format!("{name} has two entries; merge them");
        refuse_if(!is_new, "name", &cause)?;
        if self.config.peer.is_some() {
            self.check_two_way_table(table)?;
        } else {
            check_one_way_table(table)?;
        }
        refuse_if(
            table.is_private() && self.config.documents.is_empty(),
            "publish",
            "is for the tables of a [[document]], and there is none; remove the entry instead",
        )?;
        refuse_if(
            !table.hash.is_empty() && self.config.mask_key.is_none(),
            "hash",
            "needs a key; set mask_key = \"${MASK_KEY}\" at the top of the file",
        )?;
        let Some(topic) = &table.topic else {
            return Ok(());
        };
        self.check_topic(topic, &self.config.streams)?;
        let claim = (name.clone(), table.is_outbox());
        let Some((other, is_outbox)) = self.topics.insert(as_compared(topic), claim) else {
            return Ok(());
        };
        let cause = format!("{topic} is also the topic of {other}; to share one, use a [[stream]]");
        refuse_if(!(is_outbox && table.is_outbox()), "topic", &cause)
    }

    fn check_topic(&self, topic: &str, streams: &[StreamConfig]) -> Result<(), Problem> {
        let collides = |other: &str| as_compared(topic) == as_compared(other);
        let is_own = |suffix| collides(&format!("{}.{suffix}", self.config.name));
        refuse_if(
            OWN_TOPICS.into_iter().any(is_own)
                || (self.config.peer.is_some() && is_own("conflict")),
            "topic",
            &format!("{topic} is reserved for the connector's own records; choose another name"),
        )?;
        refuse_if(
            streams.iter().any(|stream| collides(&stream.topic)),
            "topic",
            &format!("{topic} is already the topic of a stream; choose another name"),
        )
    }

    fn check_stream(&self, stream: &StreamConfig, earlier: &[StreamConfig]) -> Result<(), Problem> {
        self.check_topic(&stream.topic, earlier)?;
        let Config { tables, source, .. } = self.config;
        let mut listed: HashSet<_> = earlier.iter().flat_map(|it| &it.tables).collect();
        for (index, member) in stream.tables.iter().enumerate() {
            let entry = tables.iter().find(|table| table.name == *member);
            let may_select = |table: &TableConfig| match member.exact() {
                Some(name) => table.selects(name),
                None => table.name.overlaps(member),
            };
            let cause = if !listed.insert(member) {
                "is listed twice, but a table goes to one stream; remove one"
            } else if entry.is_some_and(|table| table.topic.is_some()) {
                "also has a `topic` of its own; remove that, or take it out of the stream"
            } else if entry.is_some_and(TableConfig::is_outbox) {
                "is an outbox, whose events have topics of their own; take it out of the stream"
            } else if source.config_table.is_none() && !tables.iter().any(may_select) {
                "is not published by any [[table]]; add an entry for it"
            } else {
                continue;
            };
            return Err(Problem::new(format!("{member} {cause}")).in_list("tables", index));
        }
        Ok(())
    }

    fn check_two_way(&self) -> Result<(), Problem> {
        let config = self.config;
        let lossy = "some of Debezium's types lose a part of a value";
        one_way_only(config.types == Types::Debezium, "types", lossy)?;
        let is_coarse = config.time_precision == TimePrecision::Millis;
        one_way_only(is_coarse, "time_precision", "it cuts times short")?;
        let nested = "a document cannot be written back";
        one_way_only(!config.documents.is_empty(), "document", nested)?;
        let alike = "both sides must have the same tables, so no config_table";
        one_way_only(config.source.config_table.is_some(), "source", alike)
    }

    fn check_two_way_table(&self, table: &TableConfig) -> Result<(), Problem> {
        // Without these two keys the other side would get what they hide.
        let hashed = "cannot work both ways, since a hash cannot be written back; move its \
             columns to `exclude`";
        refuse_if(!table.hash.is_empty(), "hash", hashed)?;
        let filtered = "cannot work both ways, since a row that leaves it would be deleted on \
             the other side; leave the table out, unless the other side may have all its rows";
        refuse_if(table.filter.is_some(), "where", filtered)?;
        let cause = "a query cannot be written to";
        one_way_only(table.query.is_some(), "query", cause)?;
        let keyless = "without a key no edit can be matched with its row";
        one_way_only(table.key == Some(KeySpec::All), "key", keyless)?;
        let cause = "an outbox has no rows to agree on";
        one_way_only(table.is_outbox(), "method", cause)?;
        let keeps_rows = table.deletes == Deletes::Skip;
        one_way_only(keeps_rows, "deletes", "the sides would never agree")?;
        refuse_if(
            table.sync.direction != Direction::Both && !table.sync.additive.is_empty(),
            "additive",
            "needs direction = \"both\"; remove one of them",
        )?;
        let mut names = self.config.tables.iter().map(|it| &it.name);
        if names.any(|it| it.exact().is_none() && *it != table.name) {
            return Ok(());
        }
        self.config.check_stamp(table)
    }
}

fn check_one_way_table(table: &TableConfig) -> Result<(), Problem> {
    let name = &table.name;
    let method = table.method.name();
    let cause = format!(
        "does not apply to {name}, whose method is {method}; remove it, or set `method` to \
         timestamp"
    );
    refuse_if(table.sync.modified.is_some(), "modified", &cause)?;
    let cause = "needs a [peer]; add one, or remove it";
    refuse_if(table.sync.direction != Direction::Both, "direction", cause)?;
    refuse_if(!table.sync.additive.is_empty(), "additive", cause)
}

fn one_way_only(is_set: bool, key: &str, cause: &str) -> Result<(), Problem> {
    let message = format!("cannot work both ways, since {cause}; remove that setting, or [peer]");
    refuse_if(is_set, key, &message)
}

/// Kafka refuses two topics whose names differ only in `.` against `_`.
fn as_compared(topic: &str) -> String {
    topic.replace('.', "_")
}
