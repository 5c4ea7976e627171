//! `apply` from one rig's topics into another's database.

use super::{Launch, Outcome, Rig};

impl Rig {
    pub fn launch_apply(&self, target: &Rig, options: &[&str]) -> Launch {
        self.launch(&[&["apply", "--target", &target.owner_url()], options].concat())
    }

    /// `apply --once`, whatever its outcome.
    #[track_caller]
    pub fn try_apply(&self, target: &Rig, options: &[&str]) -> Outcome {
        self.launch_apply(target, &[&["--once", "--json"], options].concat())
            .spawn()
            .finish()
    }

    /// `apply --once`, which must succeed. Gives the cycles and the events that it applied.
    #[track_caller]
    pub fn apply(&self, target: &Rig, options: &[&str]) -> [i64; 2] {
        let report = &self.try_apply(target, options).succeeds().json_lines()[0];
        ["cycles", "events"].map(|count| report[count].as_i64().unwrap())
    }

    /// Changes the source, and publishes that as one cycle.
    #[track_caller]
    pub fn cycle(&self, sql: &str) {
        self.execute(sql);
        self.run_once();
    }

    pub fn dump(&self, table: &str) -> Vec<String> {
        if self.is_sqlserver() {
            return self.sqlserver_dump(table);
        }
        if self.is_mysql() {
            return self.mysql_dump(table);
        }
        self.column(&format!(
            "SELECT t::text FROM {table} t ORDER BY t::text COLLATE \"C\""
        ))
    }

    #[track_caller]
    pub fn assert_equals(&self, source: &Rig, tables: &[&str]) {
        assert!(
            tables.iter().any(|table| !source.dump(table).is_empty()),
            "there is nothing to compare"
        );
        for table in tables {
            assert_eq!(self.dump(table), source.dump(table), "{table}");
        }
    }
}
