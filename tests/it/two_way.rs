//! Two-way sync. Each test runs on two PostgreSQL databases, and on two of MariaDB or MySQL.

/// Makes two tests of a function that takes a [`Pair`].
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn postgres() {
                super::$test(super::Pair::new(crate::rig::Rig::postgres));
            }

            #[test]
            fn mysql() {
                super::$test(super::Pair::new(crate::rig::Rig::mysql));
            }
        }
    )*};
}

mod accidents;
mod business;
mod cascades;
mod editors;
mod keys;
mod merging;
mod safety;
mod totals;
mod triggers;
mod unlike;
mod waiting;

use serde_json::Value;

use crate::rig::Rig;

const TABLES: &str = "
    CREATE TABLE contact (
        id int PRIMARY KEY, email varchar(40) UNIQUE, phone int NOT NULL DEFAULT 0, address int NOT NULL DEFAULT 0,
        stock decimal(12, 2) NOT NULL DEFAULT 0, note int, changed timestamp(6) NULL);
    CREATE TABLE visit (
        id int PRIMARY KEY, contact int NOT NULL, changed timestamp(6) NULL,
        FOREIGN KEY (contact) REFERENCES contact (id) ON DELETE CASCADE);";
const ROWS: [&str; 2] = [
    "SELECT id, email, phone, address, stock, note FROM contact ORDER BY id",
    "SELECT id, contact FROM visit ORDER BY id",
];

/// The source's rig runs the connector. Triggers stamp every write on both sides.
struct Pair {
    source: Rig,
    peer: Rig,
}

impl Pair {
    fn new(rig: fn(&str) -> Rig) -> Self {
        let [source, peer] = [rig(TABLES), rig(TABLES)];
        [&source, &peer].into_iter().for_each(add_stamps);
        source.configure(&format!("source.url = '{}'", source.owner_url()));
        source.configure(&format!(
            "peer = {{ url = '{}', conflict = 'latest' }}",
            peer.owner_url()
        ));
        let pair = Self { source, peer };
        pair.set_tables("additive = ['stock']", "every = '0s'");
        pair
    }

    fn set_tables(&self, contact: &str, visit: &str) {
        self.source.configure(&format!(
            "table = [{{ name = 'contact', modified = 'changed', {contact} }},
                      {{ name = 'visit', modified = 'changed', {visit} }}]"
        ));
    }

    /// The sides agree on the contacts 1 to 4.
    fn loaded(self) -> Self {
        self.source
            .execute("INSERT INTO contact (id, note) VALUES (1, -1), (2, -2), (3, -3), (4, -4)");
        self.source.run_once();
        self
    }

    fn rows(&self) -> [Vec<Vec<Vec<Option<String>>>>; 2] {
        [&self.source, &self.peer].map(|side| ROWS.iter().map(|query| side.rows(query)).collect())
    }

    /// After this many cycles the sides and the topics are equal, and a further one writes and
    /// publishes nothing.
    #[track_caller]
    fn settles_in(&self, cycles: usize) {
        (0..cycles).for_each(|_| drop(self.source.run_once()));
        let [source, peer] = self.rows();
        assert_eq!(source, peer);
        let stamped =
            || [&self.source, &self.peer].map(|side| [side.dump("contact"), side.dump("visit")]);
        let before = stamped();
        assert_eq!(self.source.run_once().events(), 0);
        assert_eq!(stamped(), before);
        self.source.command(&["verify"]).succeeds();
        self.source.verify_history();
    }

    fn conflicts(&self) -> Vec<Value> {
        self.source
            .records(&self.source.topic("conflict"))
            .into_iter()
            .map(|record| record.value)
            .collect()
    }

    /// Such as `update {"id":1} note peer`: the kind, the key, the columns and the winner.
    fn conflict_summaries(&self) -> Vec<String> {
        let summary = |conflict: &Value| {
            let words = [&conflict["kind"], &conflict["key"]]
                .into_iter()
                .chain(conflict["columns"].as_array().unwrap());
            Vec::from_iter(words.chain([&conflict["winner"]]).filter_map(Value::as_str)).join(" ")
        };
        self.conflicts().iter().map(summary).collect()
    }
}

fn add_stamps(side: &Rig) {
    if side.is_postgres() {
        side.execute(
            "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql \
             AS 'BEGIN NEW.changed := clock_timestamp(); RETURN NEW; END'",
        );
    }
    let body = if side.is_postgres() {
        "EXECUTE FUNCTION stamp()"
    } else {
        "SET NEW.changed = now(6)"
    };
    for (table, write) in [
        ("contact", "INSERT"),
        ("contact", "UPDATE"),
        ("visit", "INSERT"),
        ("visit", "UPDATE"),
    ] {
        side.execute(&format!(
            "CREATE TRIGGER stamp_{table}_{write} BEFORE {write} ON {table} FOR EACH ROW {body}"
        ));
    }
}

#[test]
fn the_page_of_the_two_editors_works() {
    let [sales, finance] = [Rig::postgres(""), Rig::postgres("")];
    let urls = [
        ("SALES_URL", sales.owner_url()),
        ("FINANCE_URL", finance.owner_url()),
    ];
    let (steps, _) = include_str!("../../docs/two-way.md")
        .split_once("## How rows are merged")
        .unwrap();
    assert_eq!(
        crate::getting_started::follow(steps, &sales, "crm", &urls),
        5
    );
}
