//! Slow tests, which start and break servers of their own. `make soak` runs them; they need Linux.
//!
//! | Variable | Default | Meaning |
//! |---|---|---|
//! | `STRANDLINE_SOAK_SECONDS` | 600 | How long faults go on in `endurance`; in `mysql`, a quarter of that |
//! | `STRANDLINE_SOAK_ROWS` | 3000000 | The size of `large_loads`; at least 60000 |
//! | `STRANDLINE_SOAK_PARTITIONS` | 2000 | The size of `many_partitions` |
//! | `STRANDLINE_TEST_SEED` | random | The seed of the writers and of the faults |

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../it/fixtures.rs"]
mod fixtures;
#[path = "../rig/mod.rs"]
mod rig;
mod servers;
mod support;

// Tests start in the order of their names. `endurance` is the first, so that the others run beside it.
mod endurance;
mod full_disk;
mod hosted_kafka;
mod kafka_outage;
mod large_loads;
mod large_rows;
mod lock_table;
mod log;
mod lost_records;
mod many_partitions;
mod mysql;
mod new_cluster;
mod pooler;
mod postgis;
mod replicas;
mod security;
mod server_history;
mod sign_in;
mod silent_network;
mod standby;
mod unique_values;
mod wraparound;
