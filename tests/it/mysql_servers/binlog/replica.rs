//! `log` and `timestamp` on a real replica.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use super::{GRANT, Running};
use crate::rig::mysql::{self, Client, OwnServer, is_mariadb};
use crate::rig::{Rig, wait_until};

/// A replica of the rig's server, which logs what it applies.
struct Replica {
    process: Child,
    port: u16,
    _directory: TempDir,
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

impl Replica {
    fn start() -> Self {
        let primary = mysql::url("");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers.sh");
        let program = succeed(Command::new(script).arg(primary.scheme()));
        let directory = tempfile::tempdir().unwrap();
        let user = succeed(Command::new("id").arg("-un"));
        let command = |program: &str| {
            let mut command = Command::new(program);
            let path = directory.path().display();
            command.arg("--no-defaults").args([
                format!("--datadir={path}/data"),
                format!("--tmpdir={path}"),
                format!("--user={user}"),
            ]);
            command
        };
        let mut server = command(&program);
        if is_mariadb() {
            let options = ["--auth-root-authentication-method=normal", "--skip-test-db"];
            succeed(command("mariadb-install-db").args(options).arg("--force"));
        } else {
            succeed(command(&program).arg("--initialize-insecure"));
            server.args([
                "--mysqlx=OFF",
                "--gtid-mode=ON",
                "--enforce-gtid-consistency",
            ]);
        }
        let free = TcpListener::bind("127.0.0.1:0").and_then(|it| it.local_addr());
        let port = free.unwrap().port();
        server
            .args([
                "--socket=socket",
                "--bind-address=127.0.0.1",
                "--server-id=2",
            ])
            .args([
                "--log-bin=bin",
                "--log-slave-updates",
                "--binlog-format=ROW",
                "--binlog-ignore-db=unlogged",
            ])
            .args(["--character-set-server=utf8mb4", &format!("--port={port}")]);
        let replica = Self {
            process: server.stderr(Stdio::null()).spawn().unwrap(),
            port,
            _directory: directory,
        };
        wait_until("the replica answers", || replica.connect().is_some());
        let port = primary.port().unwrap();
        replica.change(&format!(
            "@_HOST = '127.0.0.1', @_PORT = {port}, @_USER = 'root'"
        ));
        replica
    }

    fn connect(&self) -> Option<Client> {
        let mut url = mysql::url("mysql");
        url.set_port(Some(self.port)).unwrap();
        Client::connect_to(&url)
    }

    fn execute(&self, sql: &str) -> Vec<Vec<Option<String>>> {
        let rows = self.connect().unwrap().rows(sql);
        rows.unwrap_or_else(|failure| panic!("{} in {sql}", failure.message))
    }

    /// In `settings`, `@` stands for the server's word for a primary.
    fn change(&self, settings: &str) {
        let (change, word) = match is_mariadb() {
            true => ("CHANGE MASTER TO", "MASTER"),
            false => ("CHANGE REPLICATION SOURCE TO", "SOURCE"),
        };
        let settings = settings.replace('@', word);
        self.execute(&format!("STOP REPLICA; {change} {settings}; START REPLICA"));
    }

    fn catch_up(&self, rig: &Rig) {
        let wait = if is_mariadb() {
            format!(
                "MASTER_GTID_WAIT('{}', 50)",
                rig.value("SELECT @@gtid_binlog_pos")
            )
        } else {
            format!(
                "WAIT_FOR_EXECUTED_GTID_SET('{}', 50)",
                rig.value("SELECT @@gtid_executed")
            )
        };
        assert_eq!(
            self.execute(&format!("SELECT {wait}")),
            [[Some("0".into())]]
        );
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn a_replica_is_read_by_its_log_and_by_stamps_and_is_swept_in_doubt() {
    let _primary = OwnServer::start();
    let replica = Replica::start();
    let stamped = "(id int PRIMARY KEY, at timestamp NOT NULL DEFAULT now(), KEY (at))";
    let rig = Rig::mysql(&format!(
        "CREATE TABLE logged (id int PRIMARY KEY); CREATE TABLE stamped {stamped};
         CREATE TABLE unswept {stamped}; {GRANT}"
    ))
    .with_tables(
        "{ name = 'logged', method = 'log', sweep = 'never' },
         { name = 'stamped', method = 'timestamp', modified = 'at', sweep = '1h' },
         { name = 'unswept', method = 'timestamp', modified = 'at', sweep = 'never' }",
    );
    if is_mariadb() {
        rig.execute("GRANT REPLICA MONITOR ON *.* TO {name}");
    }
    let url = rig.reader_url_at(&format!("127.0.0.1:{}", replica.port));
    rig.configure(&format!("source.url = '{url}'"));
    replica.catch_up(&rig);
    let write = |sql: &str| {
        rig.execute(sql);
        replica.catch_up(&rig);
    };
    let reads = || {
        let tables = rig.report(&["check"], 0)["tables"].clone();
        [0, 1, 2].map(|it| tables[it]["cost"]["reads"].as_str().unwrap().to_owned())
    };
    assert_eq!(reads(), ["changed_rows", "changed_rows", "all_rows"]);

    let mut running = Running::start(&rig);
    running.between_cycles(|| {
        write(
            "INSERT INTO logged VALUES (1); INSERT INTO stamped VALUES (1, now() - INTERVAL 40 SECOND);
             INSERT INTO unswept VALUES (1, now() - INTERVAL 1 HOUR)",
        )
    });
    running.has_found(&[
        "logged 1/0/0 keys",
        "stamped 1/0/0 keys",
        "unswept 1/0/0 sweep",
    ]);

    // An old stamp stands for the time that the replica was stopped.
    replica.execute("STOP REPLICA");
    rig.execute("INSERT INTO stamped VALUES (2, now() - INTERVAL 2 HOUR)");
    running.has_found(&[]);
    running.between_cycles(|| {
        replica.execute("START REPLICA");
        replica.catch_up(&rig);
    });
    running.has_found(&["stamped 1/0/0 sweep"]);

    // This stamp stands for a write that a delay of an hour has held back.
    replica.change("@_DELAY = 3600");
    running.settle();
    running.between_cycles(|| {
        let insert = "INSERT INTO {name}db.stamped VALUES (3, now() - INTERVAL 1 HOUR)";
        rig.execute(&format!(
            "SET sql_log_bin = 0; {insert}; SET sql_log_bin = 1"
        ));
        replica.execute(&rig.expand(insert));
    });
    running.has_found(&["stamped 1/0/0 keys"]);
    running.process.stop();
    rig.verify();

    replica.execute(&rig.expand(
        "CREATE DATABASE unlogged; CREATE TABLE unlogged.header (id int PRIMARY KEY);
         GRANT SELECT ON unlogged.* TO {name}; SET foreign_key_checks = 0;
         ALTER TABLE {name}db.logged ADD FOREIGN KEY (id) REFERENCES unlogged.header (id) ON DELETE CASCADE",
    ));
    let warnings = rig.report(&["check"], 0)["warnings"].to_string();
    assert!(
        warnings.contains("leaves out the database unlogged"),
        "{warnings}"
    );

    let monitor = if is_mariadb() {
        "REPLICA MONITOR"
    } else {
        "REPLICATION CLIENT"
    };
    replica.execute(&rig.expand(&format!("REVOKE {monitor} ON *.* FROM {{name}}")));
    assert_eq!(reads()[1], "all_rows");
}
