//! Whether any order of a cycle's changes, one statement each, takes the target to the source's rows.
//!
//! It knows nothing of keys, references or actions: it tries every order on the target itself, and rolls back.
//! An order is not followed further once it meets a state, with the same changes left, that has been seen.

use serde_json::Value;

use super::rows::{Dump, Row, constants};
use super::schema::{Schema, Table};
use crate::rig::{Event, Session, literal};

pub const OLD_KEY: &str = "__debezium.oldkey";
const NEW_KEY: &str = "__debezium.newkey";
const MOST_STATES: usize = 1500;

/// Variables outlive a rollback, so `seen` and `path` come back from any depth. `path` is NULL if there is no order.
pub const SEARCH: &str = "
    CREATE FUNCTION search(changes text[], rest int[], goal text, most int, INOUT seen text[], OUT path text[])
    LANGUAGE plpgsql AS $$
    DECLARE
        state text; change int; statement text; found_rows bigint; was_taken boolean; only_inserts boolean;
    BEGIN
        EXECUTE 'EXECUTE state' INTO state;
        IF rest = '{}' AND state = goal THEN path := '{}'; END IF;
        state := md5(rest::text || state);
        IF rest = '{}' OR state = ANY (seen) OR cardinality(seen) >= most THEN RETURN; END IF;
        seen := seen || state;
        only_inserts := (SELECT bool_and(changes[place] LIKE 'INSERT%') FROM unnest(rest) place);
        FOREACH change IN ARRAY rest LOOP
            was_taken := false;
            BEGIN
                FOREACH statement IN ARRAY string_to_array(changes[change], ';') LOOP
                    EXECUTE statement;
                    GET DIAGNOSTICS found_rows = ROW_COUNT;
                    EXIT WHEN found_rows > 0;
                END LOOP;
                was_taken := true;
                SELECT * INTO seen, path FROM search(changes, array_remove(rest, change), goal, most, seen);
                RAISE 'roll back';
            EXCEPTION WHEN raise_exception OR integrity_constraint_violation OR triggered_data_change_violation THEN
            END;
            IF path IS NOT NULL THEN path := statement || path; RETURN; END IF;
            -- Inserts fire no action, so one that is taken now is no worse than if it were taken later.
            EXIT WHEN was_taken AND only_inserts;
        END LOOP;
    END $$;";

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Order(Vec<String>),
    NoOrder,
    TooManyStates,
}

/// Of the statements in one change, the first that finds its row counts.
pub fn search(target: &mut Session, tables: &[Table], changes: &[String], goal: &Dump) -> Verdict {
    let lines = Dump::query(tables);
    let listed: Vec<_> = changes.iter().map(|change| literal(change)).collect();
    let answer = target.rows(&format!(
        "BEGIN; SET CONSTRAINTS ALL DEFERRED;
         PREPARE state AS SELECT coalesce(string_agg(line, ';' ORDER BY line COLLATE \"C\"), '') FROM ({lines}) lines;
         SELECT cardinality(seen), array_to_string(path, ';')
         FROM search(ARRAY[{}]::text[], ARRAY(SELECT generate_series(1, {})), {}, {MOST_STATES}, '{{}}');
         DEALLOCATE state; ROLLBACK",
        listed.join(","),
        changes.len(),
        literal(&goal.0.join(";")),
    ));
    match &answer[0][..] {
        [_, Some(path)] => Verdict::Order(
            path.split(';')
                .map(|statement| statement.trim().to_owned())
                .collect(),
        ),
        [Some(states), None] if states.parse() == Ok(MOST_STATES) => Verdict::TooManyStates,
        _ => Verdict::NoOrder,
    }
}

/// One schema's events of one cycle, as changes. With `joins_pairs`, a changed key is one `UPDATE`.
pub fn changes(
    target: &mut Session,
    schema: &Schema,
    events: &[Event],
    joins_pairs: bool,
) -> Vec<String> {
    let (mut changes, mut events) = (Vec::new(), events.iter().peekable());
    while let Some(event) = events.next() {
        let table = schema
            .tables
            .iter()
            .find(|table| table.name == event.table)
            .unwrap();
        let [before, after] = [event.before(), event.after()].map(|image| row(table, image));
        let is_paired = joins_pairs && event.record.headers.contains_key(NEW_KEY);
        let create = events.next_if(|next| is_paired && next.record.headers.contains_key(OLD_KEY));
        changes.extend(match (event.op, create) {
            // An action may have given the row its new key already.
            (_, Some(create)) => {
                let after = row(table, create.after());
                Some(
                    [&before, &after]
                        .map(|old| table.update(old, &table.all_columns(), &after))
                        .join("; "),
                )
            }
            ('c', _) => Some(table.insert(&after)),
            ('u', _) => Some(table.update(&before, &table.all_columns(), &after)),
            ('d', _) => Some(table.delete(&before)),
            _ => repeated(target, table, &after),
        });
    }
    changes
}

/// What an `r` event changes, if anything.
fn repeated(target: &mut Session, table: &Table, row: &Row) -> Option<String> {
    let (name, values, has_key) = (&table.name, constants(row), table.has_key_of(row));
    let stored = target.rows(&format!(
        "SELECT t::text = ROW({values})::{name}::text FROM {name} t WHERE {has_key}"
    ));
    match stored
        .first()
        .map(|answer| answer[0].as_deref() == Some("t"))
    {
        Some(true) => None,
        Some(false) => Some(format!(
            "{}; {}",
            table.update(row, &table.all_columns(), row),
            table.insert(row)
        )),
        None => Some(table.insert(row)),
    }
}

pub fn row(table: &Table, image: &Value) -> Row {
    let text = |value: &Value| {
        (!value.is_null()).then(|| value.as_str().map_or(value.to_string(), String::from))
    };
    table
        .columns
        .iter()
        .map(|column| text(&image[&column.name]))
        .collect()
}

#[test]
fn the_oracle_finds_the_one_order_of_a_chain_and_none_for_a_swap_or_a_lost_detail() {
    let rig = crate::rig::Rig::new(&format!(
        "{SEARCH}
         CREATE TABLE h (id int PRIMARY KEY, code text UNIQUE); INSERT INTO h VALUES (1, 'a'), (2, 'b');
         CREATE TABLE d (code text REFERENCES h (code) ON DELETE CASCADE ON UPDATE CASCADE); INSERT INTO d VALUES ('a')"
    ));
    let tables = ["d", "h"].map(|name| Table {
        name: name.to_owned(),
        ..Table::default()
    });
    let verdict = |changes: [&str; 2], goal: [&str; 3]| {
        search(
            &mut rig.connect(),
            &tables,
            &changes.map(String::from),
            &Dump(goal.map(String::from).into()),
        )
    };
    let [take, give_up] = [
        "UPDATE h SET code = 'b' WHERE id = 1",
        "UPDATE h SET code = 'c' WHERE id = 2",
    ];
    assert_eq!(
        verdict([take, give_up], ["d (b)", "h (1,b)", "h (2,c)"]),
        Verdict::Order(vec![give_up.into(), take.into()])
    );
    let swap = [take, "UPDATE h SET code = 'a' WHERE id = 2"];
    assert_eq!(
        verdict(swap, ["d (b)", "h (1,b)", "h (2,a)"]),
        Verdict::NoOrder
    );
    let replace = [
        "INSERT INTO h VALUES (3, 'a')",
        "DELETE FROM h WHERE id = 1",
    ];
    assert_eq!(
        verdict(replace, ["d (a)", "h (2,b)", "h (3,a)"]),
        Verdict::NoOrder
    );
}
