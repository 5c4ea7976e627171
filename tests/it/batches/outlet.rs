//! A place that `apply` writes batches to, read as the docs describe it and without the library.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use apache_avro::types::Value as Avro;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::rig::{Database, Launch, Rig};

pub const MASK: &str = "header__change_mask";

/// Each column with its value as text, in their order. A mask is in hexadecimal.
pub type ChangeRow = Vec<(String, Option<String>)>;

#[derive(Debug, Default)]
pub struct Batch {
    pub number: i64,
    pub kind: String,
    pub after_seq: String,
    pub last_seq: String,
    /// By the source's table: its inserts, updates and deletes, and its rows.
    pub tables: BTreeMap<String, ([i64; 3], Vec<ChangeRow>)>,
}

pub enum Outlet {
    Tables(Box<Rig>),
    Files {
        directory: PathBuf,
        format: &'static str,
    },
}

impl Outlet {
    pub fn tables(target: Rig) -> Self {
        Self::Tables(target.into())
    }

    pub fn files(source: &Rig, format: &'static str) -> Self {
        let directory = source.path(&format!("our batches/{format}"));
        Self::Files { directory, format }
    }

    pub fn launch(&self, source: &Rig, options: &[&str]) -> Launch {
        match self {
            Self::Tables(target) => {
                source.launch_apply(target, &[&["--changes"], options].concat())
            }
            Self::Files { directory, format } => {
                let url = format!("file://{}", directory.display()).replace(' ', "%20");
                let own = ["apply", "--target", &url, "--file-format", format];
                source.launch(&[&own, options].concat())
            }
        }
    }

    #[track_caller]
    pub fn apply(&self, source: &Rig, options: &[&str]) {
        let options = [&["--once"], options].concat();
        self.launch(source, &options).spawn().finish().succeeds();
    }

    /// The batches after this sequence number.
    pub fn batches(&self, after_seq: &str) -> Vec<Batch> {
        match self {
            Self::Tables(target) => batches_in_tables(target, after_seq),
            Self::Files { directory, .. } => {
                let all = folders(directory)
                    .into_iter()
                    .map(|it| batch_in_folder(&it));
                all.filter(|it| *it.last_seq > *after_seq).collect()
            }
        }
    }
}

pub fn folders(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    let mut folders = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    folders.retain(|folder| !folder.ends_with(".strandline"));
    folders.sort();
    folders
}

pub fn manifest(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("manifest.json")).unwrap()).unwrap()
}

fn batches_in_tables(target: &Rig, after_seq: &str) -> Vec<Batch> {
    let (log, hex) = match target.database {
        Database::Postgres => ("strandline.batches", format!("encode({MASK}, 'hex')")),
        Database::MySql => ("strandline_batches", format!("HEX({MASK})")),
        Database::SqlServer => ("dbo.strandline_batches", MASK.to_owned()),
    };
    let mut batches = BTreeMap::<i64, Batch>::new();
    for part in target.rows(&format!(
        "SELECT batch, kind, after_seq, last_seq, source_table, change_table, inserts, updates, deletes
         FROM {log} WHERE last_seq > '{after_seq}'"
    )) {
        let part = Vec::from_iter(part.into_iter().map(Option::unwrap));
        let [number, kind, after_seq, last_seq, source, table, counts @ ..] = &part[..] else {
            unreachable!()
        };
        let (schema, name) = table.split_once('.').unwrap();
        let columns = target.column(&format!(
            "SELECT column_name FROM information_schema.columns
             WHERE table_schema = '{schema}' AND table_name = '{name}' ORDER BY ordinal_position"
        ));
        let rows = target.rows(&format!(
            "SELECT {} FROM {table}
             WHERE header__change_seq > '{after_seq}' AND header__change_seq <= '{last_seq}'
             ORDER BY header__change_seq, header__change_oper",
            columns.join(", ").replace(MASK, &hex)
        ));
        let named = |row: Vec<_>| columns.iter().cloned().zip(row).collect();
        let counts = [0, 1, 2].map(|place| counts[place].parse().unwrap());
        let number = number.parse().unwrap();
        let batch = batches.entry(number).or_insert_with(|| Batch {
            number,
            kind: kind.clone(),
            after_seq: after_seq.clone(),
            last_seq: last_seq.clone(),
            ..Batch::default()
        });
        let rows = rows.into_iter().map(named).collect();
        batch.tables.insert(source.clone(), (counts, rows));
    }
    batches.into_values().collect()
}

fn batch_in_folder(folder: &Path) -> Batch {
    let manifest = manifest(folder);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut tables = BTreeMap::new();
    let mut unlisted = fs::read_dir(folder).unwrap().count() - 1;
    for table in manifest["tables"].as_array().unwrap() {
        let mut rows = Vec::new();
        for file in table["files"].as_array().unwrap() {
            let path = folder.join(text(&file["name"]));
            let read = rows_of_file(&path);
            assert_eq!(file["rows"], read.len());
            assert_eq!(file["bytes"], fs::metadata(&path).unwrap().len());
            rows.extend(read);
            unlisted -= 1;
        }
        let counts = ["inserts", "updates", "deletes"].map(|it| table[it].as_i64().unwrap());
        tables.insert(text(&table["source_table"]), (counts, rows));
    }
    assert_eq!(unlisted, 0, "files in {}", folder.display());
    Batch {
        number: manifest["batch"].as_i64().unwrap(),
        kind: text(&manifest["kind"]),
        after_seq: text(&manifest["after_seq"]),
        last_seq: text(&manifest["last_seq"]),
        tables,
    }
}

fn rows_of_file(path: &Path) -> Vec<ChangeRow> {
    if path.extension().unwrap() == "jsonl" {
        let lines = fs::read_to_string(path).unwrap();
        return lines.lines().map(json_row).collect();
    }
    let records = apache_avro::Reader::new(File::open(path).unwrap()).unwrap();
    let row = |record| match record {
        Ok(Avro::Record(fields)) => fields.into_iter().map(|(name, it)| (name, avro_text(it))),
        other => panic!("{other:?} is no row"),
    };
    records.map(row).map(Iterator::collect).collect()
}

fn json_row(line: &str) -> ChangeRow {
    let members: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
    let cell = |(name, value): (String, Value)| {
        let text = match value {
            Value::Null => None,
            Value::String(mask) if name == MASK => {
                Some(hex::encode(BASE64_STANDARD.decode(mask).unwrap()))
            }
            Value::String(text) => Some(text),
            other => Some(other.to_string()),
        };
        (name, text)
    };
    members.into_iter().map(cell).collect()
}

fn avro_text(value: Avro) -> Option<String> {
    match value {
        Avro::Null => None,
        Avro::Union(_, inner) => avro_text(*inner),
        Avro::String(text) => Some(text),
        Avro::Bytes(bytes) => Some(hex::encode(bytes)),
        Avro::Int(number) => Some(number.to_string()),
        Avro::Long(number) => Some(number.to_string()),
        other => Some(format!("{other:?}")),
    }
}
