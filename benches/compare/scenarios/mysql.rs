//! The orders on MariaDB or MySQL.

use crate::connector::Connector;
use crate::lab::{LOAD_MB, Lab, ORDERS};
use crate::mysql::MySql;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::Work;
use crate::usage::{Usage, median_of_five, median_of_three};
use crate::workload::change_orders;
use crate::{Result, debezium, expect};

pub fn load_and_cycles(lab: &mut Lab) -> Result {
    let database = MySql::create()?;
    database.create_orders(lab.rows)?;
    let workload = if database.url.scheme() == "mariadb" {
        "orders on MariaDB"
    } else {
        "orders on MySQL"
    };
    let measure = |lab: &mut Lab,
                   work,
                   by: &str,
                   run: &mut dyn FnMut(&Lab) -> Result<Usage>|
     -> Result<Usage> {
        // The meter knows only PostgreSQL's processes.
        let usage = Usage {
            database_cpu_seconds: None,
            ..median_of_five(|| run(lab))?
        };
        lab.report.run(workload, work, by, lab.rows, usage);
        Ok(usage)
    };
    let connector = |lab: &Lab, settings: &str| {
        Connector::reading(lab, &database.url, "", &format!("{ORDERS}\n{settings}"))
    };

    let select = || expect("rows", database.stream("SELECT * FROM orders")?, lab.rows);
    let select = Usage {
        database_cpu_seconds: None,
        ..median_of_three(|| lab.meter.inside(select))?
    };
    lab.report
        .run(workload, Work::Read, "a bare SELECT", lab.rows, select);
    let load = measure(lab, Work::Load, "Strandline", &mut |lab| {
        connector(lab, "")?.cycle(lab.rows)
    })?;
    let peer = measure(lab, Work::Load, "Debezium, JSON", &mut |lab| {
        debezium::mysql_load(lab, &database)
    })?;
    lab.report.ratio(
        "mysql: Debezium / initial load",
        peer,
        load,
        Some(AtLeast(10.0)),
    );
    lab.report
        .memory_within("mysql: initial load", load, LOAD_MB);

    let change = change_orders("orders", 1000);
    for (method, settings, limit) in [
        ("snapshot", "", 2.0),
        (
            "timestamp",
            "method = 'timestamp'\nmodified = 'updated_at'",
            0.3,
        ),
    ] {
        let mut connector = connector(lab, settings)?;
        connector.cycle(lab.rows)?;
        let by = format!("Strandline, {method}");
        let cycle = measure(lab, Work::Cycle(0.1), &by, &mut |_| {
            connector.cycle(database.write(&change)?)
        })?;
        lab.report.ratio(
            &format!("mysql: {method}, 0.1% changed / SELECT"),
            cycle,
            select,
            Some(AtMost(limit)),
        );
        lab.report.memory(&format!("mysql: {method}"), cycle);
    }
    Ok(())
}
