//! Millions of rows of 500 bytes, and then a run of rows of 500 kB.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::rig::{Audit, PATIENCE, Rig, Servers};
use crate::servers::Broker;
use crate::support::{report, setting, wait_long};

const MEMORY_CAP_MIB: u64 = 256;
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(5);

struct Load {
    rig: Rig,
    small: u64,
    large: u64,
}

/// What a consumer finds on the table's topic.
#[derive(Debug, Default)]
struct Tally {
    records: u64,
    keys: u64,
    /// Each transaction's marker takes an offset.
    transactions: u64,
}

impl Load {
    /// The small rows are stored out of key order. The large ones come last either way, and do not compress.
    fn on(servers: Servers) -> Self {
        let small = setting("STRANDLINE_SOAK_ROWS", 3_000_000);
        let large = small / 3000;
        let sql = format!(
            "CREATE UNLOGGED TABLE document (id bigint, body text);
             ALTER TABLE document ALTER body SET STORAGE EXTERNAL;
             INSERT INTO document SELECT n * 2654435761 % 4294967296, rpad('', 500, md5(n::text))
             FROM generate_series(1::bigint, {small}) n;
             INSERT INTO document SELECT 4294967296 + n, (SELECT string_agg(md5(part::text), '') FROM generate_series(1, 15625) part)
             FROM generate_series(1, {large}) n;
             ALTER TABLE document ADD PRIMARY KEY (id)"
        );
        Self {
            rig: Rig::on(servers, &sql),
            small,
            large,
        }
    }

    fn rows(&self) -> u64 {
        self.small + self.large
    }

    /// One cycle, however long, and the peak of its resident memory in MiB.
    fn run_once(&self) -> (Audit, u64) {
        let (mut process, mut peak_kib) = (self.rig.launch_once().spawn(), None);
        wait_long("the cycle ends", || {
            let status = fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
            let peak = status
                .lines()
                .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
            peak_kib = peak_kib.max(peak.map(|kib| kib.trim().parse::<u64>().unwrap()));
            !process.is_running()
        });
        (process.finish().audit(), peak_kib.unwrap() >> 10)
    }

    /// The rig's reader would keep every record in memory.
    fn tally(&self, isolation: &str) -> Tally {
        let consumer: BaseConsumer = ClientConfig::new()
            .set("bootstrap.servers", &self.rig.servers.kafka)
            .set("group.id", "strandline-tests")
            .set("isolation.level", isolation)
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true")
            .set("fetch.queue.backoff.ms", "5")
            .create()
            .unwrap();
        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(&self.rig.topic("public.document"), 0, Offset::Beginning)
            .unwrap();
        consumer.assign(&assignment).unwrap();
        let (mut tally, mut keys) = (Tally::default(), HashSet::new());
        loop {
            match consumer.poll(PATIENCE).expect("the topic's end") {
                Err(KafkaError::PartitionEOF(_)) => return tally,
                message => {
                    let message = message.unwrap();
                    tally.records += 1;
                    tally.keys += u64::from(keys.insert(message.key().unwrap().to_vec()));
                    tally.transactions = message.offset() as u64 + 2 - tally.records;
                }
            }
        }
    }
}

#[test]
fn memory_is_bounded_in_bytes() {
    let load = Load::on(Servers::from_env());
    let mut figures = format!(
        "{} rows of 500 bytes and {} of 500 kB",
        load.small, load.large
    );
    let mut cycle = |what: &str, changes: [u64; 3]| {
        let began = Instant::now();
        let (audit, peak) = load.run_once();
        assert_eq!(
            audit.changes("document"),
            changes.map(|count| count as i64),
            "{what}"
        );
        assert!(peak < MEMORY_CAP_MIB, "{what} took {peak} MiB");
        figures += &format!("; {what}: {peak} MiB, {:.0?}", began.elapsed());
    };

    cycle("the load", [load.rows(), 0, 0]);
    load.rig
        .execute("UPDATE document SET body = reverse(body) WHERE id > 4294967296");
    cycle("an update of the large rows", [0, load.large, 0]);
    // A new column makes it compare every row, so no events means that the topic folds to the table.
    load.rig.remove_state_dir();
    load.rig.execute("ALTER TABLE document ADD empty int");
    cycle("a rebuild from Kafka and a full comparison", [0; 3]);

    let Tally { records, keys, .. } = load.tally("read_committed");
    assert_eq!((records, keys), (load.rows() + load.large, load.rows()));
    report(&figures);
}

#[test]
fn a_slow_broker_takes_several_transactions_and_no_second_start() {
    let (broker, proxy) = Broker::behind_proxy();
    let load = Load::on(broker.servers());
    let bytes_a_second = (load.small * 4).max(1_000_000);
    proxy.limit_upload(bytes_a_second);
    load.rig.configure(&format!(
        "kafka.brokers = '{}'
         kafka.properties = {{ 'transaction.timeout.ms' = '{}' }}",
        proxy.address,
        TRANSACTION_TIMEOUT.as_millis()
    ));

    let (audit, peak) = load.run_once();
    let sending = Duration::from_secs(proxy.uploaded() / bytes_a_second);
    assert!(
        sending >= 2 * TRANSACTION_TIMEOUT,
        "the load is too small to need several transactions"
    );
    assert_eq!(
        audit.events() as u64,
        load.rows(),
        "one attempt publishes it all: {}",
        audit.log
    );
    assert!(peak < MEMORY_CAP_MIB, "it took {peak} MiB");
    let (committed, sent) = (load.tally("read_committed"), load.tally("read_uncommitted"));
    assert_eq!(
        [committed.records, committed.keys, sent.records],
        [load.rows(); 3],
        "nothing is aborted or repeated"
    );
    assert!(committed.transactions > 2, "{committed:?}");
    report(&format!(
        "{} rows at {bytes_a_second} bytes a second: {} transactions, {peak} MiB",
        load.rows(),
        committed.transactions
    ));
}
