//! Work of a connector that keeps running.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::connector::Connector;
use crate::lab::Lab;
use crate::report::Target::AtMost;
use crate::workload::{self, change_orders};
use crate::{Result, expect, floors};

const PARTITIONS: u64 = 50;
const SAMPLES: u64 = 5;
const PATIENCE: Duration = Duration::from_secs(600);

/// A cycle after 0.1% of one partition has changed, by the connector's own metric, which includes
/// the commit.
pub fn skip_quiet(lab: &mut Lab) -> Result {
    lab.need_orders()?;
    workload::partitioned_orders(&lab.database, "parted", lab.rows, PARTITIONS)?;
    let copy = floors::copy(lab, &lab.database, &["(TABLE parted)"], lab.rows)?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let settings = format!(
        "interval = '2s'\nhttp.listen = '{address}'\n[[table]]\nname = \
         'public.parted'\nskip_quiet = true\nsweep = '1h'"
    );
    let mut connector = Connector::new(lab, &settings)?;
    connector.cycle(lab.rows)?;
    let consumer = connector.follow("parted")?;
    let process = connector.spawn(&["run"])?;
    let totals = || cycle_totals(&format!("http://{address}/metrics"));
    let mut times = Vec::new();
    let mut changed = 0;
    for partition in 0..SAMPLES {
        let earlier = totals().map_or(0, |(cycles, _)| cycles);
        wait_for("a cycle", || {
            totals().is_some_and(|(cycles, _)| cycles > earlier)
        })?;
        let (cycles, seconds) = totals().ok_or("/metrics has gone")?;
        let rows = lab
            .database
            .write(&change_orders(&format!("parted_{partition}"), 1000))?;
        // The server passes a session's counts on when it next falls idle, at most once a second.
        lab.database.execute("SELECT pg_sleep(1)")?;
        (0..rows).try_for_each(|_| connector.next_event(&consumer))?;
        changed += rows;
        wait_for("the cycle's end", || {
            totals().is_some_and(|(now, _)| now > cycles)
        })?;
        let (cycles_after, seconds_after) = totals().ok_or("/metrics has gone")?;
        expect("cycles for one change", cycles_after - cycles, 1)?;
        times.push(seconds_after - seconds);
    }
    process.terminate()?;
    connector.topics.expect_rows(changed)?;
    times.sort_by(f64::total_cmp);
    let median = times[times.len() / 2];
    lab.report
        .figure("skip_quiet, a cycle in ms", median * 1e3, None);
    lab.report.figure(
        &format!("skip_quiet, one partition of {PARTITIONS} / COPY"),
        median / copy.seconds,
        Some(AtMost(0.05)),
    );
    lab.database.execute("DROP TABLE parted")
}

/// How many cycles have finished, and how long they took together.
fn cycle_totals(url: &str) -> Option<(u64, f64)> {
    let page = reqwest::blocking::get(url).ok()?.text().ok()?;
    let value = |name: &str| {
        page.lines()
            .find(|line| line.starts_with(name))?
            .rsplit(' ')
            .next()
    };
    Some((
        value("strandline_cycle_duration_seconds_count")?
            .parse()
            .ok()?,
        value("strandline_cycle_duration_seconds_sum")?
            .parse()
            .ok()?,
    ))
}

pub fn takeover(lab: &mut Lab) -> Result {
    lab.need_orders()?;
    let (few, many) = (lab.rows / 100, lab.rows * 10);
    workload::orders(&lab.database, "few", few)?;
    let [handed_over, small] = seconds_to_take_over(lab, "few", few)?;
    workload::tenfold_orders(&lab.database, "many", lab.rows)?;
    let [_, large] = seconds_to_take_over(lab, "many", many)?;
    let name = format!("takeover after SIGTERM at {few} rows, seconds");
    lab.report.figure(&name, handed_over, Some(AtMost(1.0)));
    lab.report
        .figure(&format!("takeover at {few} rows, seconds"), small, None);
    lab.report.figure(
        &format!("takeover at {many} rows, seconds"),
        large,
        Some(AtMost((small * 10.0).floor() / 10.0 + 1.0)),
    );
    Ok(())
}

/// From killing the leader until its standby has published a new row. Under `snapshot` the cycle
/// itself would be a scan.
/// After SIGTERM to the leader, and after a kill.
fn seconds_to_take_over(lab: &Lab, table: &str, rows: u64) -> Result<[f64; 2]> {
    lab.database.execute(&format!(
        "CREATE INDEX ON {table} (updated_at); ANALYZE {table}"
    ))?;
    let settings = format!(
        "[[table]]\nname = 'public.{table}'\nmethod = 'timestamp'\nmodified = 'updated_at'\nsweep \
         = 'never'"
    );
    let connector = Connector::new(lab, &settings)?;
    connector.run(&["run", "--once"])?;
    let consumer = connector.follow(table)?;
    let change = || {
        lab.database.execute(&format!(
            "UPDATE {table} SET updated_at = now() WHERE id = {rows}"
        ))
    };

    let leader = connector.spawn(&["run"])?;
    change()?;
    connector.next_event(&consumer)?;
    let warm_standby = |home: &Path| -> Result<_> {
        let failpoint = |suffix| home.join(format!("standby-current.{suffix}"));
        fs::write(failpoint("pause"), "")?;
        let standby = connector.spawn_in(home, &["run"])?;
        wait_for("the standby's mirror", || failpoint("reached").exists())?;
        fs::remove_file(failpoint("pause"))?;
        Ok(standby)
    };
    let seconds_to_next_event = |since: Instant| -> Result<f64> {
        change()?;
        connector.next_event(&consumer)?;
        Ok(since.elapsed().as_secs_f64())
    };
    let homes = [lab.directory()?, lab.directory()?];

    let successor = warm_standby(homes[0].path())?;
    let signalled = Instant::now();
    leader.terminate()?;
    let after_sigterm = seconds_to_next_event(signalled)?;

    let standby = warm_standby(homes[1].path())?;
    drop(successor);
    let after_kill = seconds_to_next_event(Instant::now())?;
    standby.terminate()?;
    lab.database.execute(&format!("DROP TABLE {table}"))?;
    Ok([after_sigterm, after_kill])
}

fn wait_for(what: &str, mut condition: impl FnMut() -> bool) -> Result {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > PATIENCE {
            return Err(format!("waited in vain for {what}").into());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}
