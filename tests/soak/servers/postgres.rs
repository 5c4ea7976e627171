//! A PostgreSQL cluster, its copies, and PgBouncer.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use postgres::{Client, NoTls};
use tempfile::TempDir;

use super::{Daemon, free_port, locate, run, signal};
use crate::rig::{Rig, Servers, wait_until};

static BIN: LazyLock<PathBuf> = LazyLock::new(|| locate("postgres-bin").into());
const READY: &str = "database system is ready to accept";
const NOBODY: u32 = 65534;
const SETTINGS: &str = "listen_addresses = '127.0.0.1'
    unix_socket_directories = ''
    fsync = off
    bgwriter_lru_maxpages = 0
    shared_buffers = 32MB";

/// A directory of the user that the server runs as: PostgreSQL and PgBouncer refuse root.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        if directory.path().metadata().unwrap().uid() == 0 {
            chown(&directory, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self(directory)
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn command(&self, program: &Path) -> Command {
        let owner = self.0.path().metadata().unwrap();
        let mut command = Command::new(program);
        command
            .current_dir(&self.0)
            .uid(owner.uid())
            .gid(owner.gid());
        command
    }

    fn write(&self, relative: &str, contents: &[u8]) {
        let (path, owner) = (self.path(relative), self.0.path().metadata().unwrap());
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        chown(&path, Some(owner.uid()), None).unwrap();
    }
}

pub struct Postgres {
    server: Option<Daemon>,
    home: Home,
    pub port: u16,
}

impl Postgres {
    /// A new cluster, running.
    pub fn new() -> Self {
        let mut cluster = Self::empty();
        run(cluster
            .tool("initdb")
            .args("-A trust -U postgres -E UTF8 --no-locale --no-sync".split(' ')));
        cluster.configure(SETTINGS);
        cluster.start();
        cluster
    }

    /// A base backup, not running yet.
    pub fn backup(&self) -> Self {
        let copy = Self::empty();
        run(copy.tool("pg_basebackup").args([
            "-D",
            "data",
            "-c",
            "fast",
            "--no-sync",
            "-d",
            &self.url(),
        ]));
        copy
    }

    /// A streaming standby, running.
    pub fn standby(&self, settings: &str) -> Self {
        let mut standby = self.backup();
        standby.write("standby.signal", b"");
        standby.configure(&format!("primary_conninfo = '{}'\n{settings}", self.url()));
        standby.start();
        standby
    }

    /// A new cluster with a dump of this one, running.
    pub fn dump_and_restore(&self) -> Self {
        let copy = Self::new();
        run(copy
            .tool("pg_dumpall")
            .args(["-f", "dump.sql", "--no-sync", "-d", &self.url()]));
        run(copy
            .tool("psql")
            .args(["-X", "-f", "dump.sql", "-d", &copy.url()]));
        copy
    }

    /// Stops this cluster for good, and runs `other` at its address.
    pub fn replace_by(&mut self, mut other: Self) {
        self.stop();
        other.stop();
        other.port = self.port;
        *self = other;
        self.start();
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address())
    }

    /// This cluster, with the shared Kafka and registry.
    pub fn servers(&self) -> Servers {
        Servers {
            postgres: self.url(),
            ..Servers::from_env()
        }
    }

    /// The superuser's connection to `database`.
    pub fn connect(&self, database: &str) -> Client {
        Client::connect(&format!("{}?dbname={database}", self.url()), NoTls).unwrap()
    }

    /// Adds settings, for the next start.
    pub fn configure(&self, settings: &str) {
        let earlier = fs::read_to_string(self.home.path("data/postgresql.conf")).unwrap();
        self.write(
            "postgresql.conf",
            format!("{earlier}\n{settings}\n").as_bytes(),
        );
    }

    /// Writes a file of the data directory.
    pub fn write(&self, file: &str, contents: &[u8]) {
        self.home.write(&format!("data/{file}"), contents);
    }

    pub fn start(&mut self) {
        let mut command = self.tool("postgres");
        command.args(["-p", &self.port.to_string()]);
        // On QUIT it ends its children and frees its shared memory.
        let server = Daemon::spawn(command, &self.home.path("postgres.log"), libc::SIGQUIT);
        self.server = Some(server.ready_when_it_says(READY));
    }

    /// A clean shutdown, which does not wait for clients.
    pub fn stop(&mut self) {
        if let Some(mut server) = self.server.take() {
            server.end(libc::SIGINT);
        }
    }

    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    /// SIGKILL for every process of the cluster.
    pub fn kill(&mut self) {
        let mut server = self.server.take().unwrap();
        let postmaster = server.child.id();
        // Stopped, it neither starts nor reaps children, so their ids stay theirs.
        signal(postmaster, libc::SIGSTOP);
        let states = |selection: &str| {
            run(Command::new("ps").args(["-o", "pid=,state=", selection, &postmaster.to_string()]))
        };
        wait_until("the postmaster stands still", || {
            states("--pid").contains('T')
        });
        wait_until("its children are dead", || {
            let children = states("--ppid");
            let living: Vec<_> = children
                .lines()
                .filter(|child| !child.ends_with('Z'))
                .collect();
            for child in &living {
                signal(
                    child.split_whitespace().next().unwrap().parse().unwrap(),
                    libc::SIGKILL,
                );
            }
            living.is_empty()
        });
        server.end(libc::SIGKILL);
    }

    /// Runs `work` while the WAL writer stands still, and then kills that one process. The server
    /// recovers without a restart, and has lost every asynchronous commit of `work`.
    pub fn crash_after(&self, work: impl FnOnce()) {
        let mut client = self.connect("postgres");
        client.batch_execute("CHECKPOINT").unwrap();
        let writer = client.query_one(
            "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'",
            &[],
        );
        let writer = writer.unwrap().get::<_, i32>(0) as u32;
        let starts = || self.server.as_ref().unwrap().log().matches(READY).count();
        let earlier = starts();
        signal(writer, libc::SIGSTOP);
        work();
        signal(writer, libc::SIGKILL);
        wait_until("the server has recovered", || starts() > earlier);
    }

    /// Uses up transaction ids until the next one is `next` or later.
    pub fn count_up_to(&self, next: u64) {
        let burn = format!(
            "DO $$ BEGIN WHILE pg_current_xact_id() < '{}' LOOP COMMIT; END LOOP; END $$",
            next - 1
        );
        self.connect("postgres").batch_execute(&burn).unwrap();
    }

    /// The id, with its epoch, after that of the latest transaction to end.
    pub fn next_transaction(&self) -> u64 {
        let row = self
            .connect("postgres")
            .query_one("SELECT pg_snapshot_xmax(pg_current_snapshot())::text", &[]);
        row.unwrap().get::<_, &str>(0).parse().unwrap()
    }

    /// Freezes every row, then moves the transaction counter forward, by less than 2^31.
    pub fn jump_to_transaction(&mut self, next: u32) {
        const IDS_A_SEGMENT: u32 = 1 << 20;
        self.freeze();
        self.stop();
        run(self
            .tool("pg_resetwal")
            .args(["-x", &next.to_string(), "data"]));
        self.write(
            &format!("pg_xact/{:04X}", next / IDS_A_SEGMENT),
            &vec![0; IDS_A_SEGMENT as usize / 4],
        );
        self.start();
        self.freeze();
    }

    fn freeze(&self) {
        let mut client = self.connect("postgres");
        client
            .batch_execute("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
            .unwrap();
        for row in client
            .query("SELECT datname FROM pg_database", &[])
            .unwrap()
        {
            self.connect(row.get(0))
                .batch_execute("VACUUM FREEZE")
                .unwrap();
        }
    }

    fn empty() -> Self {
        Self {
            server: None,
            home: Home::new(),
            port: free_port(),
        }
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = self.home.command(&BIN.join(name));
        command.env("PGDATA", self.home.path("data"));
        command
    }
}

/// Transaction mode and a pool of two, which take turns.
pub struct PgBouncer {
    _server: Daemon,
    _home: Home,
    pub address: String,
}

impl PgBouncer {
    pub fn before(rig: &Rig) -> Self {
        Self::with_pool_of(2, rig)
    }

    pub fn with_pool_of(size: u32, rig: &Rig) -> Self {
        let (home, (host, port), listen_port) = (Home::new(), rig.host_and_port(), free_port());
        let settings = [
            "[databases]",
            &format!("* = host={host} port={port}"),
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            &format!("listen_port = {listen_port}"),
            "unix_socket_dir =",
            "pool_mode = transaction",
            &format!("default_pool_size = {size}"),
            "server_round_robin = 1",
            "auth_type = trust",
            "auth_file = users.txt\n",
        ];
        home.write("pgbouncer.ini", settings.join("\n").as_bytes());
        home.write(
            "users.txt",
            rig.expand("\"{name}\" \"{name}\"\n").as_bytes(),
        );
        let mut command = home.command(locate("pgbouncer").as_ref());
        command.arg("pgbouncer.ini");
        let server = Daemon::spawn(command, &home.path("pgbouncer.log"), libc::SIGKILL);
        Self {
            _server: server.ready_when_it_says("process up"),
            _home: home,
            address: format!("127.0.0.1:{listen_port}"),
        }
    }
}
