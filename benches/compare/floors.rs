//! The least that any connector must do, and what one could do without a connector.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use serde_json::{Value, json};

use crate::database::Database;
use crate::kafka::{TIMEOUT, Topics};
use crate::lab::Lab;
use crate::usage::{Usage, median_of_three};
use crate::{Result, expect};

/// Binary COPY of every row of the tables, thrown away.
pub fn copy(lab: &Lab, database: &Database, tables: &[&str], rows: u64) -> Result<Usage> {
    median_of_three(|| {
        lab.meter.inside(|| {
            let counts = tables.iter().map(|table| database.copy(table, |_| Ok(())));
            expect("copied rows", counts.sum::<Result<u64>>()?, rows)
        })
    })
}

/// COPY's own bytes in one Kafka transaction: no encoding, no envelope and no mirror.
pub fn copy_into_producer(lab: &Lab) -> Result<Usage> {
    /// The id follows the row's field count and its own length.
    const KEY: std::ops::Range<usize> = 6..14;
    let mut topics = lab.topics()?;
    let producer = BareProducer::new(&topics, "5")?;
    let usage = lab.meter.inside(|| {
        producer.transaction(|| {
            lab.database
                .copy("orders", |row| producer.send(&row[KEY], row))?;
            Ok(())
        })
    })?;
    topics.expect_rows(lab.rows)?;
    Ok(usage)
}

/// Times transactions of one event each, `pause` apart.
pub fn one_event_transactions(lab: &Lab, count: u64, pause: Duration) -> Result<Vec<Duration>> {
    let mut topics = lab.topics()?;
    let producer = BareProducer::new(&topics, "0")?;
    let mut times = Vec::new();
    for key in 0..count {
        sleep(pause);
        let start = Instant::now();
        producer.transaction(|| producer.send(&key.to_be_bytes(), &[0; 200]))?;
        times.push(start.elapsed());
    }
    topics.expect_rows(count)?;
    Ok(times)
}

/// Creates topics and registers their schemas, one after another. They are like those that `model`
/// names for the numbers from 1 to `count`.
pub fn topics_and_schemas(lab: &Lab, model: impl Fn(u64) -> String, count: u64) -> Result<Usage> {
    let topics = lab.topics()?;
    let client = reqwest::blocking::Client::builder().no_proxy().build()?;
    let versions = |topic: &str, part| format!("{}/subjects/{topic}-{part}/versions", lab.registry);
    let (mut names, mut schemas) = (Vec::new(), Vec::new());
    for topic in (1..=count).map(model) {
        let (prefix, rest) = topic.split_once('.').ok_or("a topic has no prefix")?;
        let name = format!("{}.{rest}", topics.prefix);
        for part in ["key", "value"] {
            let answer = client.get(versions(&topic, part) + "/latest").send()?;
            let found: Value = answer.error_for_status()?.json()?;
            let schema = found["schema"].as_str().ok_or("a subject has no schema")?;
            let schema = json!({"schema": schema.replace(prefix, &topics.prefix)});
            schemas.push((versions(&name, part), schema));
        }
        names.push(name);
    }
    lab.meter.inside(|| {
        topics.create_all(&names)?;
        for (url, schema) in schemas {
            let request = client.post(url).body(schema.to_string());
            let request = request.header("Content-Type", "application/vnd.schemaregistry.v1+json");
            request.send()?.error_for_status()?.bytes()?;
        }
        Ok(())
    })
}

/// One cycle in plain SQL: copy `orders`, join the copy with the last one, and keep it.
/// The copies are unlogged and have no index, which is as fast as this way gets.
pub fn plain_sql(lab: &Lab, change: &str) -> Result<Usage> {
    let database = &lab.database;
    database.execute("CREATE UNLOGGED TABLE mirror AS TABLE orders; ANALYZE mirror")?;
    let changed = database.write(change)?;
    let usage = lab.meter.inside(|| {
        database.execute("CREATE UNLOGGED TABLE fresh AS TABLE orders; ANALYZE fresh")?;
        let differences =
            "(SELECT * FROM mirror FULL JOIN fresh USING (id) WHERE mirror IS DISTINCT FROM fresh)";
        expect(
            "differences",
            database.copy(differences, |_| Ok(()))?,
            changed,
        )?;
        database.execute("DROP TABLE mirror; ALTER TABLE fresh RENAME TO mirror")
    })?;
    database.execute("DROP TABLE mirror")?;
    Ok(usage)
}

struct BareProducer {
    producer: ThreadedProducer<DefaultProducerContext>,
    topic: String,
}

impl BareProducer {
    fn new(topics: &Topics, linger_ms: &str) -> Result<Self> {
        let topic = topics.create("bare")?;
        let producer: ThreadedProducer<_> = topics
            .config
            .clone()
            .set("transactional.id", &topic)
            .set("transaction.timeout.ms", "600000")
            .set("compression.type", "lz4")
            .set("linger.ms", linger_ms)
            .create()?;
        producer.init_transactions(TIMEOUT)?;
        producer.client().fetch_metadata(Some(&topic), TIMEOUT)?;
        Ok(Self { producer, topic })
    }

    fn transaction(&self, send: impl FnOnce() -> Result) -> Result {
        self.producer.begin_transaction()?;
        send()?;
        // The commit's own flush waits in steps of 100 ms.
        while self.producer.in_flight_count() > 0 {
            sleep(Duration::from_micros(100));
        }
        Ok(self.producer.commit_transaction(TIMEOUT)?)
    }

    fn send(&self, key: &[u8], value: &[u8]) -> Result {
        loop {
            match self
                .producer
                .send(BaseRecord::to(&self.topic).key(key).payload(value))
            {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    sleep(Duration::from_millis(1));
                }
                sent => return Ok(sent.map_err(|(error, _)| error)?),
            }
        }
    }
}
