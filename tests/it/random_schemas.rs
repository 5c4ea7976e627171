//! Random schemas under random writes, copied by `apply` into the source's own DDL.
//!
//! Invariant: after each cycle the target equals the source, byte for byte. `apply` may stop only where no order of
//! single statements exists. Then it has changed nothing, it names a constraint, and its advice works.
//!
//! `STRANDLINE_SCHEMAS=0..2000 cargo test --test it random_schemas -- --nocapture` runs it for longer.

mod batch;
pub mod cache;
pub mod oracle;
pub mod rows;
pub mod schema;
mod tally;
pub mod values;
pub mod writes;

use std::ops::Range;
use std::sync::Mutex;
use std::thread;

use batch::Batch;
use tally::Tally;

/// Batches that run side by side, since each often waits for a server.
const WORKERS: usize = 2;
/// With fewer seeds than this, some kind of case may be missing by chance.
const ENOUGH_SEEDS: u64 = 48;

fn seeds() -> Range<u64> {
    crate::rig::seeds("STRANDLINE_SCHEMAS", ENOUGH_SEEDS)
}

#[test]
fn the_target_equals_the_source_or_apply_names_the_constraint_that_forbids_it() {
    let seeds: Vec<_> = seeds().collect();
    let batches = Mutex::new(seeds.chunk_by(|a, b| batch::number(*a) == batch::number(*b)));
    let next = || batches.lock().unwrap().next();
    let tally = Tally::default();
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                while let Some(seeds) = next() {
                    Batch::new(seeds, &tally).run();
                }
            });
        }
    });
    println!("{tally}");
    tally.assert_no_failure();
    if seeds.len() as u64 >= ENOUGH_SEEDS {
        tally.assert_coverage();
    }
}
