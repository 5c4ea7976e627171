//! The time from a commit in the database until a `read_committed` consumer has the event.

use std::time::{Duration, Instant};

use crate::connector::Connector;
use crate::lab::Lab;
use crate::report::Target::AtMost;
use crate::{Result, floors, workload};

const INTERVAL_MS: u64 = 10;
const ROWS: u64 = 100;
/// Left out of the figures, while the broker's JVM compiles its hot paths.
const WARM_UP: u64 = 100;
const SAMPLES: u64 = 300;

pub fn commit_to_consumer(lab: &mut Lab) -> Result {
    let pause = Duration::from_millis(INTERVAL_MS);
    let [bare, _] = median_and_p99(floors::one_event_transactions(
        lab,
        WARM_UP + SAMPLES,
        pause,
    )?);
    lab.report
        .figure("bare one-event transaction, median ms", bare, None);

    workload::orders(&lab.database, "small", ROWS)?;
    let settings = format!("interval = '{INTERVAL_MS}ms'\n[[table]]\nname = 'public.small'");
    let mut connector = Connector::new(lab, &settings)?;
    connector.cycle(ROWS)?;
    let consumer = connector.follow("small")?;

    let process = connector.spawn(&["run"])?;
    let mut random = fastrand::Rng::with_seed(1);
    let mut times = Vec::new();
    for id in (ROWS + 1..).take((WARM_UP + SAMPLES) as usize) {
        // So that commits fall at any point of the connector's rhythm, not just after a cycle.
        std::thread::sleep(Duration::from_micros(random.u64(..4000 * INTERVAL_MS)));
        lab.database.execute(&format!(
            "INSERT INTO small {}",
            workload::order_rows(id, id)
        ))?;
        let committed = Instant::now();
        connector.next_event(&consumer)?;
        times.push(committed.elapsed());
    }
    process.terminate()?;
    connector.topics.expect_rows(WARM_UP + SAMPLES)?;

    let [median, p99] = median_and_p99(times);
    lab.report
        .figure("commit to consumer, median ms", median, None);
    lab.report.figure("commit to consumer, p99 ms", p99, None);
    let name = format!("median / (bare transaction + {INTERVAL_MS} ms)");
    lab.report.figure(
        &name,
        median / (bare + INTERVAL_MS as f64),
        Some(AtMost(3.0)),
    );
    lab.database.execute("DROP TABLE small")
}

/// In milliseconds, by nearest rank.
fn median_and_p99(mut times: Vec<Duration>) -> [f64; 2] {
    times.drain(..WARM_UP as usize);
    times.sort();
    [50, 99].map(|percent| times[(times.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e3)
}
