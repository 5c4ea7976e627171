//! A Kafka cluster of one broker, or of a few.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use tempfile::TempDir;

use super::{Daemon, Proxy, free_port, locate, run};
use crate::rig::Servers;

static CLASS_PATH: LazyLock<String> = LazyLock::new(|| locate("kafka-classpath"));
const STARTED: &str = "Kafka Server started";
const SETTINGS: &str = "
    controller.listener.names=CONTROLLER
    listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,PROXIED:PLAINTEXT,SASL:SASL_PLAINTEXT
    auto.create.topics.enable=false
    group.initial.rebalance.delay.ms=0
    offsets.topic.num.partitions=1
    offsets.topic.replication.factor=1
    transaction.state.log.min.isr=1
    transaction.state.log.num.partitions=1
    transaction.state.log.replication.factor=1
    log.index.size.max.bytes=262144
    log.cleaner.dedupe.buffer.size=33554432";

pub struct Broker {
    server: Option<Daemon>,
    controller: Option<Daemon>,
    directory: TempDir,
    /// The plain listener, whose clients may do anything.
    pub address: String,
    controller_address: String,
    /// The brokers that have joined since.
    others: Vec<Daemon>,
    java_option: Option<String>,
}

impl Broker {
    /// A broker that may be killed.
    ///
    /// One that starts again before its controller has fenced it can lose a commit's markers. So
    /// the controller is a process of its own, and quick to notice.
    pub fn killable() -> Self {
        let mut cluster = Self::empty();
        let Self {
            address,
            controller_address,
            ..
        } = &cluster;
        let both = format!(
            "controller.quorum.voters=2@{controller_address}
             broker.session.timeout.ms=2000
             broker.heartbeat.interval.ms=300"
        );
        let controller = format!(
            "process.roles=controller\nnode.id=2\nlisteners=CONTROLLER://{controller_address}"
        );
        let broker = format!("process.roles=broker\nnode.id=1\nlisteners=PLAINTEXT://{address}");
        cluster.format("controller", &format!("{both}\n{controller}"), &[]);
        cluster.controller = Some(cluster.spawn("controller"));
        cluster.format("broker", &format!("{both}\n{broker}"), &[]);
        cluster.start();
        cluster
    }

    /// A broker that is its own controller, with further listeners, settings and SCRAM users.
    /// In the settings, `{address}` stands for the plain listener.
    pub fn with(listeners: &str, settings: &str, users: &[(&str, &str)]) -> Self {
        Self::empty().combined(listeners, settings, users)
    }

    fn combined(mut self, listeners: &str, settings: &str, users: &[(&str, &str)]) -> Self {
        let Self {
            address,
            controller_address,
            ..
        } = &self;
        let settings = settings.replace("{address}", address);
        let listeners =
            format!("PLAINTEXT://{address},CONTROLLER://{controller_address},{listeners}");
        let listeners = listeners.trim_end_matches(',');
        let settings = format!(
            "process.roles=broker,controller
             node.id=1
             controller.quorum.voters=1@{controller_address}
             listeners={listeners}
             {settings}"
        );
        self.format("broker", &settings, users);
        self.start();
        self
    }

    /// [`Broker::with`], and it has the classes of `java/`.
    pub fn with_plug_ins(listeners: &str, settings: &str, java_option: Option<String>) -> Self {
        Self {
            java_option,
            ..Self::empty()
        }
        .compile_plug_ins()
        .combined(listeners, settings, &[])
    }

    /// Three brokers that each have a copy of every partition, and a controller.
    pub fn three() -> Self {
        let mut cluster = Self::empty();
        let voters = format!("controller.quorum.voters=9@{}", cluster.controller_address);
        let controller = format!(
            "process.roles=controller\nnode.id=9\nlisteners=CONTROLLER://{}",
            cluster.controller_address
        );
        let copies = "default.replication.factor=3\noffsets.topic.replication.factor=3\ntransaction.state.log.replication.factor=3";
        cluster.format(
            "controller",
            &format!("{voters}\n{controller}\n{copies}"),
            &[],
        );
        cluster.controller = Some(cluster.spawn("controller"));
        let addresses = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
        for (node, address) in addresses.iter().enumerate() {
            let broker =
                format!("process.roles=broker\nnode.id={node}\nlisteners=PLAINTEXT://{address}");
            cluster.format(
                &node.to_string(),
                &format!("{voters}\n{broker}\n{copies}"),
                &[],
            );
            cluster
                .others
                .push(cluster.spawn(&node.to_string()).ready_when_it_says(STARTED));
        }
        cluster.address = addresses.join(",");
        cluster
    }

    /// Stops one of [`Broker::three`] in an orderly way, runs `meanwhile`, and starts it again.
    pub fn restart(&mut self, node: usize, meanwhile: impl FnOnce()) {
        self.others[node].end(libc::SIGTERM);
        meanwhile();
        self.others[node] = self.spawn(&node.to_string()).ready_when_it_says(STARTED);
    }

    /// Starts one more broker, which has never registered before.
    pub fn grow(&mut self) {
        let settings = format!(
            "process.roles=broker\nnode.id=3\ncontroller.quorum.voters=1@{}\nlisteners=PLAINTEXT://127.0.0.1:{}",
            self.controller_address,
            free_port()
        );
        self.format("second", &settings, &[]);
        self.others
            .push(self.spawn("second").ready_when_it_says(STARTED));
    }

    /// A broker with a second listener, whose clients only ever come through the proxy.
    pub fn behind_proxy() -> (Self, Proxy) {
        let hidden = format!("127.0.0.1:{}", free_port());
        let proxy = Proxy::to(&hidden);
        let settings = format!(
            "advertised.listeners=PLAINTEXT://{{address}},PROXIED://{}
             transaction.abort.timed.out.transaction.cleanup.interval.ms=500",
            proxy.address
        );
        (
            Self::with(&format!("PROXIED://{hidden}"), &settings, &[]),
            proxy,
        )
    }

    /// This broker, with the shared PostgreSQL and registry.
    pub fn servers(&self) -> Servers {
        Servers {
            kafka: self.address.clone(),
            ..Servers::from_env()
        }
    }

    pub fn start(&mut self) {
        self.server = Some(self.spawn("broker").ready_when_it_says(STARTED));
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        self.server.take().unwrap();
    }

    /// Adds ACLs. `rule` is in the words of `kafka-acls`.
    pub fn allow(&self, rule: &str) {
        let mut command = self.java("org.apache.kafka.tools.AclCommand");
        command.args(["--bootstrap-server", &self.address, "--add"]);
        run(command.args(rule.split_whitespace()));
    }

    fn empty() -> Self {
        let [address, controller_address] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        Self {
            server: None,
            controller: None,
            directory: tempfile::tempdir().unwrap(),
            address,
            controller_address,
            others: Vec::new(),
            java_option: None,
        }
    }

    fn compile_plug_ins(self) -> Self {
        let sources = fs::read_dir(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/soak/servers/java"
        ))
        .unwrap();
        let mut command = Command::new("javac");
        command
            .args([
                "-Xlint:all,-path",
                "-Werror",
                "-proc:none",
                "-cp",
                &CLASS_PATH,
                "-d",
            ])
            .arg(self.directory.path());
        run(command.args(sources.map(|source| source.unwrap().path())));
        self
    }

    fn format(&self, node: &str, settings: &str, users: &[(&str, &str)]) {
        let data = self.directory.path().join(node);
        let file = data.with_extension("properties");
        fs::write(
            &file,
            format!("{SETTINGS}\nlog.dirs={}\n{settings}\n", data.display()),
        )
        .unwrap();
        let mut command = self.java("kafka.tools.StorageTool");
        command
            .args([
                "format",
                "--cluster-id",
                "c3RyYW5kbGluZS1zb2FrLg",
                "--config",
            ])
            .arg(file);
        for (name, password) in users {
            command.args([
                "--add-scram",
                &format!("SCRAM-SHA-512=[name={name},password={password}]"),
            ]);
        }
        run(&mut command);
    }

    fn spawn(&self, node: &str) -> Daemon {
        let data = self.directory.path().join(node);
        let mut command = self.java("kafka.Kafka");
        command.arg(data.with_extension("properties"));
        Daemon::spawn(command, &data.with_extension("log"), libc::SIGKILL)
    }

    /// Tuned to start quickly, and to leave nothing behind when it is killed.
    fn java(&self, class: &str) -> Command {
        let mut command = Command::new("java");
        command.args([
            "-Xmx512m",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-XX:-UsePerfData",
        ]);
        command.arg(format!(
            "-Djava.io.tmpdir={}",
            self.directory.path().display()
        ));
        command.args(&self.java_option);
        command.args([
            "-cp",
            &format!("{}:{}", *CLASS_PATH, self.directory.path().display()),
            class,
        ]);
        command
    }
}
