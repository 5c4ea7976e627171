//! The orders on SQL Server.

use crate::connector::Connector;
use crate::lab::{Lab, ORDERS};
use crate::report::Target::AtMost;
use crate::report::Work;
use crate::sqlserver::SqlServer;
use crate::usage::{Usage, median_of_three};
use crate::{Result, expect};

const WORKLOAD: &str = "orders on SQL Server";

pub fn load(lab: &mut Lab) -> Result {
    let database = SqlServer::create()?;
    database.create_orders(lab.rows)?;
    // The meter knows only PostgreSQL's processes.
    let ours_alone = |usage| Usage {
        database_cpu_seconds: None,
        ..usage
    };
    let select = || expect("rows", database.stream("SELECT * FROM orders")?, lab.rows);
    let select = ours_alone(median_of_three(|| lab.meter.inside(select))?);
    lab.report
        .run(WORKLOAD, Work::Read, "a bare SELECT", lab.rows, select);
    let load = ours_alone(median_of_three(|| {
        Connector::reading(lab, &database.url, "", ORDERS)?.cycle(lab.rows)
    })?);
    lab.report
        .run(WORKLOAD, Work::Load, "Strandline", lab.rows, load);
    lab.report.ratio(
        "sqlserver: initial load / SELECT",
        load,
        select,
        Some(AtMost(2.5)),
    );
    lab.report.memory("sqlserver: initial load", load);
    Ok(())
}
