//! Data of other shapes than the orders: related, wide, and spread over many tables.

use crate::connector::Connector;
use crate::lab::Lab;
use crate::relay::StatementCounter;
use crate::report::Target::AtMost;
use crate::report::Work;
use crate::usage::median_of_three;
use crate::workload::{self, change_orders};
use crate::{Result, floors};

pub fn stream(lab: &mut Lab) -> Result {
    let rows = workload::sales(&lab.database, lab.rows)?;
    let stream = "[[stream]]
                  topic = '{name}.sales'
                  tables = ['public.sales', 'public.sale_lines']";
    let lines = "UPDATE sale_lines SET quantity = quantity + 1 WHERE sale_id % 1000 = 0";
    let changes = [&change_orders("sales", 1000), lines];
    load_and_change(
        lab,
        "stream",
        &["sales", "sale_lines"],
        stream,
        rows,
        &changes,
    )
}

pub fn wide(lab: &mut Lab) -> Result {
    let rows = lab.rows / 10;
    workload::profiles(&lab.database, rows)?;
    let change = "UPDATE profiles SET count_1 = count_1 + 1 WHERE serial % 1000 = 0";
    load_and_change(lab, "wide", &["profiles"], "", rows, &[change])
}

/// `changes` together touch 0.1% of the rows.
fn load_and_change(
    lab: &mut Lab,
    workload: &'static str,
    tables: &[&str],
    streams: &str,
    rows: u64,
    changes: &[&str],
) -> Result {
    let copy = floors::copy(lab, &lab.database, tables, rows)?;
    lab.report
        .run(workload, Work::Read, "COPY alone", rows, copy);
    let entry = |table| format!("[[table]]\nname = 'public.{table}'\n");
    let mut connector = Connector::new(
        lab,
        &(tables.iter().map(entry).collect::<String>() + streams),
    )?;
    let load = connector.cycle(rows)?;
    let cycle = median_of_three(|| {
        connector.cycle(
            changes
                .iter()
                .map(|sql| lab.database.write(sql))
                .sum::<Result<u64>>()?,
        )
    })?;
    for (work, usage) in [(Work::Load, load), (Work::Cycle(0.1), cycle)] {
        lab.report.run(workload, work, "Strandline", rows, usage);
        lab.report
            .ratio(&format!("{workload}, {work} / COPY"), usage, copy, None);
    }
    lab.report
        .memory(&format!("{workload}, initial load"), load);
    lab.database
        .execute(&format!("DROP TABLE {}", tables.join(", ")))
}

pub fn many_tables(lab: &mut Lab) -> Result {
    const FEW: u64 = 5;
    let many = lab.tables;
    let baseline = idle_cycles(lab, "few tables", FEW)?;
    let measured = idle_cycles(lab, "many tables", many)?;
    for (case, few, idle) in [
        ("idle", &baseline[0], &measured[0]),
        ("other tables written", &baseline[1], &measured[1]),
    ] {
        let limit = few.statements as f64;
        lab.report
            .figure(&format!("{case}: statements for {FEW} tables"), limit, None);
        let name = format!("{case}: statements for {many} tables");
        lab.report
            .figure(&name, idle.statements as f64, Some(AtMost(limit)));
        let name = format!("{case}: Kafka transactions for {many} tables");
        lab.report
            .figure(&name, idle.transactions as f64, Some(AtMost(0.0)));
    }
    Ok(())
}

/// What a whole `run --once` with nothing to publish asked of the servers.
struct Idle {
    statements: u64,
    transactions: i64,
}

/// One cycle on a server at rest, and one after a write to a table that is not published.
fn idle_cycles(lab: &mut Lab, workload: &'static str, tables: u64) -> Result<[Idle; 2]> {
    const ROWS_EACH: u64 = 100;
    let rows = tables * ROWS_EACH;
    let database = lab.another_database()?;
    for table in 1..=tables {
        workload::orders(&database, &format!("small_{table}"), ROWS_EACH)?;
    }
    database.execute("CREATE TABLE elsewhere (n integer); ANALYZE")?;
    let counter = StatementCounter::start(&database.url)?;
    let mut connector =
        Connector::reading(lab, &counter.url, "", "[[table]]\nname = 'public.small_*'")?;

    let start = connector.topics.bookkeeping_ends()?;
    let load = connector.cycle(rows)?;
    if counter.take() == 0 || connector.topics.transactions_since(&start)? == 0 {
        return Err(
            "the counters saw nothing of the load, so their zeros would mean nothing".into(),
        );
    }
    lab.report
        .run(workload, Work::Load, "Strandline", rows, load);
    if tables == lab.tables {
        let topic = |table| format!("{}.public.small_{table}", connector.topics.prefix);
        let bare = floors::topics_and_schemas(lab, topic, tables)?;
        let by = "their topics and schemas alone";
        lab.report.run(workload, Work::Load, by, rows, bare);
        let name = format!("{tables} new tables / {by}");
        lab.report.ratio(&name, load, bare, Some(AtMost(1.3)));
    }

    let mut idle = |by| -> Result<Idle> {
        let start = connector.topics.bookkeeping_ends()?;
        lab.report
            .run(workload, Work::Cycle(0.0), by, rows, connector.cycle(0)?);
        let transactions = connector.topics.transactions_since(&start)?;
        Ok(Idle {
            statements: counter.take(),
            transactions,
        })
    };
    let at_rest = idle("Strandline")?;
    database.execute("INSERT INTO elsewhere VALUES (1)")?;
    Ok([at_rest, idle("Strandline, other tables written")?])
}
