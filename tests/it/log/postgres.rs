//! Publications, replica identities and slots.

use fastrand::Rng;

use super::{Feed, catch_up, grant, start, swept};
use crate::random_schemas::rows::Dump;
use crate::random_schemas::schema::Schema;
use crate::random_schemas::values::TYPES;
use crate::random_schemas::writes::{self, Writer};
use crate::rig::{Process, Rig, seeds};

const SLOTS: &str = "FROM pg_replication_slots WHERE database = current_database()";

/// The statements that `check` asks for.
fn advice(rig: &Rig) -> Vec<String> {
    let report = rig
        .command(&["check", "--json"])
        .succeeds()
        .json_lines()
        .remove(0);
    let warnings = report["warnings"].as_array().unwrap().iter();
    let ours = warnings.filter_map(|it| it.as_str()?.strip_prefix("method log"));
    ours.map(|it| it.rsplit_once("run ").unwrap().1.to_owned())
        .collect()
}

/// Returns when a cycle has been published that the log has served, or could have.
fn await_log(process: &mut Process) {
    process.wait_for_fresh_cycle();
    process.pause_at("log-serves");
    process.wait_at("log-serves");
    process.advance("log-serves", "cycle-end");
    process.resume("cycle-end");
}

#[test]
fn check_says_what_the_log_needs_and_tables_are_swept_until_they_have_it() {
    let rig = Rig::new(
        "CREATE TABLE good (id int PRIMARY KEY, size int);
         CREATE TABLE coded (id int PRIMARY KEY, code int NOT NULL UNIQUE);
         CREATE TABLE loose (id int NOT NULL UNIQUE);
         INSERT INTO coded VALUES (1, 1); INSERT INTO loose VALUES (1)",
    )
    .with(
        "source.publication = \"it's\"
         table = [{ name = 'public.*', method = 'log' }, { name = 'coded', key = ['code'] }]",
    );
    let statements = advice(&rig);
    let publish = "CREATE PUBLICATION \"it's\" FOR TABLE ONLY public.good";
    assert_eq!(
        statements,
        [&rig.expand("ALTER ROLE {name} REPLICATION"), publish]
    );

    let mut process = rig.start();
    process.wait_for_fresh_cycle();
    let mut feed = Feed::of(&rig);
    let status = || rig.command(&["status"]).succeeds().stdout;
    assert!(status().contains("public.good is read by snapshot: the role may not read the log"));

    // The slot waits for this transaction, and cycles do not.
    let open = rig.begin("INSERT INTO good VALUES (1, 0)");
    statements.iter().for_each(|sql| rig.execute(sql));
    rig.wait_for(&format!("SELECT count(*) = 1 {SLOTS}"));
    rig.execute("INSERT INTO good VALUES (2, 0)");
    assert_eq!(
        feed.expect(&mut process, &["c good 2"]),
        ["coded", "good", "loose"]
    );
    open.commit();
    feed.expect(&mut process, &["c good 1"]);
    await_log(&mut process);
    rig.execute("BEGIN; DELETE FROM good WHERE id = 1; UPDATE coded SET code = 2; DELETE FROM loose; COMMIT");
    let changes = ["d good 1", "d coded 1", "c coded 2", "d loose 1"];
    assert_eq!(feed.expect(&mut process, &changes), ["coded", "loose"]);
    let status = status();
    assert!(
        status.contains("the replica identity of public.coded") && !status.contains("good is read")
    );

    // No snapshot sees the publication without the table.
    rig.execute(
        "BEGIN; ALTER PUBLICATION \"it's\" DROP TABLE good; INSERT INTO good VALUES (3, 0);
         ALTER PUBLICATION \"it's\" ADD TABLE good; COMMIT",
    );
    feed.expect(&mut process, &["c good 3"]);
    let mut narrowings = vec!["SET (publish = 'insert')"];
    if rig.value("SELECT current_setting('server_version_num')::int >= 150000") == "t" {
        narrowings.push("SET TABLE good WHERE (id < 0)");
    }
    for narrowing in narrowings {
        rig.execute(&format!(
            "ALTER PUBLICATION \"it's\" SET (publish = 'insert, update, delete, truncate');
             ALTER PUBLICATION \"it's\" {narrowing}"
        ));
        rig.wait_for(&format!("SELECT count(*) = 0 {SLOTS}"));
        rig.execute("UPDATE good SET size = size + 1 WHERE id = 3");
        feed.expect(&mut process, &["u good 3"]);
    }
    process.stop();
    rig.verify();
}

#[test]
fn keys_of_any_type_and_size_are_found_whatever_the_role_has_set() {
    let rig = Rig::new(
        r#"CREATE EXTENSION citext;
           CREATE TYPE mood AS ENUM ('sad', 'so so');
           CREATE TABLE odd (
               body text, at timestamptz, day date, span interval, ratio float8, bytes bytea, mood mood,
               name citext, list int[], code char(4), size int,
               PRIMARY KEY (at, day, span, ratio, bytes, mood, name, list, code));
           CREATE TABLE long (name text PRIMARY KEY, size int, body text);
           ALTER TABLE long ALTER name SET STORAGE EXTERNAL;
           CREATE TABLE parted (id int PRIMARY KEY, size int) PARTITION BY RANGE (id);
           CREATE TABLE low (size int, id int PRIMARY KEY);
           ALTER TABLE parted ATTACH PARTITION low FOR VALUES FROM (0) TO (10);
           CREATE TABLE high PARTITION OF parted FOR VALUES FROM (10) TO (20);
           ALTER TABLE high REPLICA IDENTITY FULL;
           ALTER ROLE {name} SET DateStyle = 'SQL, DMY'; ALTER ROLE {name} SET extra_float_digits = -5;
           ALTER ROLE {name} SET IntervalStyle = sql_standard; ALTER ROLE {name} SET bytea_output = escape;
           ALTER ROLE {name} SET TimeZone = 'Asia/Kolkata'; ALTER ROLE {name} SET client_encoding = LATIN1;
           ALTER ROLE {name} SET default_transaction_read_only = on"#,
    )
    .with(
        "table = [{ name = 'odd', method = 'log', exclude = ['body'] }, { name = 'parted', method = 'log' },
                  { name = 'long', method = 'log', exclude = ['body'] }]",
    );
    grant(&rig, "odd, long, parted");
    let mut process = start(&rig);
    let mut events = 0;
    let mut publishes = |process: &mut Process, sql: &str, count: usize| {
        rig.execute(sql);
        catch_up(process);
        events += count;
        assert_eq!(rig.events().len(), events, "after {sql}");
    };
    for (sql, count) in [
        (
            r#"INSERT INTO odd VALUES ('', '2024-02-03 04:05:06.789+01', '2024-02-03', '-1 day +2 hours',
                   0.1::float8 + 0.2::float8, '\x005c27', 'so so', 'Äb"\ ☃''', '{1,NULL}', 'a', 0);
               INSERT INTO long SELECT string_agg(md5(n::text), ''), 0, repeat('x', 5000000) FROM generate_series(1, 80) n;
               INSERT INTO parted VALUES (1, 0), (11, 0)"#,
            4,
        ),
        (
            "UPDATE odd SET size = 1; UPDATE parted SET id = id + 1, size = 1",
            5,
        ),
        (
            "UPDATE odd SET name = upper(name); UPDATE parted SET id = 15 WHERE id = 2",
            4,
        ),
        ("DELETE FROM odd; DELETE FROM parted WHERE id = 12", 2),
    ] {
        publishes(&mut process, sql, count);
    }
    assert_eq!(swept(&rig, |it| it["events"] != 0), [""; 0]);

    // Each of these may take a sweep.
    for (sql, count) in [
        ("UPDATE long SET size = 1", 1),
        (
            "UPDATE odd SET size = 2; INSERT INTO odd SELECT repeat('x', 5000000), now(), now(), '0', 0, '', 'sad', '', '{}', '', 0",
            1,
        ),
        (
            "CREATE TABLE top (LIKE parted INCLUDING ALL); INSERT INTO top VALUES (21, 0)",
            0,
        ),
        (
            "ALTER TABLE parted ATTACH PARTITION top FOR VALUES FROM (20) TO (30)",
            1,
        ),
        ("ALTER TABLE parted DETACH PARTITION high", 1),
        (
            "ALTER PUBLICATION strandline SET (publish_via_partition_root = true)",
            0,
        ),
    ] {
        publishes(&mut process, sql, count);
    }
    await_log(&mut process);
    let mut feed = Feed::of(&rig);
    rig.execute("UPDATE parted SET id = 3");
    feed.expect_logged(&mut process, &["d parted 21", "c parted 3"]);

    // A woken cycle does not read by a plan that is out of date.
    process.stop();
    rig.configure("interval = '1h'");
    let mut process = start(&rig);
    rig.execute("BEGIN; ALTER TABLE parted ADD extra int; UPDATE parted SET extra = 7; COMMIT");
    feed.expect(&mut process, &["u parted 3"]);
    assert_eq!(rig.events().pop().unwrap().after()["extra"], 7);
}

#[test]
fn a_key_in_two_spellings_finds_its_row_once_as_under_the_tracker() {
    let rig = Rig::new(TYPES);
    for table in ["logged", "tracked"] {
        rig.execute(&format!(
            "CREATE TABLE {table} (a citext, b text COLLATE nocase, size int, PRIMARY KEY (a, b));
             INSERT INTO {table} VALUES ('a', 'e', 0)"
        ));
    }
    rig.configure("table = [{ name = 'logged', method = 'log' }, { name = 'tracked', method = 'tracker', sweep = 'never' }]");
    rig.command(&["tracker", "install", "--url", &rig.owner_url()])
        .succeeds();
    grant(&rig, "logged");
    let mut process = start(&rig);
    rig.execute("BEGIN; UPDATE logged SET b = 'E'; UPDATE tracked SET b = 'E'; COMMIT");
    process.wait_until("both are published", |_| rig.events().len() == 6);
    process.stop();
    rig.verify();
}

#[test]
fn an_idle_connector_writes_nothing_and_its_slot_follows_other_writers() {
    let rig = Rig::new("CREATE TABLE quiet (id int PRIMARY KEY); CREATE TABLE loud (id int)")
        .with("table = [{ name = 'quiet', method = 'log' }]");
    grant(&rig, "quiet");
    rig.run_once();
    let mut process = start(&rig);
    rig.execute("SET synchronous_commit = off; INSERT INTO loud SELECT generate_series(1, 1000)");
    let written = rig.value("SELECT pg_current_wal_insert_lsn()");
    rig.wait_for(&format!(
        "SELECT confirmed_flush_lsn >= '{written}' {SLOTS} AND temporary"
    ));

    // Other tests' writes may need a marker, so it is enough that some cycles in a row need none.
    let last_marker = "SELECT concat(max(query_start)) FROM pg_stat_activity
                       WHERE datname = current_database() AND query LIKE '%emit_message%' AND pid <> pg_backend_pid()";
    crate::rig::wait_until("cycles commit no marker", || {
        let before = rig.value(last_marker);
        process.wait_for_fresh_cycle();
        rig.value(last_marker) == before
    });
    process.stop();
    rig.wait_for(&format!("SELECT count(*) = 0 {SLOTS}"));
}

#[test]
fn init_chooses_the_log_for_a_large_table_once_the_role_may_read_it() {
    let rig = Rig::new(
        "CREATE TABLE large (id int PRIMARY KEY) WITH (autovacuum_enabled = off); CREATE TABLE small (id int PRIMARY KEY);
         INSERT INTO large VALUES (1); ANALYZE;
         UPDATE pg_class SET reltuples = 2000000 WHERE relname = 'large'",
    );
    let init = || {
        let outcome = rig.command(&["init", "--url", &rig.reader_url()]);
        outcome.succeeds().stdout
    };
    let denied = init();
    assert!(
        denied.contains(&rig.expand("ALTER ROLE {name} REPLICATION")),
        "{denied}"
    );
    assert!(!denied.contains("\nmethod = \"log\""), "{denied}");
    rig.execute("ALTER ROLE {name} REPLICATION");
    let granted = init();
    assert!(
        granted.contains("name = \"public.large\"\nmethod = \"log\""),
        "{granted}"
    );
    assert_eq!(granted.matches("\nmethod = ").count(), 1, "{granted}");
}

/// `STRANDLINE_LOG_SCHEMAS=0..200` runs it for longer.
#[test]
fn random_schemas_under_random_writes_and_kills_fold_to_their_source() {
    let seeds = Vec::from_iter(seeds("STRANDLINE_LOG_SCHEMAS", 4));
    for seeds in seeds.chunks(4) {
        println!("seeds {seeds:?}");
        let mut random = Rng::with_seed(seeds[0]);
        let schemas = Vec::from_iter(seeds.iter().map(|&it| Schema::random(it, &mut random)));
        let rig = Rig::new(&format!("{TYPES} {}", writes::ATTEMPT));
        schemas.iter().for_each(|schema| rig.execute(&schema.ddl()));
        let tables = Vec::from_iter(schemas.iter().flat_map(|it| &it.tables).map(|it| &it.name));
        let entries = schemas
            .iter()
            .map(|it| format!("{{ name = '{}.*', method = 'log' }}", it.name));
        rig.configure(&format!(
            "table = [{}]\nstream = [{{ topic = '{{name}}.all', tables = {tables:?} }}]",
            Vec::from_iter(entries).join(", ")
        ));
        advice(&rig).iter().for_each(|sql| rig.execute(sql));
        let mut session = rig.connect();
        let mut write = |choose: fn(&mut Writer) -> Vec<String>| {
            let dumps = Dump::read(&mut session, &Vec::from_iter(&schemas));
            for (schema, dump) in schemas.iter().zip(&dumps) {
                let chosen = choose(&mut Writer::new(schema, dump, &mut random));
                session.execute(&writes::attempt(schema, &chosen));
            }
        };

        let process = start(&rig);
        (0..3).for_each(|_| write(|writer| writer.fill()));
        process.kill_at(["before-commit", "after-commit"][seeds[0] as usize / 4 % 2]);
        (0..2).for_each(|_| write(|writer| writer.fill()));
        process.finish().crashed();
        let mut process = start(&rig);
        let earlier = rig.records("{name}.audit").len();
        (0..6).for_each(|_| write(|writer| writer.change()));
        catch_up(&mut process);
        process.stop();

        let audits = rig.records("{name}.audit");
        let mut read = audits[earlier..]
            .iter()
            .flat_map(|it| it.value["tables"].as_array().unwrap());
        assert!(read.any(|it| it["swept"] == false && it["deletes"] != 0));
        rig.command(&["verify"]).succeeds();
        rig.verify_history();
    }
}
