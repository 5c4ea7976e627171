//! One cycle over the orders after some have changed, under each method, beside a full COPY.

use crate::connector::Connector;
use crate::lab::{Lab, ORDERS};
use crate::report::Target::AtMost;
use crate::report::Work;
use crate::usage::{Usage, median_of_five, median_of_three};
use crate::workload::{self, change_orders};
use crate::{Result, expect, floors};

pub fn full_comparison(lab: &mut Lab) -> Result {
    lab.need_orders()?;
    let change = change_orders("orders", 1000);
    let plain = floors::plain_sql(lab, &change)?;
    lab.report.run(
        "orders",
        Work::Cycle(0.1),
        "plain SQL with a mirror table",
        lab.rows,
        plain,
    );
    // A filter rules out the xmin shortcut.
    let mut connector = lab.loaded_connector("where = 'true'")?;
    let full = small_cycle(lab, &mut connector, "full comparison", &change, 1.3)?;
    lab.report
        .ratio("plain SQL / full comparison", plain, full, None);
    Ok(())
}

pub fn snapshot(lab: &mut Lab) -> Result {
    let (copy, load) = (lab.copy_baseline()?, lab.load_baseline()?);
    let mut connector = lab.loaded_connector("")?;
    let idle = median_of_three(|| connector.cycle(0))?;
    lab.report.run(
        "orders",
        Work::Cycle(0.0),
        "Strandline, snapshot",
        lab.rows,
        idle,
    );
    small_cycle(
        lab,
        &mut connector,
        "snapshot",
        &change_orders("orders", 1000),
        0.5,
    )?;
    let by = "Strandline, snapshot";
    let tenth = connector.cycle(lab.database.write(&change_orders("orders", 10))?)?;
    lab.report
        .run("orders", Work::Cycle(10.0), by, lab.rows, tenth);
    lab.report
        .ratio("snapshot, 10% changed / COPY", tenth, copy, None);
    let all = median_of_five(|| {
        let changed = lab.database.write(&change_orders("orders", 1))?;
        // Otherwise the table would grow with each run, and the cycle would pay for its pruning.
        lab.database.execute("VACUUM orders")?;
        connector.cycle(changed)
    })?;
    lab.report
        .run("orders", Work::Cycle(100.0), by, lab.rows, all);
    let name = "snapshot, 100% changed / initial load";
    lab.report.ratio(name, all, load, Some(AtMost(1.3)));
    lab.discard_orders()
}

pub fn timestamp(lab: &mut Lab) -> Result {
    lab.need_orders()?;
    lab.database
        .execute("CREATE INDEX by_stamp ON orders (updated_at); ANALYZE orders")?;
    let mut connector = lab.loaded_connector("method = 'timestamp'\nmodified = 'updated_at'")?;
    small_cycle(
        lab,
        &mut connector,
        "timestamp",
        &change_orders("orders", 1000),
        0.3,
    )?;
    lab.database.execute("DROP INDEX by_stamp")
}

pub fn flag(lab: &mut Lab) -> Result {
    lab.copy_baseline()?;
    lab.database.execute(
        "ALTER TABLE orders ADD COLUMN sent text NOT NULL DEFAULT 'Y';
         CREATE INDEX ON orders (id) WHERE sent = 'N';
         ANALYZE orders",
    )?;
    let settings = "method = 'flag'\nflag = { column = 'sent', pending = 'N', done = 'Y' }";
    let mut connector = lab.loaded_connector(settings)?;
    let change = change_orders("orders", 1000).replace("SET", "SET sent = 'N',");
    small_cycle(lab, &mut connector, "flag", &change, 0.3)?;
    let pending = lab
        .database
        .text("SELECT count(*) FROM orders WHERE sent = 'N'")?;
    expect("rows still pending", pending.parse()?, 0)?;
    lab.database.execute("ALTER TABLE orders DROP COLUMN sent")
}

pub fn tracker(lab: &mut Lab) -> Result {
    lab.need_orders()?;
    let mut connector = Connector::new(lab, &format!("{ORDERS}\nmethod = 'tracker'"))?;
    connector.run(&["tracker", "install"])?;
    connector.cycle(lab.rows)?;
    small_cycle(
        lab,
        &mut connector,
        "tracker",
        &change_orders("orders", 1000),
        0.3,
    )?;
    connector.run(&["tracker", "remove"])?;
    trigger_cost(lab)
}

/// The same writes to two like tables, one of them tracked. The server does not wait for its
/// disk, so nothing hides the triggers' share.
fn trigger_cost(lab: &mut Lab) -> Result {
    let tables = ["untracked", "tracked"];
    for table in tables {
        workload::orders(&lab.database, table, 0)?;
    }
    let connector = Connector::new(
        lab,
        "[[table]]\nname = 'public.tracked'\nmethod = 'tracker'",
    )?;
    connector.run(&["tracker", "install"])?;

    let (bulk, singles) = (lab.rows / 20, lab.rows / 40);
    let bulk_insert = |table| {
        lab.database.execute(&format!("TRUNCATE {table}"))?;
        let insert = format!("INSERT INTO {table} {}", workload::order_rows(1, bulk));
        lab.meter
            .inside(|| expect("inserted rows", lab.database.write(&insert)?, bulk))
    };
    // In the server, since a round trip varies by more than a trigger costs.
    let single_updates = |table| {
        let updates = format!(
            "DO $$ BEGIN FOR n IN 1..{singles} LOOP
                 UPDATE {table} SET amount = amount + 1 WHERE id = n;
                 ASSERT FOUND;
                 COMMIT;
             END LOOP; END $$"
        );
        lab.meter.inside(|| lab.database.execute(&updates))
    };
    let inserts = tables.map(|table| median_of_three(|| bulk_insert(table)));
    let updates = tables.map(|table| median_of_three(|| single_updates(table)));

    for (name, rows, [plain, tracked]) in [
        ("bulk INSERT", bulk, inserts),
        ("one-row UPDATE", singles, updates),
    ] {
        let (plain, tracked) = (plain?, tracked?);
        lab.report.ratio(
            &format!("{name} with the tracker / without"),
            tracked,
            plain,
            None,
        );
        let micros = (tracked.seconds - plain.seconds) * 1e6 / rows as f64;
        lab.report
            .figure(&format!("{name}, microseconds added a row"), micros, None);
    }
    connector.run(&["tracker", "remove"])?;
    lab.database.execute("DROP TABLE tracked, untracked")
}

/// Reports a cycle after `change`, which touches 0.1% of the rows, against `limit` times COPY.
fn small_cycle(
    lab: &mut Lab,
    connector: &mut Connector,
    method: &str,
    change: &str,
    limit: f64,
) -> Result<Usage> {
    let (copy, work) = (lab.copy_baseline()?, Work::Cycle(0.1));
    let usage = median_of_three(|| connector.cycle(lab.database.write(change)?))?;
    lab.report.run(
        "orders",
        work,
        &format!("Strandline, {method}"),
        lab.rows,
        usage,
    );
    lab.report.ratio(
        &format!("{method}, {work} / COPY"),
        usage,
        copy,
        Some(AtMost(limit)),
    );
    Ok(usage)
}
