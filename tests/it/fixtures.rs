//! Tables and configurations that many tests start from.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::rig::{Case, Database, Event, Record, Rig, shop};

/// Parcels 1, 2 and 3.
pub const PARCEL: &str = "
    CREATE TABLE parcel (id bigserial PRIMARY KEY, note text, changed timestamptz DEFAULT now());
    INSERT INTO parcel (note, changed) SELECT 'parcel ' || n, '2020-01-01' FROM generate_series(1, 3) n;";

const MYSQL_PARCEL: &str = "
    CREATE TABLE parcel (id bigint AUTO_INCREMENT PRIMARY KEY, note text, changed timestamp(6) NULL DEFAULT now(6));";

const SQLSERVER_PARCEL: &str = "
    CREATE TABLE parcel (
        id bigint PRIMARY KEY,
        note nvarchar(99),
        changed datetimeoffset(6) DEFAULT CAST(SYSUTCDATETIME() AS datetimeoffset(6))
    );";

const THREE_PARCELS: &str = "
    INSERT INTO parcel (id, note, changed)
    VALUES (1, 'parcel 1', '2020-01-01'), (2, 'parcel 2', '2020-01-01'), (3, 'parcel 3', '2020-01-01');";

/// The topic of [`PARCEL`].
pub const PARCEL_TOPIC: &str = "{name}.public.parcel";

pub const OUTBOX: &str = "
    CREATE TABLE outbox (
        id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
        aggregatetype varchar(255) NOT NULL DEFAULT '{name}',
        aggregateid varchar(255) NOT NULL DEFAULT 'a',
        type varchar(255) NOT NULL DEFAULT 'Happened',
        payload jsonb,
        seq bigserial
    );
    GRANT DELETE ON outbox TO {name};";

pub const MYSQL_OUTBOX: &str = "
    CREATE TABLE outbox (
        id varchar(36) PRIMARY KEY DEFAULT (uuid()),
        aggregatetype varchar(255) NOT NULL DEFAULT '{name}',
        aggregateid varchar(255) NOT NULL DEFAULT 'a',
        payload json,
        seq bigint AUTO_INCREMENT UNIQUE
    );
    GRANT DELETE ON outbox TO {name};";

pub const SQLSERVER_OUTBOX: &str = "
    CREATE TABLE outbox (
        id varchar(36) PRIMARY KEY,
        aggregatetype varchar(255) NOT NULL DEFAULT '{name}',
        aggregateid varchar(255) NOT NULL DEFAULT 'a',
        payload nvarchar(max),
        seq bigint IDENTITY
    );
    GRANT DELETE ON outbox TO {name};";

pub const OUTBOX_ENTRY: &str = "{ name = 'outbox', method = 'outbox', order_by = 'seq' }";

/// Gives `parcel` a flag, and a trigger that keeps flag and stamp, as the shop's tables have.
const TOUCH_PARCEL: &str = "
    ALTER TABLE parcel ADD synced boolean DEFAULT false;
    CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.changed := now(); NEW.synced := false; RETURN NEW; END';
    CREATE TRIGGER touch BEFORE UPDATE OF id, note ON parcel FOR EACH ROW EXECUTE FUNCTION touch();";

const TOUCH_PARCEL_IN_MYSQL: &str = "
    ALTER TABLE parcel ADD synced boolean DEFAULT false;
    CREATE TRIGGER touch_parcel BEFORE UPDATE ON parcel FOR EACH ROW
        SET @same = NEW.id <=> OLD.id AND NEW.note <=> OLD.note,
            NEW.changed = IF(@same, NEW.changed, now(6)), NEW.synced = IF(@same, NEW.synced, false)";

const TOUCH_PARCEL_IN_SQLSERVER: &str = "
    ALTER TABLE parcel ADD synced bit NOT NULL DEFAULT 0
    GO
    CREATE TRIGGER touch_parcel ON parcel AFTER UPDATE AS BEGIN
        SET NOCOUNT ON
        IF UPDATE(id) OR UPDATE(note)
            UPDATE parcel SET changed = CAST(SYSUTCDATETIME() AS datetimeoffset(6)), synced = 0
            WHERE id IN (SELECT id FROM inserted)
    END";

/// The methods that mirror rows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Snapshot,
    Timestamp,
    Tracker,
    Flag,
}

impl Method {
    pub fn named(name: &str) -> Self {
        let all = [Self::Snapshot, Self::Timestamp, Self::Tracker, Self::Flag];
        let named = all
            .into_iter()
            .find(|method| format!("{method:?}").eq_ignore_ascii_case(name));
        named.unwrap_or_else(|| panic!("there is no method {name}"))
    }

    /// A `[[table]]` entry that publishes the same columns whatever the method.
    pub fn entry(self, table: &str, sweep: &str) -> String {
        let settings = match self {
            Self::Snapshot => return format!("{{ name = '{table}', exclude = ['synced'] }}"),
            Self::Timestamp => "method = 'timestamp', modified = 'changed', exclude = ['synced']",
            Self::Tracker => "method = 'tracker', exclude = ['synced']",
            Self::Flag => {
                "method = 'flag', flag = { column = 'synced', pending = false, done = true }"
            }
        };
        format!("{{ name = '{table}', {settings}, sweep = '{sweep}' }}")
    }
}

/// Makes a test of `scenario(method)` for each method named, by default for all.
macro_rules! for_each_method {
    ($scenario:ident) => {
        for_each_method!($scenario: snapshot Snapshot, timestamp Timestamp, tracker Tracker, flag Flag);
    };
    ($scenario:ident: $($test:ident $method:ident),+) => {
        mod $scenario {
            $(#[test]
            fn $test() {
                super::$scenario($crate::fixtures::Method::$method);
            })+
        }
    };
}
pub(crate) use for_each_method;

impl Case {
    /// [`PARCEL`] and then `more`, not loaded yet.
    pub fn parcels_and(self, more: &str) -> Rig {
        let parcels = match self.database {
            Database::Postgres => PARCEL.to_owned(),
            Database::MySql => format!("{MYSQL_PARCEL} {THREE_PARCELS}"),
            Database::SqlServer => format!("{SQLSERVER_PARCEL} {THREE_PARCELS}\nGO\n"),
        };
        self.rig(&format!("{parcels} {more}"))
    }

    /// [`PARCEL`] under `snapshot`, already loaded.
    pub fn parcels(self) -> Rig {
        self.parcels_and("").loaded()
    }

    /// [`PARCEL`] under `method`, already loaded.
    pub fn parcels_under(self, method: Method, sweep: &str) -> Rig {
        let rig = self.parcels_and(match self.database {
            Database::Postgres => TOUCH_PARCEL,
            Database::MySql => TOUCH_PARCEL_IN_MYSQL,
            Database::SqlServer => TOUCH_PARCEL_IN_SQLSERVER,
        });
        rig.capture(&[("parcel", method)], sweep);
        rig.loaded()
    }

    pub fn shop(self) -> Rig {
        self.rig(shop::schema(self.database))
    }

    /// The shop, with a different method for each table.
    pub fn mixed_shop(self, sweep: &str) -> Rig {
        let rig = self.shop();
        rig.capture(&MIXED_SHOP, sweep);
        rig
    }
}

/// The rigs without a [`Case`] are on PostgreSQL, with Avro envelopes.
impl Rig {
    pub fn parcels() -> Self {
        Case::postgres().parcels()
    }

    pub fn parcels_under(method: Method, sweep: &str) -> Self {
        Case::postgres().parcels_under(method, sweep)
    }

    pub fn mixed_shop(sweep: &str) -> Self {
        Case::postgres().mixed_shop(sweep)
    }

    /// Configures the tables, and prepares the database as their methods need.
    pub fn capture(&self, tables: &[(&str, Method)], sweep: &str) {
        self.set_tables(&entries(tables, sweep));
        for (table, method) in tables {
            match method {
                Method::Flag => {
                    self.execute(&format!("GRANT UPDATE (synced) ON {table} TO {{name}}"));
                    self.let_reader_fire_triggers();
                }
                Method::Tracker => self.tracker("install"),
                Method::Snapshot | Method::Timestamp => {}
            }
        }
    }

    /// Replaces the `[[table]]` entries by inline tables, separated by commas.
    pub fn set_tables(&self, entries: &str) {
        self.configure(&format!("table = [{entries}]"));
    }

    pub fn with_tables(self, entries: &str) -> Self {
        self.set_tables(entries);
        self
    }

    #[track_caller]
    pub fn tracker(&self, action: &str) {
        self.command(&["tracker", action, "--url", &self.owner_url()])
            .succeeds();
    }

    /// Runs the first cycle, which must publish something.
    #[track_caller]
    pub fn loaded(self) -> Self {
        assert!(self.run_once().events() > 0, "the initial load is empty");
        self
    }

    /// A further cycle publishes nothing, and the whole history keeps the promises.
    #[track_caller]
    pub fn settles(&self) -> Vec<Event> {
        self.publishes(&[]);
        self.verify()
    }

    /// The Avro fields of a row, from the latest schema of the topic's values.
    pub fn row_fields(&self, topic: &str) -> Vec<Value> {
        let envelope = self
            .registry
            .latest(&self.expand(&format!("{topic}-value")));
        envelope["fields"][0]["type"][1]["fields"]
            .as_array()
            .unwrap()
            .clone()
    }

    /// The connector has no transaction, snapshot or lock in the database.
    #[track_caller]
    pub fn assert_holds_nothing(&self) {
        let held = self.column(
            "SELECT query FROM pg_stat_activity WHERE usename = '{name}'
             AND (xact_start IS NOT NULL OR backend_xmin IS NOT NULL OR pid IN (SELECT pid FROM pg_locks))",
        );
        assert!(held.is_empty(), "still open: {held:?}");
    }

    /// Lets the next instance use a state directory of its own, as on another machine.
    pub fn move_to_another_machine(&self) {
        self.configure("state_dir = 'elsewhere'");
    }
}

pub const MIXED_SHOP: [(&str, Method); 4] = [
    ("customer", Method::Snapshot),
    ("orders", Method::Timestamp),
    ("order_line", Method::Tracker),
    ("invoice", Method::Flag),
];

pub fn entries(tables: &[(&str, Method)], sweep: &str) -> String {
    let entries: Vec<_> = tables
        .iter()
        .map(|(table, method)| method.entry(table, sweep))
        .collect();
    entries.join(", ")
}

/// The event with this [`Event::summary`]; the last, if there are several.
#[track_caller]
pub fn find<'a>(events: &'a [Event], summary: &str) -> &'a Event {
    let event = events.iter().rfind(|event| event.summary() == summary);
    event.unwrap_or_else(|| panic!("no event {summary:?}"))
}

/// Every file below `directory`.
pub fn files_in(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                files_in(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// The arguments of the first `strandline` command that a message names, if it changes anything.
pub fn advised_command(message: &str) -> Option<Vec<String>> {
    let commands = message
        .split("`strandline ")
        .skip(1)
        .filter_map(|rest| Some(rest.split_once('`')?.0));
    let command = commands
        .into_iter()
        .find(|command| command.starts_with("resync ") || command.starts_with("retire "))?;
    Some(
        command
            .split(' ')
            .map(|argument| argument.trim_matches('\'').to_owned())
            .collect(),
    )
}

impl Rig {
    /// Runs the command that a message names.
    #[track_caller]
    pub fn follow_advice(&self, message: &str) {
        let command = advised_command(message).unwrap_or_else(|| panic!("no command in {message}"));
        self.command(&Vec::from_iter(command.iter().map(String::as_str)))
            .succeeds();
    }

    /// The records that compaction would leave in a topic, without the tombstones.
    pub fn live_records(&self, topic: &str) -> Vec<Record> {
        let keyed = self
            .records(topic)
            .into_iter()
            .map(|record| ((record.partition, record.raw_key.clone()), record));
        BTreeMap::from_iter(keyed)
            .into_values()
            .filter(|record| !record.value.is_null())
            .collect()
    }
}

impl Rig {
    /// Makes a built-in function raise an error for the connector's role. `signature` is as in `f() RETURNS int`.
    pub fn shadow(&self, signature: &str, code: &str) {
        self.execute(&format!(
            "CREATE SCHEMA IF NOT EXISTS shadow;
             CREATE FUNCTION shadow.{signature} LANGUAGE plpgsql AS $$ BEGIN RAISE 'not here' USING ERRCODE = '{code}'; END $$;
             ALTER ROLE {{name}} SET search_path = shadow, pg_catalog, public"
        ));
    }
}
