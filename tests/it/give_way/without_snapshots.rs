//! Tables of an engine such as MyISAM, whose every reader keeps the writers out.

use std::fs;

use crate::rig::Rig;

/// More than one short statement, and more than the sockets hold.
const ROWS: i64 = 1 << 14;

#[test]
fn init_and_check_say_what_is_missing_and_one_line_publishes_them_without_keeping_writers_out() {
    let rig = Rig::mysql(
        "CREATE TABLE account (id int PRIMARY KEY);
         CREATE TABLE product (id int PRIMARY KEY, note text) ENGINE = MyISAM;
         CREATE TABLE visit (page varchar(9)) ENGINE = MyISAM;
         INSERT INTO account VALUES (1);
         INSERT INTO visit VALUES ('a'), ('a');
         INSERT INTO product VALUES (0, repeat('x', 2000))",
    );
    for step in 0..ROWS.ilog2() {
        rig.execute(&format!(
            "INSERT INTO product SELECT id + {}, note FROM product",
            1 << step
        ));
    }
    let init = rig.command(&[
        "init",
        "--url",
        &rig.reader_url(),
        "--name",
        "{name}",
        "--brokers",
        &rig.servers.kafka,
    ]);
    let file = init
        .succeeds()
        .says(&[
            "NOT published",
            "product (MyISAM)",
            "visit (MyISAM)",
            "unsafe_reads",
        ])
        .stdout;
    let use_file = |text: &str| fs::write(rig.config_path(), text).unwrap();
    let launch = |arguments: &[&str]| rig.launch(arguments).env("MYSQL_PWD", &rig.name);
    use_file(&file);
    let report = launch(&["check"])
        .spawn()
        .finish()
        .fails(2, &["2 problems"])
        .stdout;
    assert!(
        report.contains("product: its engine is MyISAM") && report.contains("unsafe_reads = true"),
        "{report}"
    );

    assert_eq!(
        file.matches("\n# unsafe_reads = true\n").count(),
        1,
        "{file}"
    );
    use_file(&file.replace("\n# unsafe_reads = true\n", "\nunsafe_reads = true\n"));
    launch(&["check"]).spawn().finish().succeeds();
    let run_once = || launch(&["run", "--once", "--json"]);
    assert_eq!(run_once().spawn().finish().audit().events(), ROWS + 3);

    // No commit of InnoDB's tells of these writes.
    rig.execute("DELETE FROM product WHERE id IN (4095, 4096); DELETE FROM visit LIMIT 1");
    let mut process = run_once().pause_at("after-table").spawn();
    process.wait_at("after-table");
    process.advance("after-table", "mid-read");
    rig.execute(&format!(
        "SET lock_wait_timeout = 20; UPDATE product SET note = 'new' WHERE id = {}",
        ROWS - 1
    ));
    let audit = process.finish_from("mid-read").audit();
    assert!(audit.log.contains("gave way"), "{}", audit.log);
    assert_eq!(
        [audit.changes("product"), audit.changes("visit")],
        [[0, 1, 2], [0, 0, 1]]
    );
}

#[test]
fn no_method_that_writes_is_allowed_on_one() {
    let rig = Rig::mysql("CREATE TABLE product (id int PRIMARY KEY) ENGINE = MyISAM");
    rig.configure("table = [{ name = 'product', method = 'tracker', unsafe_reads = true }]");
    rig.run_fails(2, &["MyISAM", "snapshot or timestamp"]);
}
