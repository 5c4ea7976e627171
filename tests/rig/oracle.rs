//! PostgreSQL as the oracle for events: it casts their values back, and enforces its foreign keys.

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::{Event, Rig, identifier, literal};

/// What one table's events should add up to.
struct Source {
    query: String,
    /// The published columns, with their types.
    columns: Vec<(String, String)>,
}

impl Rig {
    /// Says what the events of `table` (`schema.table`, unquoted) should fold to, where the
    /// configuration file does not: masked columns, stand-ins, tables of a configuration table.
    pub fn expect_rows(&self, table: &str, query: &str) {
        self.oracles.borrow_mut().insert(table.into(), query.into());
    }

    /// The last image of each key must be exactly the rows of every configured table.
    #[track_caller]
    pub fn assert_folds_to_source(&self, events: &[Event]) {
        assert!(
            !events.is_empty(),
            "nothing was published, so nothing can be checked"
        );
        if !self.is_postgres() {
            return self.assert_folds_to_text(events);
        }
        let sources = self.sources();
        assert!(!sources.is_empty(), "no table to compare with");
        for (table, source) in sources {
            let mut folded = HashMap::new();
            for event in events.iter().filter(|event| event.table == table) {
                folded.insert(event.record.key.to_string(), event.after());
            }
            let live = folded.into_values().filter(|row| !row.is_null());
            let texts = |row: &Value| -> Value {
                source
                    .columns
                    .iter()
                    .map(|(name, _)| input_text(&row[name]))
                    .collect()
            };
            let published = live.map(texts).collect::<Value>().to_string();

            let (cast, stored): (Vec<_>, Vec<_>) = (source.columns.iter().enumerate())
                .map(|(at, (name, kind))| {
                    (
                        format!("(r->>{at})::{kind}::text"),
                        format!("{}::text", identifier(name)),
                    )
                })
                .unzip();
            let comparison = format!(
                r#"WITH topic AS (SELECT ARRAY[{}] COLLATE "C" AS r FROM jsonb_array_elements($1::text::jsonb) r),
                        source AS (SELECT ARRAY[{}] COLLATE "C" AS r FROM ({}) q)
                   (SELECT 'only in the topic: ' || r::text FROM (TABLE topic EXCEPT ALL TABLE source) d LIMIT 5)
                   UNION ALL
                   (SELECT 'only in the source: ' || r::text FROM (TABLE source EXCEPT ALL TABLE topic) d LIMIT 5)"#,
                cast.join(", "),
                stored.join(r#" COLLATE "C", "#),
                source.query,
            );
            let differences = self
                .session()
                .client()
                .query(&comparison, &[&published])
                .unwrap();
            let differences: Vec<String> = differences.iter().map(|row| row.get(0)).collect();
            assert!(
                differences.is_empty(),
                "{table} differs:\n{:.3000}",
                differences.join("\n")
            );
        }
    }

    /// Applies the events one statement at a time to copies that have the source's foreign keys,
    /// none of them deferred or cascading.
    #[track_caller]
    pub fn assert_replays_with_foreign_keys(&self, events: &[Event]) {
        if !self.is_postgres() {
            return self.assert_replays_by_counting(events);
        }
        let sources = self.sources();
        let copies: HashMap<_, _> = (sources.keys().zip(0..))
            .map(|(table, number)| (table.as_str(), identifier(&format!("{number} {table:.50}"))))
            .collect();
        let mut related = BTreeMap::new();
        let mut constraints = String::new();
        for row in self.rows(FOREIGN_KEYS) {
            let [detail, columns, header, to] = [0, 1, 2, 3].map(|at| row[at].as_deref().unwrap());
            if let (Some(from), Some(target)) = (copies.get(detail), copies.get(header)) {
                related.extend([detail, header].map(|table| (table.to_string(), &sources[table])));
                constraints += &format!(
                    "CREATE UNIQUE INDEX ON {target} ({to}); CREATE INDEX ON {from} ({columns});
                     ALTER TABLE {from} ADD FOREIGN KEY ({columns}) REFERENCES {target} ({to});"
                );
            }
        }
        if related.is_empty() {
            return;
        }

        let mut copy = self.connect();
        for (table, source) in &related {
            let (name, query) = (&copies[table.as_str()], &source.query);
            copy.execute(&format!("CREATE TEMP TABLE {name} AS {query} WITH NO DATA"));
            // Each statement looks its row up by the key.
            if let Some(event) = events.iter().rfind(|event| event.table == *table) {
                let key = Vec::from_iter(
                    event
                        .record
                        .key
                        .as_object()
                        .unwrap()
                        .keys()
                        .map(|name| identifier(name)),
                );
                copy.execute(&format!("CREATE INDEX ON {name} ({})", key.join(", ")));
            }
        }
        copy.execute(&constraints);
        for batch in events.chunks(500) {
            let statements = batch.iter().filter_map(|event| {
                Some(statement(
                    event,
                    related.get(&event.table)?,
                    &copies[event.table.as_str()],
                ))
            });
            copy.client()
                .batch_execute(&statements.collect::<String>())
                .unwrap();
        }
    }

    /// Reads the configuration file as a user would, to learn what should have been published.
    fn sources(&self) -> BTreeMap<String, Source> {
        let settings = serde_json::to_value(&*self.settings.borrow()).unwrap();
        let mut entries: Vec<_> = settings["table"].as_array().into_iter().flatten().collect();
        // A table's own entry comes last, to replace what a wildcard said.
        entries.sort_by_key(|entry| !entry["name"].as_str().unwrap().contains('*'));

        let mut sources = BTreeMap::new();
        for entry in entries {
            for (table, relation) in self.relations(entry) {
                if entry["method"] == "outbox" {
                    sources.remove(&table);
                    continue;
                }
                let from = entry["query"]
                    .as_str()
                    .map_or(relation, |query| format!("({query}\n) q"));
                let filter = entry["where"].as_str().unwrap_or("true");
                let mut source = self.source(format!("SELECT * FROM {from} WHERE {filter}\n"));
                source
                    .columns
                    .retain(|(column, _)| is_published(entry, column));
                sources.insert(table, source);
            }
        }
        for (table, query) in self.oracles.borrow().iter() {
            sources.insert(table.clone(), self.source(query.clone()));
        }
        sources
    }

    /// The tables that a `[[table]]` entry stands for: each as events name it, and as SQL does.
    fn relations(&self, entry: &Value) -> Vec<(String, String)> {
        let pattern = |name: &Value| {
            let name = name.as_str().unwrap();
            let schema = if name.contains('.') { "" } else { "public." };
            literal(
                &format!("{schema}{name}")
                    .replace('_', "\\_")
                    .replace('*', "%"),
            )
        };
        let name = entry["name"].as_str().unwrap();
        let names = if name.contains('*') {
            let except = entry["except"].as_array().into_iter().flatten();
            let except: Vec<_> = except.map(pattern).collect();
            format!(
                "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
                        concat(nspname, '.', relname) AS name
                 WHERE relkind IN ('r', 'p') AND NOT relispartition
                   AND name LIKE {} AND name NOT LIKE ALL (ARRAY[{}]::text[])",
                pattern(&entry["name"]),
                except.join(", ")
            )
        } else {
            let name = literal(name);
            format!(
                "SELECT coalesce(p[cardinality(p) - 1], 'public'), p[cardinality(p)] FROM parse_ident({name}) p"
            )
        };
        let query = format!("SELECT s || '.' || t, format('%I.%I', s, t) FROM ({names}) n (s, t)");
        let pair = |row: Vec<Option<String>>| (row[0].clone().unwrap(), row[1].clone().unwrap());
        self.rows(&query).into_iter().map(pair).collect()
    }

    fn source(&self, query: String) -> Source {
        let statement = self.session().client().prepare(&query).unwrap();
        let column = |column: &postgres::Column| {
            let kind = column.type_();
            let kind = format!("{}.{}", identifier(kind.schema()), identifier(kind.name()));
            (column.name().to_string(), kind)
        };
        let columns = statement.columns().iter().map(column).collect();
        Source { query, columns }
    }
}

const FOREIGN_KEYS: &str = "
    WITH name AS (SELECT c.oid, nspname || '.' || relname AS text
                  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace)
    SELECT (SELECT text FROM name WHERE oid = conrelid), string_agg(quote_ident(a.attname), ', '),
           (SELECT text FROM name WHERE oid = confrelid), string_agg(quote_ident(b.attname), ', ')
    FROM pg_constraint k, unnest(conkey, confkey) AS pair (detail, header), pg_attribute a, pg_attribute b
    WHERE contype = 'f' AND (a.attrelid, a.attnum) = (conrelid, detail) AND (b.attrelid, b.attnum) = (confrelid, header)
    GROUP BY k.oid, conrelid, confrelid";

pub(super) fn is_published(entry: &Value, column: &str) -> bool {
    let lists = |setting: &str| {
        entry[setting]
            .as_array()
            .map(|names| names.contains(&column.into()))
    };
    lists("columns") != Some(false)
        && lists("exclude") != Some(true)
        && entry["flag"]["column"] != column
}

fn statement(event: &Event, source: &Source, copy: &str) -> String {
    let sql = |value| input_text(value).map_or("NULL".into(), |text| literal(&text));
    let key = event.record.key.as_object().unwrap().iter();
    let key: Vec<_> = key
        .map(|(name, value)| format!("{} = {}", identifier(name), sql(value)))
        .collect();
    let key = key.join(" AND ");
    let (names, values): (Vec<_>, Vec<_>) = (source.columns.iter())
        .map(|(name, _)| (identifier(name), sql(&event.after()[name])))
        .unzip();
    let (names, values) = (names.join(", "), values.join(", "));
    let update = format!("UPDATE {copy} SET ({names}) = ROW({values}) WHERE {key};");
    let insert = format!("INSERT INTO {copy} ({names}) SELECT {values}");
    match event.op {
        'd' => format!("DELETE FROM {copy} WHERE {key};"),
        'u' => update,
        'c' => format!("{insert};"),
        _ => format!("{update} {insert} WHERE NOT EXISTS (SELECT FROM {copy} WHERE {key});"),
    }
}

/// A decoded value as PostgreSQL's input functions want it.
fn input_text(value: &Value) -> Option<String> {
    let element = |item| match input_text(item) {
        Some(text) => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
        None => "NULL".into(),
    };
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        Value::Array(items) => Some(format!(
            "{{{}}}",
            items.iter().map(element).collect::<Vec<_>>().join(",")
        )),
        other => Some(other.to_string()),
    }
}
