//! The layers of `src/`, checked on its text. These tests need no server.
//!
//! Invariant: a module imports only from its own layer and those below it, only `cli` imports `db`,
//! and a client library or SQL appears only in the module that wraps it.
//! The order is read from the header of `src/lib.rs`, so the description and the rule cannot
//! differ.

mod examples;
mod scan;
mod sql;
mod structure;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::fixtures::files_in;
use scan::{Mention, Mentioned, ModulePath};

/// Each library that only one module may name, with that module.
const WRAPPED_LIBRARIES: [(&str, &str); 9] = [
    ("mssql_tds", "db"),
    ("mysql_async", "db"),
    ("postgres", "db"),
    ("postgres_openssl", "db"),
    ("postgres_protocol", "db"),
    ("postgres_types", "db"),
    ("tokio_postgres", "db"),
    ("rdkafka", "kafka"),
    ("rdkafka_sys", "kafka"),
];

/// The text of each file, by its path below `src/`.
type Sources = BTreeMap<String, String>;

fn product_sources() -> Sources {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = Sources::new();
    for file in files_in(&root) {
        let name = file.strip_prefix(&root).unwrap().display().to_string();
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        sources.insert(name, text);
    }
    sources
}

#[test]
fn the_source_keeps_to_its_layers() {
    let violations = violations(&product_sources());
    assert!(
        violations.is_empty(),
        "the header of src/lib.rs forbids these:\n{}",
        violations.join("\n")
    );
}

/// Every breach of a rule, as `file: what`.
fn violations(sources: &Sources) -> Vec<String> {
    let layers = Layers::from_header(&sources["lib.rs"]);
    let mut violations = BTreeSet::new();
    let mut modules = BTreeSet::new();
    let mut scans = BTreeMap::new();
    for (file, text) in sources {
        if let Some(module) = module_of(file) {
            scans.insert(file, scan::file(module, text));
        } else if file.to_lowercase().ends_with(".sql") && !file.starts_with("db/") {
            violations.insert(format!("{file}: is SQL outside db"));
        }
    }
    let test_modules: Vec<_> = scans.values().flat_map(|scan| &scan.test_modules).collect();
    for (file, scan) in &scans {
        modules.extend(
            scan.modules
                .iter()
                .filter_map(|module| module.first())
                .map(String::as_str),
        );
        for mention in &scan.mentions {
            let is_test = mention.is_test
                || test_modules
                    .iter()
                    .any(|test| mention.module.starts_with(test));
            violations
                .extend(breach(&layers, mention, is_test).map(|what| format!("{file}: {what}")));
        }
    }
    let placed: BTreeSet<_> = layers.0.keys().map(String::as_str).collect();
    for module in modules.difference(&placed) {
        violations.insert(format!("lib.rs: {module} has no place in the order"));
    }
    for module in placed.difference(&modules) {
        violations.insert(format!(
            "lib.rs: {module} is in the order, but is no module"
        ));
    }
    violations.into_iter().collect()
}

/// `None` for a file that is not Rust.
fn module_of(file: &str) -> Option<ModulePath> {
    let path = file.strip_suffix(".rs")?;
    if path == "lib" || path == "main" {
        return Some(ModulePath::new());
    }
    Some(
        path.strip_suffix("/mod")
            .unwrap_or(path)
            .split('/')
            .map(str::to_owned)
            .collect(),
    )
}

fn breach(layers: &Layers, mention: &Mention, is_test: bool) -> Option<String> {
    let from = mention.module.first().map(String::as_str);
    match &mention.what {
        Mentioned::Module(to) => layers.breach(from?, &to[0]),
        Mentioned::CrateRoot => {
            from.map(|_| "imports the crate's root, which hides what it uses".to_owned())
        }
        Mentioned::Library(name) => {
            let (_, wrapper) = WRAPPED_LIBRARIES
                .iter()
                .find(|(library, _)| library == name)?;
            (from != Some(wrapper)).then(|| format!("names {name} outside {wrapper}"))
        }
        // A test may quote what a user writes, such as a table's `query`.
        Mentioned::Text(_) if is_test || from == Some("db") => None,
        Mentioned::Text(text) => sql::find(text).map(|sql| format!("has SQL outside db: {sql}")),
    }
}

/// The layer of each top-level module, counted from the top.
struct Layers(BTreeMap<String, usize>);

impl Layers {
    /// Reads lines such as ``//! - `source`, `target`: what they do``.
    fn from_header(lib: &str) -> Self {
        let lines = lib
            .lines()
            .filter_map(|line| line.strip_prefix("//! - ")?.split_once(':'));
        let mut layers = BTreeMap::new();
        for (layer, (modules, _purpose)) in lines.enumerate() {
            for module in modules.split(", ") {
                let earlier = layers.insert(module.trim_matches('`').to_owned(), layer);
                assert_eq!(earlier, None, "{module} has two places in the order");
            }
        }
        Self(layers)
    }

    fn breach(&self, from: &str, to: &str) -> Option<String> {
        if to == "db" && from != "cli" && from != "db" {
            return Some("imports db, which only cli may".to_owned());
        }
        let own_layer = self.0.get(from)?;
        match self.0.get(to) {
            Some(layer) => {
                (layer < own_layer).then(|| format!("imports {to}, which is above {from}"))
            }
            None => Some(format!("imports {to}, which has no place in the order")),
        }
    }
}
