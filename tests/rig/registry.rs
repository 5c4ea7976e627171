//! The schema registry, and Confluent's framing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::LazyLock;

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::avro::Decoder;

pub struct Registry {
    url: String,
    client: Client,
    decoders: RefCell<HashMap<u32, Decoder>>,
}

impl Registry {
    pub fn new(url: &str) -> Self {
        // Making one loads the system's authorities, which takes longer than most tests do.
        static CLIENT: LazyLock<Client> =
            LazyLock::new(|| Client::builder().no_proxy().build().unwrap());
        Self {
            url: url.trim_end_matches('/').into(),
            client: CLIENT.clone(),
            decoders: RefCell::default(),
        }
    }

    /// Decodes a key or a value with the schema that its frame names.
    pub fn decode(&self, framed: &[u8]) -> Value {
        let [0, a, b, c, d, datum @ ..] = framed else {
            panic!("not in Confluent's framing: {framed:?}");
        };
        let id = u32::from_be_bytes([*a, *b, *c, *d]);
        let fetch = || Decoder::new(&self.schema(&format!("schemas/ids/{id}")));
        self.decoders
            .borrow_mut()
            .entry(id)
            .or_insert_with(fetch)
            .decode(datum)
    }

    pub fn latest(&self, subject: &str) -> Value {
        self.schema(&format!("subjects/{subject}/versions/latest"))
    }

    /// Asked one by one, because Apicurio lists only its first thousand subjects.
    pub fn has(&self, subject: &str) -> bool {
        let answer = self
            .client
            .get(format!("{}/subjects/{subject}/versions", self.url))
            .send()
            .unwrap();
        answer.status() != 404 && answer.error_for_status().unwrap().status().is_success()
    }

    /// Gives a subject that has no level of its own this one.
    pub fn set_compatibility(&self, subject: &str, level: &str) {
        let request = match self.url.split_once("/ccompat/") {
            // Through Confluent's API, Apicurio takes NONE to mean its global level.
            Some((apicurio, _)) => (self.client)
                .post(format!(
                    "{apicurio}/registry/v2/groups/default/artifacts/{subject}/rules"
                ))
                .json(&json!({ "type": "COMPATIBILITY", "config": level })),
            None => (self.client.put(format!("{}/config/{subject}", self.url)))
                .json(&json!({ "compatibility": level })),
        };
        request.send().unwrap().error_for_status().unwrap();
    }

    pub fn register(&self, subject: &str, schema: &str) {
        let request = self
            .client
            .post(format!("{}/subjects/{subject}/versions", self.url));
        answer(request.json(&json!({ "schema": schema })));
    }

    fn schema(&self, path: &str) -> Value {
        serde_json::from_str(self.get(path)["schema"].as_str().unwrap()).unwrap()
    }

    fn get(&self, path: &str) -> Value {
        answer(self.client.get(format!("{}/{path}", self.url)))
    }
}

fn answer(request: RequestBuilder) -> Value {
    request
        .send()
        .unwrap()
        .error_for_status()
        .unwrap()
        .json()
        .unwrap()
}
