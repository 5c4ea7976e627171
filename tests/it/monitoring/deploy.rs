//! The alert rules, the dashboard and the operations page speak of what the connector really serves.

use std::collections::BTreeSet;

use super::monitored::Monitored;
use crate::fixtures::PARCEL;
use crate::rig::Rig;

const ALERTS: &str = include_str!("../../../deploy/prometheus/alerts.yml");
const ALERT_TESTS: &str = include_str!("../../../deploy/prometheus/alerts.test.yml");
const DASHBOARD: &str = include_str!("../../../deploy/grafana/dashboard.json");
const OPERATIONS: &str = include_str!("../../../docs/operations.md");

fn words_from<'a>(text: &'a str, start: &str) -> BTreeSet<&'a str> {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    words
        .filter(|word| word.len() > start.len() && word.starts_with(start))
        .collect()
}

#[test]
fn every_metric_that_is_named_exists_and_every_one_is_documented() {
    let rig = Rig::new(&format!(
        "{PARCEL} CREATE TABLE paused (id int PRIMARY KEY)"
    ));
    rig.command(&["pause", "paused"]).succeeds();
    let (_, page) = Monitored::ready(&rig, &[]).get("/metrics");
    let target = Rig::new("");
    let subscriber = Monitored::applying(&rig, &target.owner_url());
    subscriber.wait_for_status("it is ready", |status| status["ready"] == true);
    let page = page + "\n" + &subscriber.get("/metrics").1;
    let samples = page.lines().filter(|line| !line.starts_with('#'));
    let served: BTreeSet<_> = samples
        .map(|line| line.split_once('{').unwrap().0)
        .collect();

    for text in [ALERTS, ALERT_TESTS, DASHBOARD] {
        let named = words_from(text, "strandline_");
        assert!(!named.is_empty());
        assert_eq!(named.difference(&served).next(), None);
    }
    assert_eq!(words_from(OPERATIONS, "strandline_"), served);
    for kind in ALERTS
        .split("kind=\"")
        .skip(1)
        .map(|rest| rest.split_once('"').unwrap().0)
    {
        assert!(
            page.contains(&format!("kind=\"{kind}\"")),
            "no errors of the kind {kind}"
        );
    }
}

#[test]
fn every_alert_has_a_test_and_advice() {
    let alerts = words_from(ALERTS, "Strandline");
    assert_eq!(alerts.len(), ALERTS.matches("- alert:").count());
    assert_eq!(
        [
            &words_from(ALERT_TESTS, "Strandline"),
            &words_from(OPERATIONS, "Strandline")
        ],
        [&alerts; 2]
    );
}
