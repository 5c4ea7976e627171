//! Records what the binary in `STRANDLINE_TEST_BINARY` stores and prints. `README.md` describes the files.

mod fixture;
mod record_samples;
#[path = "../rig/mod.rs"]
mod rig;
#[allow(dead_code)]
#[path = "../it/monitoring"]
mod monitoring {
    pub mod monitored;
}

use fixture::database::dump_postgres;
use fixture::{CONNECTOR, Folder, outputs, registry, state_dir, topics};
use rig::{Named, Rig, Servers};

const SETTINGS: &str = r#"mask_key = "not a secret"
on_bad_row = "dead-letter"
stream = [{ topic = "released_shop.sales", tables = ["orders", "order_line"], partitions = 2 }]
table = [
    { name = "orders", method = "tracker", sweep = "never", hash = ["email"] },
    { name = "order_line" },
    { name = "reading", method = "tracker", sweep = "never" },
    { name = "stock", method = "timestamp", modified = "changed" },
    { name = "invoice", method = "flag", flag = { column = "synced", pending = "false", done = "true" }, sweep = "0s", max_deletes = 0 },
    { name = "visit", key = "all" },
    { name = "shelf" },
    { name = "outbox", method = "outbox", order_by = "seq" },
]
"#;

const APPLIED: &str = "
    UPDATE orders SET note = 'applied' WHERE id = 1;
    DELETE FROM order_line WHERE id = 4; DELETE FROM orders WHERE id = 4";

/// The trigger keeps the outbox's row, as if the connector had died before it could delete it.
const PUBLISHED: &str = "
    UPDATE orders SET note = 'published' WHERE id = 2;
    INSERT INTO outbox VALUES ('published', 1, '{name}', 'a', '{}');
    CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER keep BEFORE DELETE ON outbox FOR EACH ROW EXECUTE FUNCTION keep()";

const PENDING: &str = "
    DROP FUNCTION keep CASCADE;
    UPDATE orders SET note = 'pending' WHERE id = 3;
    DELETE FROM invoice WHERE id = 3;
    INSERT INTO outbox VALUES ('pending', 2, '{name}', 'a', '{}')";

fn main() {
    assert!(
        std::env::var_os("STRANDLINE_TEST_BINARY").is_some(),
        "run `make record BINARY=path/to/strandline`"
    );
    let (source, target) = (Named::new(Servers::from_env(), CONNECTOR), Rig::new(""));
    let version = std::env::var("RELEASE")
        .unwrap_or_else(|_| source.command(&["--version"]).succeeds().stdout);
    let version = version.split_whitespace().last().unwrap();
    let folder = Folder::of(version);
    assert!(
        !folder.exists(),
        "{version} has been recorded; remove its folder to record it again"
    );

    work(&source, &target);
    let (topics, mut outputs) = (topics::take(&source), outputs::of_commands());
    outputs.0.extend(outputs::of_listener().0);
    folder.write("strandline.toml", SETTINGS);
    folder.write("source.sql", &dump_postgres(&source, &[]));
    folder.write("target.sql", &dump_postgres(&target, &["--no-privileges"]));
    folder.write_json("topics.json", &topics);
    folder.write_json("schemas.json", &registry::take(&source, &topics));
    folder.write_json("state.json", &state_dir::take(&source.state_dir()));
    folder.write_json("outputs.json", &outputs);
    record_samples::record(&folder);
    println!("recorded tests/released/{version}");
}

/// Leaves the targets a cycle behind the topics, and the topics behind the source, with two requests waiting.
fn work(source: &Rig, target: &Rig) {
    source.execute(include_str!("shop.sql"));
    source.configure(SETTINGS);
    source
        .command(&["tracker", "install", "--url", &source.owner_url()])
        .succeeds();
    source.run_once();
    source.execute(APPLIED);
    source.run_once();
    let apply = [
        "apply",
        "--once",
        "--target",
        &target.owner_url(),
        "--history",
    ];
    source.command(&apply[..4]).succeeds();
    source.command(&apply).succeeds();
    source.execute(PUBLISHED);
    source.run_once();
    source.execute(PENDING);
    source.command(&["resync", "shelf"]).succeeds();
    source.command(&["allow-deletes", "invoice"]).succeeds();
}
