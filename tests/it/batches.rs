//! `apply --changes` and `apply --target file:///DIR`, as a job that reads their batches sees them.

mod files;
mod job;
mod lifetime;
mod outlet;
mod random;
mod tables;

use crate::rig::Rig;
use outlet::Outlet;

#[test]
fn a_job_follows_each_sink_through_loads_resyncs_and_schema_changes() {
    lifetime::run(|source| {
        vec![
            Outlet::tables(Rig::postgres("")),
            Outlet::tables(Rig::mysql("")),
            Outlet::files(source, "avro"),
            Outlet::files(source, "jsonl"),
        ]
    });
}
