//! A MariaDB or MySQL server of the test's own, of the same kind as the shared one.

use std::fs;
use std::process::Command;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder};
use tempfile::TempDir;

use crate::rig::{Rig, mysql};
use crate::servers::{Daemon, free_port, locate, run};
use crate::support::wait_long;

pub struct Server {
    daemon: Option<Daemon>,
    directory: TempDir,
    options: Vec<String>,
    port: u16,
}

impl Server {
    pub fn new(id: u32, options: &[&str]) -> Self {
        let options = options
            .iter()
            .map(ToString::to_string)
            .chain([format!("--server-id={id}")])
            .collect();
        let mut server = Self {
            daemon: None,
            directory: tempfile::tempdir().unwrap(),
            options,
            port: 0,
        };
        if mysql::is_mariadb() {
            let options = [
                "--auth-root-authentication-method=normal",
                "--skip-test-db",
                "--force",
            ];
            run(server.command("mariadb-install-db").args(options));
        } else {
            run(server
                .command(&locate("mysql"))
                .arg("--initialize-insecure"));
        }
        server.start();
        server
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let (data, temporary) = (
            self.directory.path().join("data"),
            self.directory.path().join("tmp"),
        );
        fs::create_dir_all(&temporary).unwrap();
        command
            .arg("--no-defaults")
            .arg(format!("--datadir={}", data.display()));
        command
            .arg(format!(
                "--user={}",
                run(Command::new("id").arg("-un")).trim()
            ))
            .env("TMPDIR", temporary);
        command
    }

    /// On another port each time, which for MariaDB is another name.
    pub fn start(&mut self) {
        self.port = free_port();
        let mut command = self.command(&locate(mysql::url("").scheme()));
        command
            .args([
                "--socket=socket",
                "--bind-address=127.0.0.1",
                "--loose-mysqlx=OFF",
            ])
            .args(&self.options);
        command.arg(format!("--port={}", self.port));
        self.daemon = Some(Daemon::spawn(
            command,
            &self.directory.path().join("log"),
            libc::SIGTERM,
        ));
        wait_long("the server answers", || self.try_value("DO 0").is_ok());
    }

    pub fn stop(&mut self) {
        self.daemon = None;
    }

    /// A copy of its files, which is not yet started. It must be stopped.
    pub fn copy(&self) -> Self {
        let directory = tempfile::tempdir().unwrap();
        run(Command::new("cp")
            .arg("-a")
            .arg(self.directory.path().join("data"))
            .arg(directory.path()));
        Self {
            daemon: None,
            directory,
            options: self.options.clone(),
            port: 0,
        }
    }

    fn try_value(&self, sql: &str) -> mysql_async::Result<Option<String>> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let options = OptsBuilder::default()
            .ip_or_hostname("127.0.0.1")
            .tcp_port(self.port)
            .user(Some("root"));
        runtime.block_on(async {
            let mut connection = Conn::new(options.prefer_socket(false)).await?;
            let mut result = connection.query_iter(sql).await?;
            let mut values = result.collect::<String>().await?;
            result.drop_result().await?;
            connection.disconnect().await.map(|()| values.pop())
        })
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.try_value(sql)
            .unwrap_or_else(|error| panic!("{error} in {sql}"));
    }

    /// Polls a query until it gives true. Its table may not be there yet.
    pub fn wait_for(&self, sql: &str) {
        wait_long(sql, || {
            self.try_value(sql)
                .is_ok_and(|value| value.as_deref() == Some("1"))
        });
    }

    pub fn replicate(&self, primary: &Self) {
        let port = primary.port;
        self.execute(&match mysql::is_mariadb() {
            true => format!("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root'"),
            false => {
                format!(
                    "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root'"
                )
            }
        });
        self.execute("START REPLICA");
    }

    /// Points the rig's connector at the database `shop` here.
    pub fn serve(&self, rig: &Rig) {
        rig.configure(&format!(
            "source.url = '{}://reader:reader@127.0.0.1:{}/shop'",
            mysql::url("").scheme(),
            self.port
        ));
    }
}
