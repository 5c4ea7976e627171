//! The orders in two databases, which one connector keeps equal.

use crate::connector::Connector;
use crate::lab::{Lab, ORDERS};
use crate::report::Target::AtMost;
use crate::report::Work;
use crate::usage::median_of_three;
use crate::workload::{self, change_orders};
use crate::{Result, expect};

pub fn cycle(lab: &mut Lab) -> Result {
    let change = change_orders("orders", 1000);
    let work = Work::Cycle(0.1);
    let mut one_way = lab.loaded_connector("")?;
    let one_way = median_of_three(|| one_way.cycle(lab.database.write(&change)?))?;
    lab.report
        .run("orders", work, "Strandline, one-way", lab.rows, one_way);

    // Both sides begin with the same rows.
    lab.discard_orders()?;
    lab.need_orders()?;
    let peer = lab.another_database()?;
    workload::orders(&peer, "orders", lab.rows)?;
    let url = toml::Value::from(peer.url.as_str());
    let settings =
        format!("peer = {{ url = {url}, conflict = 'latest' }}\n{ORDERS}\nmodified = 'updated_at'");
    let mut connector = Connector::new(lab, &settings)?;
    let first = connector.cycle(lab.rows)?;
    lab.report
        .run("orders", Work::Load, "Strandline, two-way", lab.rows, first);
    lab.report.memory("two-way, first cycle", first);
    let copy = lab.copy_baseline()?;
    lab.report.ratio(
        "two-way, first cycle / COPY",
        first,
        copy,
        Some(AtMost(8.0)),
    );

    let of_other_rows = change.replace("= 0", "= 500");
    let two_way = median_of_three(|| {
        connector.cycle(lab.database.write(&change)? + peer.write(&of_other_rows)?)
    })?;
    let cents = "SELECT (100 * sum(amount))::bigint FROM orders";
    expect(
        "the peer's cents",
        peer.text(cents)?.parse()?,
        lab.database.text(cents)?.parse()?,
    )?;
    lab.report.run(
        "orders",
        work,
        "Strandline, two-way, on each side",
        lab.rows,
        two_way,
    );
    lab.report
        .ratio("two-way / one-way", two_way, one_way, Some(AtMost(3.0)));
    lab.report.memory("two-way", two_way);
    lab.discard_orders()
}
