//! `/metrics`, `/healthz`, `/readyz` and `/status`, and the command that asks them.

mod deploy;
pub mod monitored;
mod outages;

use std::net::TcpListener;

use serde_json::json;

use crate::fixtures::{Method, PARCEL};
use crate::rig::Rig;
use monitored::Monitored;

const TABLE: &str = r#"table="public.parcel""#;

#[test]
fn metrics_count_what_the_topics_hold() {
    let rig = Rig::new(PARCEL);
    let mut connector = Monitored::ready(&rig, &[]);
    assert_eq!(connector.parcel_events(), [3.0, 0.0, 0.0]);
    rig.execute("UPDATE parcel SET note = 'new' WHERE id < 3; DELETE FROM parcel WHERE id = 3");
    connector.process.wait_for_fresh_cycle();

    assert_eq!(connector.parcel_events(), [3.0, 2.0, 1.0]);
    assert_eq!(rig.verify().len(), 6);
    assert!(connector.metric("rows_read_total", TABLE) >= 5.0);
    assert!(connector.metric("cycle_duration_seconds_count", "") >= 2.0);
    for step in [
        "recover",
        "read",
        "diff",
        "order",
        "publish",
        "promote",
        "acknowledge",
    ] {
        assert!(
            connector.metric("step_seconds_total", &format!("step=\"{step}\"")) > 0.0,
            "{step}"
        );
    }
    assert_eq!(
        ["active", "ready"].map(|gauge| connector.metric(gauge, "")),
        [1.0; 2]
    );
    assert_eq!(
        connector.metric(
            "build_info",
            concat!("version=\"", env!("CARGO_PKG_VERSION"), "\"")
        ),
        1.0
    );
    assert!(connector.metric("mirror_bytes", "") > 0.0);
    assert_eq!(connector.get("/nothing").0, 404);
}

#[test]
fn a_change_that_only_the_sweep_found_and_a_dead_letter_are_counted() {
    let rig = Rig::parcels_under(Method::Timestamp, "0s").with("on_bad_row = 'dead-letter'");
    let mut connector = Monitored::ready(&rig, &[]);
    rig.execute(
        "UPDATE parcel SET note = 'stamped' WHERE id = 1;
         UPDATE parcel SET changed = '2001-01-01' WHERE id = 2;
         INSERT INTO parcel (changed) VALUES ('20000-01-01')",
    );
    connector.process.wait_for_fresh_cycle();
    assert_eq!(connector.parcel_events(), [0.0, 2.0, 0.0]);
    assert_eq!(
        ["missed_rows_total", "dead_letter_rows_total"].map(|name| connector.metric(name, TABLE)),
        [1.0; 2]
    );
}

#[test]
fn an_odd_name_is_escaped_in_labels() {
    let rig = Rig::new("CREATE TABLE \"a\\b\"\"c\nd\" AS SELECT 1 AS id")
        .with_tables("{ name = '*', key = ['id'] }");
    let connector = Monitored::ready(&rig, &[]);
    assert_eq!(
        connector.metric(
            "events_total",
            r#"table="public.\"a\\b\"\"c\nd\"",operation="create""#
        ),
        1.0
    );
}

#[test]
fn a_first_load_is_alive_but_not_ready_and_shows_how_far_it_is() {
    let rig = Rig::new(PARCEL);
    let mut connector = Monitored::start(&rig, rig.launch(&["run"]).pause_at("before-commit"));
    connector.process.wait_at("before-commit");
    let status = connector.status();
    let facts = [
        "connector",
        "role",
        "ready",
        "phase",
        "rows",
        "expected_rows",
    ]
    .map(|fact| &status[fact]);
    assert_eq!(
        json!(facts),
        json!([rig.name, "active", false, "publish", 3, 3])
    );
    assert_eq!(
        [connector.get("/healthz").0, connector.get("/readyz").0],
        [200, 503]
    );
    assert_eq!(rig.command(&["health"]).succeeds().stdout, "ok\n");
    rig.command(&["health", "--ready"])
        .fails(1, &["no cycle has finished"]);

    connector.process.advance("before-commit", "cycle-end");
    assert_eq!(connector.status()["last_cycle"]["events"], 3);
    assert_eq!(
        rig.command(&["health", "--ready", "--json"])
            .succeeds()
            .json_lines()[0]["answer"],
        "active"
    );
    connector.process.stop();
    rig.command(&["health"])
        .fails(1, &[&connector.address, "does not answer"]);
}

#[test]
fn a_standby_is_ready_and_claims_neither_work_nor_lag() {
    let rig = Rig::new(PARCEL);
    let active = Monitored::ready(&rig, &[]);
    rig.move_to_another_machine();
    let standby = Monitored::ready(&rig, &[]);
    assert_eq!(
        [active.get("/readyz").1, standby.get("/readyz").1],
        ["active", "standby"]
    );
    assert_eq!(
        [active.metric("active", ""), standby.metric("active", "")],
        [1.0, 0.0]
    );
    assert_eq!(
        (
            standby.sample("lag_seconds", ""),
            standby.metric("cycle_duration_seconds_count", "")
        ),
        (None, 0.0)
    );
}

#[test]
fn a_held_cycle_is_not_ready_until_it_is_let_through() {
    let rig = Rig::new(PARCEL).with_tables("{ name = 'parcel', max_deletes = 1 }");
    let connector = Monitored::ready(&rig, &[]);
    rig.execute("DELETE FROM parcel");
    connector.wait_for_status("the cycle is held", |status| status["error_kind"] == "held");
    let (code, cause) = connector.get("/readyz");
    assert!(code == 503 && cause.contains("allow-deletes"), "{cause}");
    assert!(connector.metric("errors_total", r#"kind="held""#) > 0.0);

    rig.command(&["allow-deletes", "parcel"]).succeeds();
    connector.wait_for_status("it is ready", |status| status["ready"] == true);
    assert_eq!(connector.parcel_events(), [3.0, 0.0, 3.0]);
}

#[test]
fn a_slow_query_shows_as_lag_and_not_as_a_failure() {
    let rig = Rig::new("CREATE TABLE pause AS SELECT 0 AS seconds")
        .with_tables("{ name = 'slow', query = 'SELECT seconds FROM pause, pg_sleep(seconds)', key = ['seconds'] }");
    let connector = Monitored::ready(&rig, &["--timeout", "3s"]);
    rig.execute("UPDATE pause SET seconds = 60");
    rig.wait_for(
        "SELECT EXISTS (SELECT FROM pg_stat_activity
         WHERE usename = '{name}' AND wait_event = 'PgSleep' AND query_start < now() - interval '4s')",
    );
    assert_eq!(connector.get("/readyz").0, 200);
    assert!(connector.metric("lag_seconds", "") > 4.0);
}

#[test]
fn a_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let rig = Rig::new(PARCEL).with(&format!("http.listen = '{address}'"));
    // It ends while the clients' threads are still starting, so this also shows that an early exit is clean.
    for _ in 0..20 {
        rig.command(&["run"]).fails(1, &[&address, "http.listen"]);
    }
}

#[test]
fn health_without_a_listener_claims_no_readiness() {
    let rig = Rig::new(PARCEL);
    assert!(
        rig.command(&["health"])
            .succeeds()
            .stdout
            .contains("not checked")
    );
    rig.command(&["health", "--ready"]).fails(1, &["[http]"]);
    // Docker reserves status 2.
    rig.command(&["health", "--config", "absent.toml"])
        .fails(1, &["absent.toml"]);
}
