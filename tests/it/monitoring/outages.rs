//! Health and metrics tell the truth while each server is cut off, and while it is silent.

use std::time::Instant;

use super::monitored::Monitored;
use crate::fixtures::PARCEL;
use crate::rig::relay::{Line, Relay};
use crate::rig::{Rig, wait_until};

const BRIEFLY: [&str; 2] = ["--timeout", "3s"];

/// Makes `change`, which creates one row and needs the server, during each kind of outage.
fn tells_the_truth(rig: &Rig, relay: &Relay, [server, kind]: [&str; 2], change: impl Fn(Line)) {
    let connector = Monitored::ready(rig, &BRIEFLY);
    let errors = || connector.metric("errors_total", &format!("kind=\"{kind}\""));
    for (line, published) in [(Line::Cut, 3.0), (Line::Silent, 4.0)] {
        let earlier_errors = errors();
        relay.set(line);
        change(line);
        // A cycle that was under way at the change may still succeed, but it began before this instant.
        let changed = Instant::now();

        let status =
            connector.wait_for_status("the outage shows", |status| status["error_kind"] == kind);
        assert_eq!(
            (&status["ready"], status["role"].as_str()),
            (&false.into(), Some("active")),
            "{line:?}"
        );
        let (code, cause) = connector.get("/readyz");
        assert!(
            code == 503 && cause.contains(server) && cause.contains(&relay.address.to_string()),
            "{cause}"
        );
        assert_eq!(connector.get("/healthz").0, 200);
        rig.command(&["health"]).succeeds();
        rig.command(&["health", "--ready"])
            .fails(1, &["503", server]);
        assert_eq!(connector.metric("ready", ""), 0.0);
        assert!(errors() > earlier_errors, "{line:?}");
        assert_eq!(connector.parcel_events(), [published, 0.0, 0.0]);
        let (outage, lag) = (
            changed.elapsed().as_millis() as f64 / 1000.0,
            connector.metric("lag_seconds", ""),
        );
        assert!(
            lag >= outage,
            "a lag of {lag} s after {outage} s of {line:?}"
        );

        relay.set(Line::Open);
        wait_until("the change is counted", || {
            connector.parcel_events() == [published + 1.0, 0.0, 0.0]
        });
        let status = connector.wait_for_status("the lag is made up", |status| {
            let lag = status["lag_seconds"].as_f64();
            status["ready"] == true
                && lag.is_some_and(|lag| lag < changed.elapsed().as_secs_f64() - outage)
        });
        assert!(
            status["cause"].is_null() && status["error_kind"].is_null(),
            "{status}"
        );
    }
    connector
        .process
        .stop()
        .says(&[server, "retrying", "running again"]);
    assert_eq!(rig.verify().len(), 5);
}

#[test]
fn of_postgres() {
    let rig = Rig::new(PARCEL);
    let (host, port) = rig.host_and_port();
    let relay = Relay::to(&format!("{host}:{port}"));
    rig.configure(&format!(
        "source.url = '{}'",
        rig.reader_url_at(&relay.address.to_string())
    ));
    tells_the_truth(&rig, &relay, ["PostgreSQL", "database"], |_| {
        rig.execute("INSERT INTO parcel DEFAULT VALUES")
    });
}

#[test]
fn of_kafka() {
    let rig = Rig::new(PARCEL);
    let relay = Relay::to_kafka(&rig.servers.kafka);
    rig.configure(&format!("kafka.brokers = '{}'", relay.address));
    tells_the_truth(&rig, &relay, ["Kafka", "kafka"], |_| {
        rig.execute("INSERT INTO parcel DEFAULT VALUES")
    });
}

#[test]
fn of_the_registry() {
    let rig = Rig::new(PARCEL);
    let relay = relay_to_registry(&rig);
    tells_the_truth(&rig, &relay, ["schema registry", "registry"], |line| {
        rig.execute(&format!(
            "ALTER TABLE parcel ADD {line:?} int; INSERT INTO parcel DEFAULT VALUES"
        ));
    });
}

#[test]
fn of_the_registry_stops_nothing_while_the_schemas_stay_the_same() {
    let rig = Rig::new(PARCEL);
    let relay = relay_to_registry(&rig);
    let mut connector = Monitored::ready(&rig, &[]);
    relay.set(Line::Cut);
    rig.execute("INSERT INTO parcel DEFAULT VALUES");
    connector.process.wait_for_fresh_cycle();
    assert_eq!(
        (connector.get("/readyz").0, connector.parcel_events()),
        (200, [4.0, 0.0, 0.0])
    );
}

#[test]
fn of_kafka_leaves_no_standby_ready() {
    let rig = Rig::new(PARCEL);
    let _active = Monitored::ready(&rig, &[]);
    let relay = Relay::to_kafka(&rig.servers.kafka);
    rig.move_to_another_machine();
    rig.configure(&format!("kafka.brokers = '{}'", relay.address));
    let standby = Monitored::ready(&rig, &BRIEFLY);

    relay.set(Line::Silent);
    let status = standby.wait_for_status("the outage shows", |status| status["ready"] == false);
    assert_eq!(
        [&status["role"], &status["error_kind"]],
        ["standby", "kafka"]
    );
    relay.set(Line::Open);
    wait_until("it is ready again", || {
        standby.get("/readyz") == (200, "standby".into())
    });
}

fn relay_to_registry(rig: &Rig) -> Relay {
    let url = reqwest::Url::parse(&rig.servers.registry).unwrap();
    let relay = Relay::to(url.authority());
    rig.configure(&format!(
        "registry.url = 'http://{}{}'",
        relay.address,
        url.path()
    ));
    relay
}

#[test]
fn of_the_target_and_of_kafka_under_apply() {
    let (source, target) = (Rig::parcels(), Rig::new(""));
    let (host, port) = target.host_and_port();
    let relays = [
        Relay::to(&format!("{host}:{port}")),
        Relay::to_kafka(&source.servers.kafka),
    ];
    let url = target
        .owner_url()
        .replace(&format!("{host}:{port}"), &relays[0].address.to_string());
    source.configure(&format!("kafka.brokers = '{}'", relays[1].address));
    let subscriber = Monitored::applying(&source, &url);
    source.configure(&format!("kafka.brokers = '{}'", source.servers.kafka));
    subscriber.wait_for_status("it is ready", |status| status["ready"] == true);
    let creates = || {
        subscriber.metric(
            "apply_events_total",
            r#"table="public.parcel",operation="create""#,
        )
    };

    for (relay, kind, applied) in [(&relays[0], "database", 3.0), (&relays[1], "kafka", 4.0)] {
        relay.set(Line::Cut);
        source.cycle("INSERT INTO parcel DEFAULT VALUES");
        let published = Instant::now();
        subscriber.wait_for_status("the outage shows", |status| status["error_kind"] == kind);
        assert_eq!(
            (
                subscriber.get("/readyz").0,
                subscriber.get("/healthz").0,
                creates()
            ),
            (503, 200, applied)
        );
        assert!(subscriber.metric("apply_errors_total", &format!("kind=\"{kind}\"")) > 0.0);
        let outage = published.elapsed().as_millis() as f64 / 1000.0;
        assert!(subscriber.metric("apply_lag_seconds", "") >= outage - 0.5);
        relay.set(Line::Open);
        wait_until("the change is applied", || {
            creates() == applied + 1.0 && subscriber.get("/readyz").0 == 200
        });
    }
    assert_eq!(subscriber.metric("apply_cycles_total", ""), 3.0);
    subscriber.process.stop();
    target.assert_equals(&source, &["parcel"]);
}

#[test]
fn apply_takes_the_address_of_a_file_without_a_source() {
    let (source, target) = (Rig::parcels(), Rig::new(""));
    source.unconfigure("source");
    let subscriber = Monitored::start(&source, source.launch_apply(&target, &[]));
    subscriber.wait_for_status("it is ready", |status| status["ready"] == true);
    source.command(&["health", "--ready"]).succeeds();
}
