//! One SVG from the results: the initial load and a small cycle, as bars that start at zero.

use crate::report::{Report, Run, Work};

const WIDTH: usize = 760;
const LINE: usize = 26;
const BARS_LEFT: f64 = 250.0;
const LONGEST_BAR: f64 = 370.0;

pub fn draw(report: &Report) -> String {
    let mut lines = Vec::new();
    for (work, title) in [
        (Work::Load, "Initial load"),
        (Work::Cycle(0.1), "A cycle, 0.1% changed"),
    ] {
        let shown = |run: &&Run| run.workload == "orders" && [work, Work::Read].contains(&run.work);
        let mut runs: Vec<_> = report.runs.iter().filter(shown).collect();
        runs.sort_by(|a, b| a.usage.seconds.total_cmp(&b.usage.seconds));
        if let Some(slowest) = runs
            .last()
            .filter(|_| runs.iter().any(|run| run.work == work))
        {
            lines.push(format!(r#"<text x="16" font-weight="bold">{title}</text>"#));
            lines.extend(runs.iter().map(|run| bar(run, slowest.usage.seconds)));
            lines.push(String::new());
        }
    }
    let Report { rows, cores, .. } = report;
    lines.push(format!(
        r##"<text x="16" fill="#57606a">{rows} orders, on {cores} cores shared with the servers. Time and the connector's peak RSS; shorter is better.</text>"##
    ));

    let height = (lines.len() + 1) * LINE;
    let place = |(line, y)| format!("<g transform=\"translate(0 {y})\">{line}</g>\n");
    let body: String = lines
        .iter()
        .zip((LINE..).step_by(LINE))
        .map(place)
        .collect();
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Strandline beside its floors and peers</title>
<rect width="100%" height="100%" fill="#ffffff"/>
{body}</svg>
"##
    )
}

fn bar(run: &Run, slowest: f64) -> String {
    let (by, seconds) = (&run.by, run.usage.seconds);
    let memory = run
        .usage
        .peak_rss_mb
        .map(|peak| format!(", {peak:.0} MB"))
        .unwrap_or_default();
    let length = (seconds / slowest * LONGEST_BAR).max(1.0);
    let colour = if by.starts_with("Strandline") {
        "#0969da"
    } else {
        "#afb8c1"
    };
    let (name_right, value_left) = (BARS_LEFT - 8.0, BARS_LEFT + length + 8.0);
    format!(
        r#"<text x="{name_right}" text-anchor="end">{by}</text><rect x="{BARS_LEFT}" y="-14" width="{length:.1}" height="18" fill="{colour}"/><text x="{value_left:.1}">{seconds:.2} s{memory}</text>"#
    )
}
