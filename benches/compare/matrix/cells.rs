//! The matrix's results, and how they are judged. Pure.
//!
//! At the smallest size nearly all time goes to starting the process and making topics. So that time
//! is left out of the largest size's ratio.

use serde::Serialize;

use crate::report;
use crate::usage::Usage;

const MOST_TIMES_THE_FLOOR: f64 = 10.0;
const MOST_GROWTH_FOR_TENFOLD: f64 = 12.0;

#[derive(Serialize)]
pub struct Timing {
    pub rows: u64,
    #[serde(flatten)]
    pub usage: Usage,
    pub floor_seconds: f64,
}

#[derive(Serialize)]
struct Cell {
    database: String,
    work: String,
    floor: &'static str,
    /// From the smallest size up.
    timings: Vec<Timing>,
}

#[derive(Default, Serialize)]
pub struct Cells {
    pub shape: String,
    cells: Vec<Cell>,
}

impl Cells {
    pub fn add(&mut self, database: String, work: &str, floor: &'static str, timing: Timing) {
        let is_same = |cell: &&mut Cell| cell.database == database && cell.work == work;
        match self.cells.iter_mut().find(is_same) {
            Some(cell) => cell.timings.push(timing),
            None => self.cells.push(Cell {
                database,
                work: work.to_owned(),
                floor,
                timings: vec![timing],
            }),
        }
    }

    /// The worst first. A cell that lacks a size, after a failure, is left out.
    pub fn table(&self) -> String {
        let mut rows = Vec::from_iter(self.cells.iter().filter_map(Cell::row));
        if rows.is_empty() {
            return String::new();
        }
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        let header = [
            "Database", "Work", "Floor", "Small s", "Floor s", "Large s", "Floor s", "Ratio",
            "Growth", "CPU s", "RSS MB", "Met",
        ];
        let table = report::table(header, 3, rows.into_iter().map(|(_, row)| row).collect());
        format!("{}\n\n{table}", self.shape)
    }
}

impl Cell {
    fn row(&self) -> Option<(f64, [String; 12])> {
        let [small, tenth, large] = &self.timings[..] else {
            return None;
        };
        let beyond_start = (large.usage.seconds - small.usage.seconds).max(0.0);
        let ratio = beyond_start / large.floor_seconds;
        let growth = large.usage.seconds / tenth.usage.seconds;
        let is_met = ratio <= MOST_TIMES_THE_FLOOR && growth <= MOST_GROWTH_FOR_TENFOLD;
        let row = [
            self.database.clone(),
            self.work.clone(),
            self.floor.to_owned(),
            format!("{:.2}", small.usage.seconds),
            format!("{:.3}", small.floor_seconds),
            format!("{:.2}", large.usage.seconds),
            format!("{:.2}", large.floor_seconds),
            format!("{ratio:.1}"),
            format!("{growth:.1}"),
            format!("{:.2}", large.usage.cpu_seconds),
            large
                .usage
                .peak_rss_mb
                .map(|it| format!("{it:.0}"))
                .unwrap_or_default(),
            if is_met { "yes" } else { "NO" }.to_owned(),
        ];
        Some((ratio, row))
    }
}
