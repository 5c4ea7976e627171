//! A running connector, as its HTTP listener shows it.

use reqwest::blocking::Client;
use serde_json::Value;

use crate::rig::{Launch, Process, Rig, wait_until};

pub struct Monitored {
    pub process: Process,
    pub address: String,
    connector: String,
    client: Client,
}

impl Monitored {
    /// `run`, once it is ready.
    #[track_caller]
    pub fn ready(rig: &Rig, options: &[&str]) -> Self {
        let monitored = Self::start(rig, rig.launch(&[&["run"], options].concat()));
        monitored.wait_for_status("it is ready", |status| status["ready"] == true);
        monitored
    }

    /// Afterwards the rig's configuration names the port that was chosen, so that `health` finds it.
    #[track_caller]
    pub fn start(rig: &Rig, launch: Launch) -> Self {
        rig.configure("http.listen = '127.0.0.1:0'");
        let monitored = Self::listening(rig, launch);
        rig.configure(&format!("http.listen = '{}'", monitored.address));
        monitored
    }

    /// `apply`, beside a connector whose address it must leave alone.
    #[track_caller]
    pub fn applying(rig: &Rig, target: &str) -> Self {
        Self::listening(
            rig,
            rig.launch(&[
                "apply",
                "--target",
                target,
                "--listen",
                "127.0.0.1:0",
                "--timeout",
                "3s",
            ]),
        )
    }

    #[track_caller]
    fn listening(rig: &Rig, launch: Launch) -> Self {
        const ANNOUNCEMENT: &str = "listening on http://127.0.0.1:";
        let mut process = launch.spawn();
        process.wait_for_log(ANNOUNCEMENT);
        let log = process.log();
        let port: String = log
            .split_once(ANNOUNCEMENT)
            .unwrap()
            .1
            .chars()
            .take_while(char::is_ascii_digit)
            .collect();
        let address = format!("127.0.0.1:{port}");
        let client = Client::builder()
            .tls_certs_only([])
            .no_proxy()
            .build()
            .unwrap();
        Self {
            process,
            address,
            connector: rig.name.clone(),
            client,
        }
    }

    /// The status code and the text.
    #[track_caller]
    pub fn get(&self, page: &str) -> (u16, String) {
        let answer = self
            .client
            .get(format!("http://{}{page}", self.address))
            .send()
            .unwrap();
        (
            answer.status().as_u16(),
            answer.text().unwrap().trim_end().into(),
        )
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.get("/status").1).unwrap()
    }

    /// Gives the first status that meets `condition`.
    #[track_caller]
    pub fn wait_for_status(&self, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        wait_until(what, || {
            status = self.status();
            condition(&status)
        });
        status
    }

    /// A sample of `strandline_<name>`. `labels` are those after the connector's, as the page writes them.
    #[track_caller]
    pub fn sample(&self, name: &str, labels: &str) -> Option<f64> {
        let separator = if labels.is_empty() { "" } else { "," };
        let series = format!(
            "strandline_{name}{{connector=\"{}\"{separator}{labels}}} ",
            self.connector
        );
        self.get("/metrics")
            .1
            .lines()
            .find_map(|line| line.strip_prefix(&series))
            .map(|value| value.parse().unwrap())
    }

    #[track_caller]
    pub fn metric(&self, name: &str, labels: &str) -> f64 {
        let sample = self.sample(name, labels);
        sample.unwrap_or_else(|| panic!("no {name} with {labels} in:\n{}", self.get("/metrics").1))
    }

    /// Creates, updates and deletes of `public.parcel`.
    #[track_caller]
    pub fn parcel_events(&self) -> [f64; 3] {
        ["create", "update", "delete"].map(|operation| {
            self.metric(
                "events_total",
                &format!(r#"table="public.parcel",operation="{operation}""#),
            )
        })
    }
}
