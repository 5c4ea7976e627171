//! The SQL that installs and removes the tracker. Pure, and safe to run any number of times.
//!
//! Invariant: a trigger never makes the application's write fail, and needs no grant for it.
//! `TRUNCATE` needs no trigger: it changes the fingerprint, so the next cycle compares every row.

use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};

use crate::db::catalogs::{tracked, tracker_prefix};
use crate::db::postgres::names::Quoted;
use crate::db::postgres::sql::{list, text_form};
use crate::db::postgres::tracker::{self, SCHEMA};
use crate::db::postgres::values::types::PgType;
use crate::plan::Table;
use crate::plan::dialect::Tracker;

pub(crate) fn install(connector: &str, reader: &str, tables: &[Table]) -> String {
    let tracker = tracker::table(connector).sql();
    let reader = identifier(reader);
    let tables = tracked(tables);
    let functions = list(tables.iter().map(|(_, tracker)| literal(&tracker.function)));
    let functions = format!("ARRAY[{functions}]::text[]");
    let mut script = format!(
        "CREATE SCHEMA IF NOT EXISTS {SCHEMA};
CREATE TABLE IF NOT EXISTS {tracker} (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    source text NOT NULL,
    key text[] NOT NULL
);
COMMENT ON TABLE {tracker} IS 'Strandline tracker, format 1: keys of changed rows that are not \
yet published';
GRANT USAGE ON SCHEMA {SCHEMA} TO {reader};
GRANT SELECT, DELETE ON {tracker} TO {reader};
{}
DELETE FROM {tracker} WHERE source <> ALL ({functions});
",
        drop_functions(connector, &functions)
    );
    for (table, state) in tables {
        script += &function(table, state);
        if !state.triggered {
            script += &triggers(connector, table, &state.function);
        }
    }
    script
}

pub(crate) fn remove(connector: &str) -> String {
    // The schema stays while another connector's tracker is in it.
    let drop_schema = format!(
        "BEGIN DROP SCHEMA IF EXISTS {SCHEMA}; EXCEPTION WHEN dependent_objects_still_exist \
         OR insufficient_privilege THEN NULL; END"
    );
    let functions = drop_functions(connector, "'{}'::text[]");
    let table = tracker::table(connector).sql();
    format!("{functions}\nDROP TABLE IF EXISTS {table};\nDO $${drop_schema}$$;\n")
}

/// Drops this connector's trigger functions and their triggers, except those in the array `kept`.
fn drop_functions(connector: &str, kept: &str) -> String {
    format!(
        "DO $$
DECLARE unused regprocedure;
BEGIN
    FOR unused IN SELECT p.oid FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
                  WHERE nspname = '{SCHEMA}' AND starts_with(proname, '{}_') \
                  AND proname <> ALL ({kept})
    LOOP EXECUTE format('DROP FUNCTION %s CASCADE', unused); END LOOP;
END $$;",
        tracker_prefix(connector)
    )
}

fn function(table: &Table, state: &Tracker) -> String {
    let key = |row: &str| {
        let names = table.key_columns().map(|column| identifier(&column.name));
        let texts = names.map(|name| text_form(&format!("{row}.{name}")));
        format!("ARRAY[{}]", list(texts))
    };
    let tracker = state.table.sql();
    let source = literal(&state.function);
    let record =
        |key: &str| format!("INSERT INTO {tracker} (source, key) VALUES ({source}, {key});");
    let body = format!(
        "
DECLARE old_key text[]; new_key text[];
BEGIN
    BEGIN
        IF TG_OP <> 'INSERT' THEN old_key := {}; END IF;
        IF TG_OP <> 'DELETE' THEN new_key := {}; END IF;
    -- A key column was renamed or dropped. The connector sees that in the catalog, and sweeps.
    EXCEPTION WHEN undefined_column OR datatype_mismatch THEN RETURN NULL;
    END;
    IF old_key IS NOT NULL THEN {} END IF;
    IF new_key IS NOT NULL AND new_key IS DISTINCT FROM old_key THEN {} END IF;
    RETURN NULL;
END",
        key("OLD"),
        key("NEW"),
        record("old_key"),
        record("new_key"),
    );
    // These types have one text in every session. For others, the writer's settings are overridden.
    let is_simple = table.key_columns().all(|column| {
        matches!(
            PgType::of(&column.data_type).scalar(),
            Some("int2" | "int4" | "int8" | "text" | "varchar" | "uuid")
        )
    });
    let settings = if is_simple {
        ""
    } else {
        " SET DateStyle = 'ISO' SET IntervalStyle = 'postgres' SET extra_float_digits = 1"
    };
    let name = format!("{SCHEMA}.{}()", state.function);
    let quote = (0..)
        .map(|number| format!("$body{number}$"))
        .find(|quote| !body.contains(quote))
        .unwrap_or_default();
    format!(
        "
CREATE OR REPLACE FUNCTION {name} RETURNS trigger LANGUAGE plpgsql
SECURITY DEFINER SET search_path = pg_catalog, pg_temp{settings} AS {quote}{body} {quote};
COMMENT ON FUNCTION {name} IS {};
REVOKE ALL ON FUNCTION {name} FROM PUBLIC;
",
        literal(&format!(
            "Records the keys of changed rows of {} for Strandline",
            table.name
        ))
        .trim_start()
    )
}

fn triggers(connector: &str, table: &Table, function: &str) -> String {
    let trigger = tracker_prefix(connector) + "_" + &function[function.len() - 8..];
    let Some(relation) = &table.source.relation else {
        return String::new();
    };
    // Partitions get their parent's trigger, now and later. Plain children need their own.
    let holders = relation
        .members
        .iter()
        .filter(|member| member.id == relation.id || relation.has_children());
    let created = holders.map(|member| {
        format!(
            "DROP TRIGGER IF EXISTS {trigger} ON {0};
CREATE TRIGGER {trigger} AFTER INSERT OR UPDATE OR DELETE ON {0} \
FOR EACH ROW EXECUTE FUNCTION {SCHEMA}.{function}();\n",
            member.quoted_name
        )
    });
    // ALWAYS: also under session_replication_role = replica, as many loaders have it.
    let enabled = relation.members.iter().map(|member| {
        format!(
            "ALTER TABLE {} ENABLE ALWAYS TRIGGER {trigger};\n",
            member.quoted_name
        )
    });
    created.chain(enabled).collect()
}
