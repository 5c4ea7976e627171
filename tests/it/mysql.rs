//! MariaDB, or MySQL under `make test MYSQL=mysql`: the shared promises, and what is particular to them.

mod commands;
mod methods;
mod migrations;
mod random_tables;
mod target;
mod types;

use crate::fixtures::passes_with;
use crate::rig::{Rig, SOURCE_VARIABLE};

#[track_caller]
fn passes(modules: &[&str]) {
    // MySQL wants the columns of a foreign key to have the very types of those that they refer to.
    passes_with(SOURCE_VARIABLE, "mysql", modules, &["apply::", "references_may_be_composite_of_other_types"]);
}

#[test]
fn nothing_is_missed_and_all_is_in_order() {
    passes(&["nothing_missed::", "order::"]);
}

#[test]
fn nothing_comes_twice_and_a_lost_state_is_rebuilt() {
    passes(&["nothing_twice::", "recovery::"]);
}

impl Rig {
    /// Every row by its bytes. The server's text for a float has too few digits.
    pub fn mysql_dump(&self, table: &str) -> Vec<String> {
        let exactly = |column: &Vec<Option<String>>| {
            let [name, declared] = [0, 1].map(|at| column[at].as_deref().unwrap());
            let name = format!("`{}`", name.replace('`', "``"));
            match declared.split('(').next().unwrap() {
                "float" => format!("CAST({name} AS DOUBLE)"),
                "bit" | "binary" | "varbinary" | "blob" | "longblob" | "geometry" | "point" => format!("HEX({name})"),
                _ => name,
            }
        };
        let columns: Vec<_> = self.rows(&format!("SHOW COLUMNS FROM `{table}`")).iter().map(exactly).collect();
        let rows = self.rows(&format!("SELECT {} FROM `{table}`", columns.join(", ")));
        let line =
            |row: Vec<Option<String>>| Vec::from_iter(row.into_iter().map(|it| it.unwrap_or("∅".into()))).join("|");
        let mut lines: Vec<_> = rows.into_iter().map(line).collect();
        lines.sort();
        lines
    }
}
