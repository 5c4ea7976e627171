//! `AUTO_INCREMENT` and MariaDB's sequences, where they fill keys, for two-way sync.
//!
//! Invariant: `AUTO_INCREMENT` is kept apart only by its step, which is the server's. Ranges would
//! not hold, since the counter moves past each key that we copy. So two databases of one server
//! need sequences.

use crate::config::TableName;
use crate::db::mysql::columns::scope;
use crate::db::mysql::quote::{account, identifier, literal, qualified};
use crate::db::mysql::session::{HOST, Session};
use crate::db::rowwise::Connection;
use crate::db::write::first_number_after;
use crate::error::{Kind, Result};
use crate::plan::Table;
use crate::target::partner::{Counter, KeyGenerator, Recount};

const LASTING: &str = "-- Put these two settings in the server's option file too, \
                       and let the applications connect anew.";
const WITHOUT_SEQUENCES: &str = "-- AUTO_INCREMENT has one step and offset for a whole server, \
                                 so first move one of the two databases to another.";
const WITH_SEQUENCES: &str = "-- AUTO_INCREMENT has one step and offset for a whole server, so a \
    sequence takes its place. Applications then need INSERT on that, must leave the key out, and \
    learn it by RETURNING, not by LAST_INSERT_ID(). Or move one database to another server.";

/// A column that the server numbers.
#[derive(Clone)]
pub(super) struct NumberedColumn {
    name: String,
    sql_type: String,
    comment: String,
    /// As SQL. `None` for `AUTO_INCREMENT`.
    sequence: Option<String>,
}

/// By the columns of the key.
pub(super) fn columns(session: &Session, table: &Table) -> Result<Vec<Option<NumberedColumn>>> {
    let rows: Vec<(String, String, String, Option<String>)> = session.rows(&format!(
        "SELECT COLUMN_NAME, COLUMN_TYPE, COLUMN_COMMENT, COLUMN_DEFAULT
         FROM information_schema.COLUMNS
         WHERE {} AND (EXTRA LIKE '%auto_increment%' OR COLUMN_DEFAULT LIKE '%nextval(`%')",
        scope(&table.name.schema, Some(&table.name.table))
    ))?;
    let numbered = |key: &String| {
        let (name, sql_type, comment, default) = rows.iter().find(|it| it.0 == *key)?.clone();
        Some(NumberedColumn {
            name,
            sql_type,
            comment,
            sequence: default.as_deref().and_then(sequence_in),
        })
    };
    let mut columns = Vec::from_iter(table.key_columns().map(|it| numbered(&it.name)));
    if let [only @ None] = &mut columns[..] {
        *only = by_customary_name(session, table)?;
    }
    Ok(columns)
}

/// The key, if a sequence is named after it.
fn by_customary_name(session: &Session, table: &Table) -> Result<Option<NumberedColumn>> {
    let relation = table.source.relation.as_ref();
    let may_have_one = relation.is_some_and(|it| it.is_beside_free_sequence);
    let Some((column, names)) = KeyGenerator::customary_names(table).filter(|_| may_have_one)
    else {
        return Ok(None);
    };
    let schema = &table.name.schema;
    let sequences: Vec<String> = session.rows(&format!(
        "SELECT TABLE_NAME FROM information_schema.TABLES WHERE {} AND TABLE_TYPE = 'SEQUENCE'",
        scope(schema, None)
    ))?;
    let named = |name: &String| sequences.iter().find(|it| it.eq_ignore_ascii_case(name));
    Ok(names.iter().find_map(named).map(|sequence| NumberedColumn {
        name: column.to_owned(),
        sql_type: String::from_iter(table.key_columns().map(|it| &*it.data_type.declared)),
        comment: String::new(),
        sequence: Some(qualified(&TableName::new(schema, sequence))),
    }))
}

/// The server spells the call one way, with quoted names.
fn sequence_in(default: &str) -> Option<String> {
    let (_, call) = default.split_once("nextval(")?;
    let mut is_quoted = false;
    let end = call.find(|letter| {
        is_quoted ^= letter == '`';
        letter == ')' && !is_quoted
    })?;
    Some(call[..end].to_owned())
}

pub(super) fn read(session: &Session, table: &Table) -> Result<Vec<Option<KeyGenerator>>> {
    let read = |it: Option<NumberedColumn>| it.map(|it| generator(session, table, it)).transpose();
    columns(session, table)?.into_iter().map(read).collect()
}

fn generator(session: &Session, table: &Table, column: NumberedColumn) -> Result<KeyGenerator> {
    let mut keys = None;
    if column.sql_type.contains("int") || column.sql_type.starts_with("decimal") {
        let (key, rows) = (identifier(&column.name), qualified(&table.name));
        let query =
            format!("SELECT CONCAT(FLOOR(MIN({key}))), CONCAT(FLOOR(MAX({key}))) FROM {rows}");
        let (lowest, highest): (Option<i128>, Option<i128>) = session.row(&query)?;
        keys = lowest.zip(highest).map(Into::into);
    }
    let counter = match &column.sequence {
        Some(sequence) => sequence_counter(session, sequence)?,
        None => server_counter(session, auto_increment(session, &table.name)?)?,
    };
    Ok(KeyGenerator {
        column: column.name,
        sequence: column.sequence,
        counter,
        keys,
        server: Some(session.row(&format!("SELECT {HOST}"))?),
    })
}

fn auto_increment(session: &Session, table: &TableName) -> Result<i128> {
    let next: Option<u64> = session.row(&format!(
        "SELECT AUTO_INCREMENT FROM information_schema.TABLES WHERE {}",
        scope(&table.schema, Some(&table.table))
    ))?;
    Ok(next.unwrap_or(1).into())
}

/// The numbers that a new session gets, from `least` on.
fn server_counter(session: &Session, least: i128) -> Result<Counter> {
    let (offset, step): (u16, u16) =
        session.row("SELECT @@auto_increment_offset, @@auto_increment_increment")?;
    // The server disregards an offset beyond the step.
    let (offset, step) = if offset > step {
        (1, 1)
    } else {
        (offset, step)
    };
    let counter = Counter {
        next: offset.into(),
        step: step.into(),
        least: 1,
        most: u64::MAX.into(),
        cycles: false,
    };
    Ok(counter.beyond([0, least - 1]))
}

fn sequence_counter(session: &Session, sequence: &str) -> Result<Counter> {
    let query = format!(
        "SELECT next_not_cached_value, increment, minimum_value, maximum_value, cycle_option
         FROM {sequence}"
    );
    if !session.may_run(&query)? {
        let user = account(&session.row::<String>("SELECT CURRENT_USER()")?);
        return Err(Kind::Fatal.error(format!(
            "permission denied: a two-way connector must know which keys {sequence} gives out; \
             run GRANT SELECT, INSERT ON {sequence} TO {user}"
        )));
    }
    let (next, step, least, most, cycles) = session.row(&query)?;
    if step == 0 {
        return server_counter(session, next);
    }
    Ok(Counter {
        next,
        step,
        least,
        most,
        cycles,
    })
}

pub(super) fn recounting(
    session: &Session,
    table: &Table,
    recount: &Recount,
) -> Result<Vec<String>> {
    let Recount {
        generator, counter, ..
    } = *recount;
    let Counter { next, step, .. } = counter;
    if let Some(sequence) = &generator.sequence {
        let alter = format!("ALTER SEQUENCE {sequence} INCREMENT BY {step} NOCYCLE RESTART WITH ");
        return Ok(vec![starting(
            &alter,
            "next_not_cached_value",
            sequence,
            counter,
        )]);
    }
    let name = qualified(&table.name);
    let skip_ahead = format!("ALTER TABLE {name} AUTO_INCREMENT = {next};");
    if step == generator.counter.step && (next - generator.counter.next) % step == 0 {
        return Ok(vec![skip_ahead]);
    }
    if !recount.shares_server {
        let offset = (next - 1) % step + 1;
        let set = format!(
            "SET GLOBAL auto_increment_increment = {step}, GLOBAL auto_increment_offset = {offset};"
        );
        return Ok(vec![LASTING.to_owned(), set, skip_ahead]);
    }
    if !session.is_mariadb {
        return Ok(vec![WITHOUT_SEQUENCES.to_owned()]);
    }

    let mut columns = columns(session, table)?.into_iter().flatten();
    let column = columns.find(|it| it.name == generator.column);
    let column = column.ok_or_else(|| session.unexpected())?;
    let sequence = qualified(&TableName {
        schema: table.name.schema.clone(),
        table: format!("{:.60}_seq", table.name.table),
    });
    let key = identifier(&column.name);
    let create = format!("CREATE SEQUENCE {sequence} INCREMENT BY {step} START WITH ");
    let highest = format!("COALESCE(MAX({key}), 0)");
    Ok(vec![
        WITH_SEQUENCES.to_owned(),
        starting(&create, &highest, &name, counter),
        // A column that a foreign key refers to may be changed only with the checks off.
        format!(
            "SET STATEMENT foreign_key_checks = 0 FOR ALTER TABLE {name} \
             MODIFY {key} {} NOT NULL DEFAULT NEXTVAL({sequence}) COMMENT {};",
            column.sql_type,
            literal(&column.comment)
        ),
    ])
}

/// Ends the statement with the counter's first number after `used`, a value of the relation `from`.
fn starting(statement: &str, used: &str, from: &str, counter: Counter) -> String {
    let next = first_number_after(used, counter);
    format!(
        "SELECT {next} INTO @next FROM {from}; EXECUTE IMMEDIATE CONCAT({}, @next);",
        literal(statement)
    )
}
