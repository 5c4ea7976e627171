//! An outbox that has filled up while no connector was running.

use crate::connector::Connector;
use crate::lab::Lab;
use crate::report::Target::AtMost;
use crate::report::Work;
use crate::usage::median_of_five;
use crate::{Result, expect, workload};

pub fn backlog(lab: &mut Lab) -> Result {
    let events = lab.rows / 4;
    let bare = median_of_five(|| {
        workload::outbox(&lab.database, events)?;
        let delete = || {
            expect(
                "deleted rows",
                lab.database
                    .copy("(DELETE FROM outbox RETURNING *)", |_| Ok(()))?,
                events,
            )
        };
        lab.meter.inside(delete)
    })?;
    let settings = "[[table]]\nname = 'public.outbox'\nmethod = 'outbox'\norder_by = 'seq'\ntopic = \
         '{name}.events'";
    let drained = median_of_five(|| {
        workload::outbox(&lab.database, events)?;
        let usage = Connector::new(lab, settings)?.cycle(events)?;
        expect(
            "rows left",
            lab.database.text("SELECT count(*) FROM outbox")?.parse()?,
            0,
        )?;
        Ok(usage)
    })?;
    lab.report.run(
        "outbox",
        Work::Backlog,
        "DELETE ... RETURNING",
        events,
        bare,
    );
    lab.report
        .run("outbox", Work::Backlog, "Strandline", events, drained);
    lab.report.ratio(
        "outbox backlog / DELETE ... RETURNING",
        drained,
        bare,
        Some(AtMost(4.0)),
    );
    lab.report.memory("outbox backlog", drained);
    lab.database.execute("DROP TABLE outbox")
}
