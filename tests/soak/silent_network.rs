//! A server that stops answering and closes nothing. Only a deadline can tell.

use reqwest::blocking::Client;

use crate::fixtures::PARCEL;
use crate::rig::{Process, Rig, Servers};
use crate::servers::{Broker, Postgres, Proxy};
use crate::support::{CHANGE_EACH_TABLE, loaded_shop};

const RUN: [&str; 3] = ["run", "--timeout", "3s"];

/// The connector's health pages.
struct Pages {
    client: Client,
    root: String,
}

impl Pages {
    fn of(connector: &mut Process) -> Self {
        const LISTENING: &str = "listening on ";
        connector.wait_for_log(LISTENING);
        let root = connector
            .log()
            .split(LISTENING)
            .nth(1)
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .trim()
            .to_owned();
        Self {
            client: Client::builder()
                .tls_certs_only([])
                .no_proxy()
                .build()
                .unwrap(),
            root,
        }
    }

    fn get(&self, page: &str) -> (u16, String) {
        let answer = self
            .client
            .get(format!("{}/{page}", self.root))
            .send()
            .unwrap();
        (answer.status().as_u16(), answer.text().unwrap())
    }

    #[track_caller]
    fn wait_for(&self, connector: &mut Process, status: u16, text: &str) {
        connector.wait_until(&format!("/readyz is {status} with {text:?}"), |_| {
            assert_eq!(self.get("healthz").0, 200);
            std::thread::sleep(std::time::Duration::from_millis(50));
            let (found, body) = self.get("readyz");
            found == status && body.contains(text)
        });
    }
}

/// Silences the network at each of `steps`, and once more for SIGTERM. The configuration must lead through `proxy`.
fn falls_silent(rig: &Rig, proxy: &Proxy, steps: &[&str]) {
    rig.configure("http.listen = '127.0.0.1:0'");
    let mut connector = rig.launch(&RUN).spawn();
    let pages = Pages::of(&mut connector);
    connector.wait_for_log("published");

    // A new column, so that the cycle needs all three servers.
    let silence_at = |connector: &mut Process, step: &str, column: usize| {
        pages.wait_for(connector, 200, "active");
        connector.pause_at("before-snapshot");
        connector.wait_at("before-snapshot");
        rig.execute(&format!(
            "SET lock_timeout = '1s'; ALTER TABLE parcel ADD c{column} int DEFAULT 1"
        ));
        connector.advance("before-snapshot", step);
        proxy.fall_silent();
        connector.resume(step);
    };
    for (column, step) in steps.iter().enumerate() {
        silence_at(&mut connector, step, column);
        pages.wait_for(&mut connector, 503, &proxy.address);
        proxy.come_back();
        pages.wait_for(&mut connector, 200, "active");
        connector.wait_for_fresh_cycle();
        assert_eq!(
            rig.verify().len(),
            3 * (column + 2),
            "after a silence at {step}"
        );
        end_orphans(rig);
    }

    silence_at(&mut connector, steps[0], steps.len());
    connector.stop();
    proxy.come_back();
    rig.run_once();
    assert_eq!(rig.verify().len(), 3 * (steps.len() + 2));
}

/// The proxy answers TCP keep-alives, so the server cannot learn that a client behind it is gone.
fn end_orphans(rig: &Rig) {
    rig.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
         WHERE usename = '{name}' AND xact_start < now() - interval '3s'",
    );
}

#[test]
fn postgres_falls_silent() {
    let rig = Rig::new(PARCEL);
    let (host, port) = rig.host_and_port();
    let proxy = Proxy::to(&format!("{host}:{port}"));
    rig.configure(&format!(
        "source.url = '{}'",
        rig.reader_url_at(&proxy.address)
    ));
    falls_silent(&rig, &proxy, &["after-snapshot", "mid-read"]);
}

#[test]
fn kafka_falls_silent() {
    let (broker, proxy) = Broker::behind_proxy();
    let rig =
        Rig::on(broker.servers(), PARCEL).with(&format!("kafka.brokers = '{}'", proxy.address));
    falls_silent(
        &rig,
        &proxy,
        &["after-read", "before-commit", "after-commit"],
    );
}

#[test]
fn the_registry_falls_silent() {
    let url = Servers::from_env().registry;
    let address = url.split('/').nth(2).unwrap();
    let proxy = Proxy::to(address);
    let rig = Rig::new(PARCEL).with(&format!(
        "registry.url = '{}'",
        url.replace(address, &proxy.address)
    ));
    falls_silent(&rig, &proxy, &["after-read"]);
}

#[test]
fn postgres_restarts_in_a_cycle() {
    let mut postgres = Postgres::new();
    let rig = loaded_shop(postgres.servers());
    let mut connector = rig.start();
    for step in ["after-snapshot", "mid-read", "before-acknowledge"] {
        connector.pause_at("before-snapshot");
        connector.wait_at("before-snapshot");
        rig.execute(CHANGE_EACH_TABLE);
        connector.advance("before-snapshot", step);
        postgres.restart();
        connector.resume(step);
        connector.wait_for_fresh_cycle();
    }
    connector
        .stop()
        .says(&[&postgres.address(), "running again"]);
    assert_eq!(rig.verify().len(), 100 + 3 * 4);
    assert_eq!(
        rig.value("SELECT count(*) FROM invoice WHERE NOT synced"),
        "0"
    );
}
