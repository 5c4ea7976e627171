//! Asks which server this is, for its clock, and how far it has come.
//!
//! Invariant: no question needs a privilege, and an unanswered one makes cycles read more, or wait.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::binlog::Bookmark;
use super::commits::Commits;
use super::history::{History, Vitals};
use super::quote::{list, literal};
use super::session::Session;
use crate::error::Result;
use crate::plan::catalog::{Catalog, Member};
use crate::source::{SnapshotInfo, Stamp};

pub(super) const CLOCK: &str = "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', NOW(6))";
const HOST: &str = "CONCAT_WS(':', @@hostname, @@port, @@server_id)";
/// Aurora's readers have only the second.
const IS_READ_ONLY: &str =
    "(CONCAT(@@global.read_only) NOT IN ('0', 'OFF') OR @@global.innodb_read_only)";
const COUNTERS: &str = "
    SHOW GLOBAL STATUS WHERE Variable_name IN ('Innodb_lsn_current', \
    'Innodb_redo_log_current_lsn', 'Innodb_redo_log_enabled',
        'Innodb_row_lock_current_waits', 'Slaves_running', 'wsrep_cluster_state_uuid', \
        'wsrep_last_committed', 'Binlog_snapshot_file', 'Binlog_snapshot_position', \
        'Opened_table_definitions')";
/// A wait for a lock holds a mark back by no more than this.
const LONGEST_WAIT_SECONDS: u32 = 3600;
/// So many tables stand for a data directory, which is known again until all have been rebuilt.
const TABLES_REMEMBERED: usize = 8;
const SEVERAL_CHANNELS: u32 = 3079;

pub(super) struct ServerFacts {
    pub(super) info: SnapshotInfo,
    /// The time zone of the application's sessions.
    pub(super) zone: String,
    pub(super) account: String,
    /// The names of its tables have no letter case.
    pub(super) ignores_case: bool,
    directory: String,
}

pub(super) fn describe(session: &Session) -> Result<ServerFacts> {
    let cluster = if session.is_mariadb {
        HOST
    } else {
        "@@server_uuid"
    };
    // The upper bits of that number are the second in which the server started.
    let facts = format!(
        "SELECT {CLOCK}, {cluster}, UUID_SHORT() >> 24, {IS_READ_ONLY}, @@global.time_zone, \
         CURRENT_USER(),
                @@lower_case_table_names > 0, @@datadir"
    );
    let (clock, cluster, started, standby, zone, account, ignores_case, directory) =
        session.ask_one::<(Stamp, String, u64, bool, String, String, bool, String)>(&facts)?;
    let dialect = session.address.dialect;
    let info = SnapshotInfo {
        product: dialect.product,
        database_kind: dialect.kind,
        database: session.address.login.database.clone(),
        clock,
        current_to: None,
        open: Vec::new(),
        cluster,
        incarnation: started.to_string(),
        standby,
        writes: BTreeMap::new(),
        timeline: Arc::new(History::default()),
    };
    Ok(ServerFacts {
        info,
        zone,
        account,
        ignores_case,
        directory,
    })
}

impl ServerFacts {
    /// Places the snapshot, by the vitals from before it began and after its catalog was read.
    pub(super) fn place(&mut self, session: &Session, catalog: &Catalog, history: History) {
        let waited = i64::from(history.before.lock_wait_seconds) * 1_000_000;
        // A statement that waits has its stamp already.
        let on_primary = self.info.clock - waited;
        self.info.current_to = match history.applied_to {
            Some(applied_to) => Some(applied_to.min(on_primary)),
            None => (!history.before.is_replica).then_some(on_primary),
        };
        let files = if session.is_mariadb {
            self.table_files(catalog)
        } else {
            [hash(&self.info.cluster)].into()
        };
        self.info.timeline = Arc::new(History { files, ..history });
    }

    /// MariaDB's data directory has no id. But a copy does not keep the times of tables' files.
    fn table_files(&self, catalog: &Catalog) -> BTreeSet<u64> {
        let directory = &self.directory;
        let tables = catalog.relations.iter().filter(|it| it.is_table());
        let file = |table: &Member| format!("{directory} {} {}", table.quoted_name, table.version);
        let files = tables.flat_map(|table| &table.members).map(file);
        let hashes: BTreeSet<_> = files.map(|file| hash(&file)).collect();
        hashes.into_iter().take(TABLES_REMEMBERED).collect()
    }
}

pub(super) fn vitals(session: &Session) -> Result<Vitals> {
    let counters = StatusVariables(session.ask(COUNTERS)?.into_iter().collect());
    let (host, is_read_only, longest_wait): (String, bool, u32) = session.ask_one(&format!(
        "SELECT {HOST}, {IS_READ_ONLY}, @@global.innodb_lock_wait_timeout"
    ))?;
    let is_waited_on = counters.number("Innodb_row_lock_current_waits") > Some(0);
    let lock_wait_seconds = if is_waited_on {
        longest_wait.min(LONGEST_WAIT_SECONDS)
    } else {
        0
    };
    let common = Vitals {
        host,
        is_replica: is_read_only,
        lock_wait_seconds,
        definitions: counters.number("Opened_table_definitions"),
        ..Vitals::default()
    };
    let vitals = if session.is_mariadb {
        of_mariadb(session, &counters, common)?
    } else {
        of_mysql(session, &counters, common)?
    };
    // Galera numbers the commits of all its nodes alike, and ships each only as it commits.
    Ok(match counters.galera_commits() {
        Some(all) => Vitals {
            imported: digest(&all),
            applied: all.clone(),
            held: all,
            is_galera_node: true,
            ..vitals
        },
        None => vitals,
    })
}

fn of_mariadb(session: &Session, counters: &StatusVariables, common: Vitals) -> Result<Vitals> {
    let (id, is_logged, current, written, replayed): (String, bool, String, String, String) =
        session.ask_one(
            "SELECT CONCAT(@@server_id), @@log_bin, @@gtid_current_pos, @@gtid_binlog_state, \
             @@gtid_slave_pos",
        )?;
    let origins = vec![id];
    let is_replicating = counters.number("Slaves_running") > Some(0);
    let is_replica = common.is_replica || is_replicating;
    let written = Commits::of_mariadb(&written).unwrap_or_default();
    // A replica logs a commit just before that shows.
    let written = if is_replicating {
        written.split(&origins).0
    } else {
        written
    };
    let current = Commits::of_mariadb(&current).unwrap_or_default();
    let replayed = Commits::replayed_by_mariadb(&replayed).unwrap_or_default();
    let log = counters.number("Innodb_lsn_current");
    Ok(Vitals {
        applied: if is_logged || is_replica {
            current
        } else {
            Commits::default()
        },
        imported: digest(&replayed),
        held: written.and(replayed),
        probe: log.map(|log| log.to_string()),
        visible: counters.visible(),
        origins,
        log,
        is_replica,
        ..common
    })
}

fn of_mysql(session: &Session, counters: &StatusVariables, common: Vitals) -> Result<Vitals> {
    let (uuid, has_ids, log_name, executed): (String, bool, Option<String>, String) = session
        .ask_one(
            "SELECT @@server_uuid, @@global.gtid_mode = 'ON', @@log_bin_basename, \
             @@global.gtid_executed",
        )?;
    let held = Commits::of_mysql(&executed).unwrap_or_default();
    let mut origins = vec![uuid];
    if !held.split(&origins).1.is_empty() {
        origins.extend(group_with_one_writer(session)?);
    }
    let imported = digest(&held.split(&origins).1);
    let may_be_replica = !has_ids || imported != 0;
    let is_replica =
        common.is_replica || (may_be_replica && replays_a_log(session, log_name.as_deref())?);
    let numbers_own_commits = has_ids && log_name.is_some();
    let has_log = counters.text("Innodb_redo_log_enabled") == "ON";
    let log = if has_log {
        counters.number("Innodb_redo_log_current_lsn")
    } else {
        None
    };
    // `sql_log_bin = 0` gives a write no id, and a hosted server's storage may not move the log.
    let probe = log.map(|log| format!("{executed} {log}"));
    Ok(Vitals {
        applied: if numbers_own_commits || (has_ids && is_replica) {
            held.clone()
        } else {
            Commits::default()
        },
        imported,
        probe: if numbers_own_commits { probe } else { None },
        has_only_ids: has_ids,
        held,
        origins,
        log,
        is_replica,
        ..common
    })
}

/// Commits in Group Replication bear the group's name. Under one primary they are that server's.
fn group_with_one_writer(session: &Session) -> Result<Option<String>> {
    match session.row(
        "SELECT IF(@@group_replication_single_primary_mode, @@group_replication_group_name, NULL)",
    ) {
        Err(failure) if failure.spares_transaction() => Ok(None),
        name => Ok(name?),
    }
}

/// Plain users cannot list MySQL's replication, but may wait for a place in a log that they name.
fn replays_a_log(session: &Session, own_log: Option<&str>) -> Result<bool> {
    let own_name = own_log.and_then(|path| path.rsplit(['/', '\\']).next());
    let names = BTreeSet::from_iter(own_name.into_iter().chain(["binlog", "mysql-bin"]));
    let files = names.iter().map(|name| literal(&format!("{name}.0")));
    let waits = files.map(|file| format!("SOURCE_POS_WAIT({file}, 4, 0.001)"));
    match session.row(&format!("SELECT COALESCE({}) IS NOT NULL", list(waits))) {
        Err(failure) if failure.spares_transaction() => Ok(failure.number() == SEVERAL_CHANNELS),
        is_replaying => Ok(is_replaying?),
    }
}

/// Status variables, by name.
struct StatusVariables(BTreeMap<String, String>);

impl StatusVariables {
    fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.text(name).parse().ok()
    }

    fn visible(&self) -> Option<Bookmark> {
        let offset = self.number("Binlog_snapshot_position")?;
        Bookmark::new(self.text("Binlog_snapshot_file"), offset)
    }

    fn galera_commits(&self) -> Option<Commits> {
        let last = self.text("wsrep_last_committed").parse::<i64>().ok();
        let last = last.filter(|last| *last > 0)?;
        let cluster = self.text("wsrep_cluster_state_uuid");
        Commits::of_mysql(&format!("{cluster}:1-{last}"))
    }
}

fn digest(commits: &Commits) -> u64 {
    if commits.is_empty() {
        0
    } else {
        hash(&serde_json::json!(commits).to_string())
    }
}

fn hash(text: &str) -> u64 {
    xxh3_64(text.as_bytes())
}
