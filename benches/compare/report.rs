//! The results: runs as they were measured, and the figures drawn from them, beside their targets.

use std::path::Path;
use std::{fmt, fs};

use serde::{Serialize, Serializer};

use crate::matrix::Cells;
use crate::usage::Usage;
use crate::{Result, chart};

const MEMORY_LIMIT_MB: f64 = 128.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Read,
    Load,
    Rebuild,
    Apply,
    Backlog,
    /// A cycle after this percentage of the rows was changed.
    Cycle(f64),
}

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Read => f.pad("full read"),
            Self::Load => f.pad("initial load"),
            Self::Rebuild => f.pad("lost state"),
            Self::Apply => f.pad("into a table"),
            Self::Backlog => f.pad("backlog"),
            Self::Cycle(percent) => f.pad(&format!("{percent}% changed")),
        }
    }
}

impl Serialize for Work {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Serialize)]
pub struct Run {
    pub workload: &'static str,
    pub work: Work,
    pub by: String,
    /// Rows in the tables, changed or not.
    pub rows: u64,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Serialize)]
struct Figure {
    name: String,
    value: f64,
    target: Option<Target>,
    met: Option<bool>,
}

#[derive(Serialize)]
pub struct Report {
    pub rows: u64,
    pub cores: usize,
    processor: String,
    postgres: String,
    pub runs: Vec<Run>,
    figures: Vec<Figure>,
    pub matrix: Cells,
    failures: Vec<String>,
}

impl Report {
    pub fn new(rows: u64, postgres: String) -> Result<Self> {
        let cpus = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpus
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        Ok(Self {
            rows,
            cores: std::thread::available_parallelism()?.get(),
            processor: model
                .map_or(std::env::consts::ARCH, |(_, name)| name)
                .to_owned(),
            postgres,
            runs: Vec::new(),
            figures: Vec::new(),
            matrix: Cells::default(),
            failures: Vec::new(),
        })
    }

    pub fn run(&mut self, workload: &'static str, work: Work, by: &str, rows: u64, usage: Usage) {
        eprintln!("  {workload}, {work}, {by}: {:.2} s", usage.seconds);
        self.runs.push(Run {
            workload,
            work,
            by: by.to_owned(),
            rows,
            usage,
        });
    }

    pub fn figure(&mut self, name: &str, value: f64, target: Option<Target>) {
        let met = target.map(|target| match target {
            Target::AtMost(limit) => value <= limit,
            Target::AtLeast(limit) => value >= limit,
        });
        self.figures.push(Figure {
            name: name.to_owned(),
            value,
            target,
            met,
        });
    }

    /// The time of `run` as a multiple of the time of `baseline`.
    pub fn ratio(&mut self, name: &str, run: Usage, baseline: Usage, target: Option<Target>) {
        self.figure(name, run.seconds / baseline.seconds, target);
    }

    pub fn memory(&mut self, name: &str, run: Usage) {
        self.memory_within(name, run, MEMORY_LIMIT_MB);
    }

    pub fn memory_within(&mut self, name: &str, run: Usage, limit_mb: f64) {
        let target = Some(Target::AtMost(limit_mb));
        match run.peak_rss_mb {
            Some(peak) => self.figure(&format!("{name}, peak RSS in MB"), peak, target),
            None => self.fail(format!("{name}: /proc gave no peak RSS")),
        }
    }

    pub fn fail(&mut self, failure: String) {
        eprintln!("  failed");
        self.failures.push(failure);
    }

    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn save(&self, directory: &Path) -> Result {
        fs::create_dir_all(directory)?;
        fs::write(
            directory.join("results.json"),
            serde_json::to_string_pretty(self)? + "\n",
        )?;
        Ok(fs::write(directory.join("chart.svg"), chart::draw(self))?)
    }

    fn runs_table(&self) -> String {
        let header = [
            "Workload", "Work", "By", "Seconds", "Rows/s", "CPU s", "DB CPU s", "RSS MB",
        ];
        let rows = self.runs.iter().map(
            |Run {
                 workload,
                 work,
                 by,
                 rows,
                 usage,
             }| {
                [
                    workload.to_string(),
                    work.to_string(),
                    by.clone(),
                    format!("{:.2}", usage.seconds),
                    format!("{:.0}", *rows as f64 / usage.seconds),
                    format!("{:.2}", usage.cpu_seconds),
                    usage
                        .database_cpu_seconds
                        .map_or("?".to_owned(), |cpu| format!("{cpu:.2}")),
                    usage
                        .peak_rss_mb
                        .map(|peak| format!("{peak:.0}"))
                        .unwrap_or_default(),
                ]
            },
        );
        table(header, 3, rows.collect())
    }

    fn figures_table(&self) -> String {
        let rows = self.figures.iter().map(|figure| {
            let target = figure.target.map_or(String::new(), |target| match target {
                Target::AtMost(limit) => format!("at most {limit}"),
                Target::AtLeast(limit) => format!("at least {limit}"),
            });
            let met = figure.met.map_or("", |met| if met { "yes" } else { "NO" });
            let decimals = if figure.value.fract() == 0.0 || figure.value >= 100.0 {
                0
            } else {
                2
            };
            [
                figure.name.clone(),
                format!("{:.decimals$}", figure.value),
                target,
                met.to_owned(),
            ]
        });
        table(["Figure", "Value", "Target", "Met"], 1, rows.collect())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            rows,
            cores,
            processor,
            postgres,
            ..
        } = self;
        writeln!(
            f,
            "\n{rows} orders; {cores} cores of {processor}; PostgreSQL {postgres}\n"
        )?;
        for table in [self.runs_table(), self.figures_table(), self.matrix.table()] {
            if !table.is_empty() {
                writeln!(f, "{table}")?;
            }
        }
        self.failures
            .iter()
            .try_for_each(|failure| writeln!(f, "FAILED {failure}"))
    }
}

/// An aligned Markdown table. The columns after the first `labels` are set to the right.
pub fn table<const N: usize>(
    header: [&str; N],
    labels: usize,
    mut rows: Vec<[String; N]>,
) -> String {
    use std::array::from_fn;
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(0, header.map(str::to_owned));
    let widths: [usize; N] = from_fn(|i| rows.iter().map(|row| row[i].len()).max().unwrap_or(0));
    rows.insert(
        1,
        from_fn(|i| "-".repeat(widths[i] - 1) + if i < labels { "-" } else { ":" }),
    );
    let line = |row: &[String; N]| {
        let cells: [String; N] = from_fn(|i| match (&row[i], widths[i]) {
            (cell, width) if i < labels => format!("{cell:<width$}"),
            (cell, width) => format!("{cell:>width$}"),
        });
        format!("| {} |\n", cells.join(" | "))
    };
    rows.iter().map(line).collect()
}
