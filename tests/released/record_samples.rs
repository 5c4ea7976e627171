//! Records the small connectors. Each is left with work to do, which `tests/it/released/samples.rs` expects.

use crate::fixture::samples::{
    FLAT, JSON, MARIADB, Product, Sample, Stage, TWO_WAY, TWO_WAY_MARIADB,
};
use crate::fixture::{Folder, registry, state_dir, topics};
use crate::rig::Servers;

const TRACKED: &str = r#"table = [{ name = "orders", method = "tracker", sweep = "never" }, { name = "line" }]
"#;
const STREAM: &str = r#"stream = [{ topic = "{name}.sales", tables = ["orders", "line"] }]
"#;
const PAIR: &str = r#"peer.conflict = "source"
table = [{ name = "orders" }, { name = "line", additive = ["amount"] }]
"#;

/// Each database's own types, with ordinary values.
fn typed_columns(product: Product) -> [&'static str; 2] {
    match product {
        Product::Postgres => [
            "at timestamptz, body jsonb, bytes bytea, tags text[], code char(4), span interval",
            r#"'2024-01-02 03:04:05.678901Z', '{"a": [1]}', '\x00ff', '{a,NULL}', 'ab', '1 mon -2 days'"#,
        ],
        Product::MariaDb => [
            "at timestamp(6) NULL, seen datetime, bytes varbinary(4), size enum('s','l'), code char(4) CHARACTER SET latin1, \
             span time, big bigint unsigned, made year, bits bit(9)",
            "'2024-01-02 03:04:05.678901', '2024-01-02 03:04:05', x'00ff', 'l', 'é€', '-25:00:01', 18446744073709551615, 2024, 257",
        ],
    }
}

pub fn record(release: &Folder) {
    for (sample, settings) in [
        (JSON, format!("format = \"json\"\n{STREAM}{TRACKED}")),
        (FLAT, format!("shape = \"flat\"\n{TRACKED}")),
        (MARIADB, TRACKED.to_owned()),
        (TWO_WAY, PAIR.to_owned()),
        (TWO_WAY_MARIADB, PAIR.to_owned()),
    ] {
        let stage = Stage::new(sample, Servers::from_env());
        stage.rig.configure(&settings);
        fill(&stage, sample);
        if sample.is_two_way {
            interrupt_an_exchange(&stage);
        } else {
            leave_each_a_cycle_behind(&stage);
        }

        let folder = release.of_sample(sample);
        let topics = topics::take(&stage.rig);
        let [source, second] = stage.dumps();
        folder.write("strandline.toml", &settings);
        folder.write("source.sql", &source);
        folder.write("second.sql", &second);
        folder.write_json("topics.json", &topics);
        folder.write_json("schemas.json", &registry::take(&stage.rig, &topics));
        folder.write_json("state.json", &state_dir::take(&stage.rig.state_dir()));
    }
}

fn fill(stage: &Stage, sample: Sample) {
    let [columns, values] = typed_columns(sample.product);
    let tables = format!(
        "CREATE TABLE orders (id int PRIMARY KEY, note varchar(20), price decimal(8,2), placed date, share double precision, {columns});
         CREATE TABLE line (id int PRIMARY KEY, order_id int NOT NULL, amount int, FOREIGN KEY (order_id) REFERENCES orders (id))"
    );
    if sample.is_two_way {
        stage.second.execute(&tables);
    }
    stage.source().execute(&format!(
        "{tables};
         INSERT INTO orders VALUES (1, 'typed', -1.5, '2024-02-29', 0.1, {values});
         INSERT INTO orders (id, note) VALUES (2, 'second'), (3, 'third'), (4, 'fourth');
         INSERT INTO line VALUES (1, 1, 100), (2, 2, 200)"
    ));
}

fn leave_each_a_cycle_behind(stage: &Stage) {
    let Stage { rig, second, .. } = stage;
    rig.command(&["tracker", "install"]).succeeds();
    rig.run_once();
    rig.apply(second, &[]);
    stage.source().execute(
        "UPDATE orders SET note = 'published' WHERE id = 2; DELETE FROM orders WHERE id = 4",
    );
    rig.run_once();
    stage
        .source()
        .execute("UPDATE orders SET note = 'pending' WHERE id = 3");
}

/// The peer has taken the source's addition, and holds its journal. Kafka knows nothing of it.
fn interrupt_an_exchange(stage: &Stage) {
    let Stage { rig, second, .. } = stage;
    rig.run_once();
    stage
        .source()
        .execute("UPDATE orders SET note = 'published' WHERE id = 2");
    second.execute("UPDATE orders SET note = 'lost' WHERE id = 2");
    rig.run_once();
    rig.run_once();
    stage
        .source()
        .execute("UPDATE line SET amount = amount + 5 WHERE id = 1");
    rig.crash_at("after-delivery");
    let journal = if second.is_postgres() {
        "strandline.journal"
    } else {
        "strandline_journal"
    };
    assert_ne!(
        second.value(&format!("SELECT count(*) FROM {journal}")),
        "0"
    );
    second.execute("UPDATE orders SET note = 'pending' WHERE id = 3");
}
