//! The commands that read a source or its topics, and a load in each form.

use super::site::{Site, TABLES};
use crate::Result;
use crate::usage::median_of_three;

/// The status of a `diff` that finds some.
const DIFFERENCES: i32 = 3;

pub fn each(site: &mut Site) -> Result {
    let (rows, items) = (site.origin.rows(), site.origin.items);
    let read = site.read(1)?;
    let mut connector = site.connector(TABLES)?;
    site.note("load, Avro", connector.cycle(rows)?, read);
    // MariaDB's first may read every row, while InnoDB still tidies up after the table was filled.
    let idle = median_of_three(|| connector.cycle(0))?;
    site.note("run, nothing changed", idle, read);

    let (directory, url) = (site.lab.directory()?, site.server.url().to_string());
    let out = directory.path().display().to_string();
    let consume = site.consume(&connector, rows)?;
    for (command, floor) in [
        (&["init", "--url", &url][..], read),
        (&["check"], read),
        (&["schemas", "--out", &out], read),
        (&["status"], consume),
        (&["tail", "--once"], consume),
        (&["verify"], read),
    ] {
        site.note(command[0], connector.run(command)?, floor);
    }
    connector.lose_state()?;
    site.note("run, state lost", connector.cycle(0)?, consume);

    site.update(&site.server, 1)?;
    site.server.settle("item")?;
    let read = site.read(1)?;
    site.note(
        "diff, all changed",
        connector.run_to(DIFFERENCES, &["diff"])?,
        read,
    );
    site.note("run, all changed", connector.cycle(items)?, read);
    connector.run(&["resync", "item"])?;
    site.note("run, resync", connector.cycle(items)?, read);
    site.note("teardown", connector.run(&["teardown", "--yes"])?, consume);
    Ok(())
}

pub fn formats(site: &mut Site) -> Result {
    let (rows, read) = (site.origin.rows(), site.read(1)?);
    for (work, form) in [
        ("load, flat Avro", "shape = 'flat'"),
        ("load, JSON", "format = 'json'"),
        ("load, flat JSON", "format = 'json'\nshape = 'flat'"),
    ] {
        let load = site.connector(&format!("{form}\n{TABLES}"))?.cycle(rows)?;
        site.note(work, load, read);
    }
    if site.origin.shape.has_header() {
        let document = "[[document]]\nname = 'items'\nroot = 'item'\ninclude = ['owner']";
        let mut connector = site.connector(&format!("{TABLES}\n{document}"))?;
        site.note(
            "load, documents",
            connector.cycle(rows + site.origin.items)?,
            read,
        );
    }
    Ok(())
}
