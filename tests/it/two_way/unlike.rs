//! Sides whose tables differ, as those of two applications do.

use super::Pair;
use crate::rig::Rig;

on_both!(
    flat_records_do_not_name_the_peers_database,
    a_generated_column_gives_no_conflict,
);

impl Pair {
    /// Runs the source's statements and the peer's, and syncs the tables of these entries.
    fn with(self, [ours, theirs]: [&str; 2], entries: &str) -> Self {
        self.source.execute(ours);
        self.peer.execute(theirs);
        self.source
            .configure(&format!("peer.conflict = 'source'\ntable = [{entries}]"));
        self
    }

    /// After one cycle the queries give these rows, the topics match both sides, and all rests.
    #[track_caller]
    fn comes_to(&self, queries: [&str; 2], rows: &[&str]) {
        self.source.run_once();
        for (side, query) in [&self.source, &self.peer].into_iter().zip(queries) {
            assert_eq!(lines(side, query), rows, "{query}");
        }
        assert_eq!(self.source.run_once().events(), 0);
        self.source.command(&["verify"]).succeeds();
    }
}

fn lines(side: &Rig, query: &str) -> Vec<String> {
    let line = |row: Vec<Option<String>>| {
        let values = row.iter().map(|value| value.as_deref().unwrap_or("-"));
        Vec::from_iter(values).join(" ")
    };
    side.rows(query).into_iter().map(line).collect()
}

fn flat_records_do_not_name_the_peers_database(pair: Pair) {
    pair.source.configure("shape = 'flat'");
    let pair = pair.loaded();
    pair.peer.execute("INSERT INTO contact (id) VALUES (5)");
    let query = "SELECT id FROM contact ORDER BY id";
    pair.comes_to([query; 2], &["1", "2", "3", "4", "5"]);
}

fn a_generated_column_gives_no_conflict(pair: Pair) {
    let table = "CREATE TABLE line (
        id int PRIMARY KEY, price int, amount int,
        total int GENERATED ALWAYS AS (price * amount) STORED)";
    let pair = pair.with([table; 2], "{ name = 'line' }");
    let Pair { source, peer } = &pair;
    source.execute("INSERT INTO line (id, price, amount) VALUES (1, 2, 3)");
    source.run_once();
    source.execute("UPDATE line SET price = 5");
    peer.execute("UPDATE line SET amount = 7");
    pair.comes_to(["SELECT * FROM line"; 2], &["1 5 7 35"]);
    assert_eq!(pair.conflict_summaries(), [""; 0]);
}
