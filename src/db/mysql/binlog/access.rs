//! What the server says of its log: whether it can serve, where it ends, and what is committing.
//!
//! Invariant: a server whose log would lack writes, or be a gap in every cycle, is not followed.

use std::collections::{BTreeMap, BTreeSet};

use super::horizon::Bookmark;
use super::statement::xid;
use crate::db::mysql::history::Vitals;
use crate::db::mysql::quote::account;
use crate::db::mysql::session::Session;
use crate::db::rowwise::Connection;
use crate::error::Result;

const SETTINGS: &str = "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('log_bin', \
    'binlog_format', 'log_slave_updates', 'log_replica_updates', 'log_bin_compress', \
    'binlog_transaction_compression', 'binlog_order_commits')";
/// MySQL 8.4 has only the second.
const END_STATEMENTS: [&str; 2] = ["SHOW MASTER STATUS", "SHOW BINARY LOG STATUS"];
const SYNTAX_ERROR: u32 = 1064;

/// A log that we may read.
#[derive(Clone)]
pub(super) struct Access {
    end_statement: &'static str,
    /// It has the writes that come from other servers.
    pub(super) has_imports: bool,
    /// `binlog_do_db` and `binlog_ignore_db`, in lower case.
    only: String,
    except: String,
}

pub(super) fn denial(role: &str) -> String {
    format!(
        "the role may not read the binary log; \
         run GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}",
        account(role)
    )
}

/// The inner error gives the cause and the remedy.
pub(super) fn check(
    session: &Session,
    role: &str,
    vitals: &Vitals,
) -> Result<Result<Access, String>> {
    let settings: BTreeMap<String, String> = session.ask(SETTINGS)?.into_iter().collect();
    let is = |name: &str, value: &str| settings.get(name).is_some_and(|it| it == value);
    let has_imports = is("log_slave_updates", "ON") || is("log_replica_updates", "ON");
    let objections = [
        (
            !is("log_bin", "ON"),
            "the server keeps no binary log; start it with log_bin and binlog_format = ROW",
        ),
        (
            !is("binlog_format", "ROW"),
            "the server logs statements, which name no rows; set binlog_format = ROW",
        ),
        (
            vitals.is_galera_node,
            "a Galera node does not say how much of its log is visible; read from a replica of it",
        ),
        (
            vitals.is_replica && !has_imports,
            "this replica does not log what it applies; start it with log_slave_updates",
        ),
        (
            is("log_bin_compress", "ON"),
            "the server compresses its log's events; set log_bin_compress = OFF",
        ),
        (
            is("binlog_transaction_compression", "ON"),
            "the server compresses whole transactions, which would have to fit in our memory; \
             set binlog_transaction_compression = OFF",
        ),
        (
            is("binlog_order_commits", "OFF"),
            "commits do not show in the order of the log; set binlog_order_commits = ON",
        ),
    ];
    if let Some((_, cause)) = objections.iter().find(|(holds, _)| *holds) {
        return Ok(Err((*cause).to_owned()));
    }
    for end_statement in END_STATEMENTS {
        let status = match session.ask::<mysql_async::Row>(end_statement) {
            Err(failure) if failure.number() == SYNTAX_ERROR => continue,
            Err(failure) if failure.is_denied_or_missing() => return Ok(Err(denial(role))),
            status => status?,
        };
        let list = |place| {
            let list: Option<String> = status.first().and_then(|row| row.get_opt(place)?.ok());
            list.unwrap_or_default().to_lowercase()
        };
        return Ok(Ok(Access {
            end_statement,
            has_imports,
            only: list(2),
            except: list(3),
        }));
    }
    Err(session.unexpected())
}

impl Access {
    pub(super) fn check_database(&self, database: &str) -> Result<(), String> {
        let is_in =
            |list: &str| format!(",{list},").contains(&format!(",{database},").to_lowercase());
        if is_in(&self.except) || !(self.only.is_empty() || is_in(&self.only)) {
            return Err(format!(
                "the binary log leaves out the database {database}; \
                 correct binlog_do_db or binlog_ignore_db"
            ));
        }
        Ok(())
    }

    /// All that is visible is before this. `None` if the server no longer tells us.
    pub(super) fn end(&self, session: &Session) -> Result<Option<Bookmark>> {
        let status = match session.ask::<mysql_async::Row>(self.end_statement) {
            Err(failure) if failure.is_denied_or_missing() => return Ok(None),
            status => status?,
        };
        Ok(status.first().and_then(|row| {
            let name: String = row.get_opt(0)?.ok()?;
            Bookmark::new(&name, row.get_opt(1)?.ok()?)
        }))
    }
}

/// MySQL: at least as many transactions as are in the log and do not show yet. Each of those owns
/// its id, or counts as anonymous, until it does.
pub(super) fn committing(session: &Session, has_ids: bool) -> Result<u64> {
    let owned: String = session.ask_one("SELECT @@global.gtid_owned")?;
    let owned = owned.matches('#').count() as u64;
    if has_ids {
        return Ok(owned);
    }
    let (_, anonymous): (String, u64) =
        session.ask_one("SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'")?;
    Ok(owned + anonymous)
}

/// MariaDB: the ids of the XA transactions that are prepared.
pub(super) fn prepared(session: &Session) -> Result<BTreeSet<String>> {
    let rows: Vec<(i64, usize, usize, Vec<u8>)> = session.ask("XA RECOVER")?;
    let id = |(format, length, _, both): &(i64, usize, usize, Vec<u8>)| {
        let (global, branch) = both.split_at_checked(*length)?;
        Some(xid(*format, global, branch))
    };
    let ids: Option<_> = rows.iter().map(id).collect();
    ids.ok_or_else(|| session.unexpected())
}
