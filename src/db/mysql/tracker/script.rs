//! The scripts that install and remove the tracker.
//!
//! Invariant: no trigger of ours fails a write. Each catches its own errors. The server refuses to
//! start a trigger whose definer is gone, which no handler can catch, so the definer is an account
//! that nobody has a reason to drop.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

use super::{ENDINGS, Trigger, keys, lapses, listed, lister, listing, parse};
use crate::db::catalogs::{tracked, tracker_prefix};
use crate::db::mysql::quote::{account, identifier, list, literal, qualified};
use crate::db::mysql::session::Session;
use crate::db::mysql::values::types::MyType;
use crate::db::rowwise::SqlType;
use crate::db::rowwise::tracker::{KEY_PARTS, check_key, table};
use crate::error::Result;
use crate::plan::Table;
use crate::plan::dialect::Tracker;
use crate::source::advice::Definer;

/// In the order of [`ENDINGS`], each with the rows whose keys it records.
const OPERATIONS: [(&str, &[&str]); 3] = [
    ("INSERT", &["NEW"]),
    ("UPDATE", &["OLD", "NEW"]),
    ("DELETE", &["OLD"]),
];
/// Every server has it, so its triggers also work where a dump is restored.
const ROOT: &str = "root@localhost";
/// The `mysql` client needs these around a statement that has semicolons within.
const BEFORE_COMPOUND: &str = "DELIMITER //\n";
const AFTER_COMPOUND: &str = " //\nDELIMITER ;";

/// Two connectors of one name, in two databases of one server, do not share it.
fn own_account(connector: &str, default_schema: &str) -> String {
    let hash = xxh3_64(default_schema.as_bytes()) >> 32;
    format!("{}_{hash:08x}@localhost", tracker_prefix(connector))
}

/// A script as the server itself takes it.
pub(crate) fn without_delimiters(script: &str) -> String {
    script
        .replace(BEFORE_COMPOUND, "")
        .replace(AFTER_COMPOUND, ";")
}

/// Statements that drop all the connector's triggers but those named.
fn drop_others(
    session: &Session,
    connector: &str,
    wanted: &BTreeSet<(&str, String)>,
) -> Result<String> {
    let visible = parse(session.row(&listing(connector, &[None]))?);
    let all = visible.into_iter().chain(listed(session, connector)?);
    let others = all.filter(|it| !wanted.contains(&(it.table.schema.as_str(), it.name.clone())));
    let name = |it: Trigger| identifier(&it.table.schema) + "." + &identifier(&it.name);
    let drop = |name| format!("DROP TRIGGER IF EXISTS {name};\n");
    let statements: BTreeSet<_> = others.map(name).map(drop).collect();
    Ok(statements.into_iter().collect())
}

/// Whatever can be refused for want of a privilege comes before the first trigger is dropped.
pub(crate) fn install(
    session: &Session,
    connector: &str,
    tables: &[Table],
    reader: &str,
    definer: Definer,
) -> Result<String> {
    let tracked = tracked(tables);
    tracked.iter().try_for_each(|(table, _)| check_key(table))?;
    let default_schema = &session.address.login.database;
    let tracker = table(connector, default_schema);
    let lapses = lapses(&tracker);
    let tracker = qualified(&tracker);
    let lister = lister(connector, default_schema);
    let reader = account(reader);
    let own = account(&own_account(connector, default_schema));
    let definer = match definer {
        Definer::Installer => "CURRENT_USER".to_owned(),
        Definer::Lasting if session.row::<String>("SELECT CURRENT_USER()")? == ROOT => {
            account(ROOT)
        }
        Definer::Lasting => own.clone(),
    };

    let mut script = String::new();
    if definer == own {
        // A table may be renamed, or copied to another database, with its triggers.
        script += &format!(
            "CREATE USER IF NOT EXISTS {own} ACCOUNT LOCK;\nGRANT TRIGGER ON *.* TO {own};\n"
        );
    }
    let entry = "id BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY, source VARBINARY(64) NOT NULL";
    let parts = list((1..=KEY_PARTS).map(|place| format!("k{place} LONGBLOB")));
    let databases: BTreeSet<_> = tracked
        .iter()
        .map(|(table, _)| Some(table.name.schema.as_str()))
        .collect();
    script += &format!(
        "CREATE TABLE IF NOT EXISTS {tracker} (\n    {entry},\n    {parts},\n    KEY (source)\n\
         ) ENGINE = InnoDB COMMENT = 'Strandline tracker, version 1';\n\
         CREATE TABLE IF NOT EXISTS {lapses} (\n    {entry},\n    KEY (source)\n\
         ) ENGINE = InnoDB COMMENT = 'Strandline tracker, version 2';\n\
         GRANT SELECT, DELETE ON {tracker} TO {reader};\n\
         GRANT SELECT, DELETE ON {lapses} TO {reader};\n\
         DROP FUNCTION IF EXISTS {lister};\n\
         CREATE DEFINER = {definer} FUNCTION {lister}() RETURNS LONGTEXT CHARACTER SET ascii \
         READS SQL DATA SQL SECURITY DEFINER\n\
         RETURN ({});\n\
         GRANT EXECUTE ON FUNCTION {lister} TO {reader};\n",
        listing(connector, &Vec::from_iter(databases)),
    );
    if definer == own {
        let mut grant = |granted: String| script += &format!("GRANT {granted} TO {own};\n");
        grant(format!("EXECUTE ON FUNCTION {lister}"));
        grant(format!("INSERT ON {tracker}"));
        grant(format!("INSERT ON {lapses}"));
        for (table, _) in &tracked {
            grant(format!("SELECT ON {}", qualified(&table.name)));
        }
    }
    let mut wanted = BTreeSet::new();
    for (table, state) in tracked {
        for (ending, (operation, rows)) in ENDINGS.into_iter().zip(OPERATIONS) {
            let name = format!("{}{ending}", state.function);
            let trigger = format!("{}.{}", identifier(&table.name.schema), identifier(&name));
            // After a swap, a trigger of this name is on the old table.
            script += &format!(
                "DROP TRIGGER IF EXISTS {trigger};\n{BEFORE_COMPOUND}\
                 CREATE DEFINER = {definer} TRIGGER {trigger} AFTER {operation} ON {} \
                 FOR EACH ROW\n{}{AFTER_COMPOUND}\n",
                qualified(&table.name),
                body(table, state, rows)
            );
            wanted.insert((table.name.schema.as_str(), name));
        }
    }
    Ok((script + &drop_others(session, connector, &wanted)?)
        .trim_end()
        .to_owned())
}

/// A deadlock has ended the application's transaction, and the server lets no handler hide that.
fn body(
    tracked: &Table,
    Tracker {
        table, function, ..
    }: &Tracker,
    rows: &[&str],
) -> String {
    let function = literal(function);
    let places = list((1..=tracked.key_fields().len()).map(|place| format!("k{place}")));
    let entry = |row: &&str| {
        let key = tracked
            .key_columns()
            .map(|column| keys::kept(&column.name, &MyType::of(&column.data_type), row));
        format!("({function}, {})", list(key))
    };
    format!(
        "BEGIN\n    \
             DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN\n        \
                 DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN END;\n        \
                 INSERT INTO {} (source) VALUES ({function});\n    \
             END;\n    \
             INSERT INTO {} (source, {places}) VALUES {};\n\
         END",
        lapses(table),
        qualified(table),
        list(rows.iter().map(entry))
    )
}

pub(crate) fn remove(session: &Session, connector: &str) -> Result<String> {
    let default_schema = &session.address.login.database;
    let tracker = table(connector, default_schema);
    let mut script = format!(
        "{}DROP FUNCTION IF EXISTS {};\nDROP TABLE IF EXISTS {}, {};",
        drop_others(session, connector, &BTreeSet::new())?,
        lister(connector, default_schema),
        qualified(&tracker),
        lapses(&tracker)
    );
    // An installer who could not create the account may not even try to drop it.
    let own = own_account(connector, default_schema);
    let is_in_use = format!(
        "SELECT 1 FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = {} AND DEFINER = {}",
        literal(default_schema),
        literal(&own)
    );
    if !session.rows::<u8>(&is_in_use)?.is_empty() {
        script += &format!("\nDROP USER IF EXISTS {};", account(&own));
    }
    Ok(script)
}
