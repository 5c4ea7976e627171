//! `apply --changes` into SQL Server.

#![allow(dead_code, reason = "the job and its outlets also serve other tests")]

#[path = "../it/batches/job.rs"]
mod job;
#[path = "../it/batches/lifetime.rs"]
mod lifetime;
#[path = "../it/batches/outlet.rs"]
mod outlet;

use crate::rig::Rig;
use outlet::Outlet;

#[test]
fn a_job_follows_change_tables_through_loads_resyncs_and_schema_changes() {
    lifetime::run(|_| vec![Outlet::tables(Rig::sqlserver(""))]);
}
