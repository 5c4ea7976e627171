//! Everything that users call, on each database and at three sizes, beside its floor.
//!
//! Invariant: a seed alone picks the table, so a figure can be taken on one that nobody has tuned to.

mod cells;
mod commands;
mod methods;
mod server;
mod shape;
mod sinks;
mod site;

use clap::{Args, ValueEnum};

use crate::Result;
use crate::lab::Lab;
pub use cells::Cells;
use server::Product;
use shape::Shape;
use site::{Origin, Site};

const SMALL_ROWS: u64 = 1000;

#[derive(Clone, Args)]
pub struct MatrixOptions {
    /// Picks the matrix's table: its key, order, width, text and references
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Rows of the matrix's largest table; it also runs at a tenth of that, and at 1,000
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    matrix_rows: u64,
    /// The matrix's databases, with commas between; sqlserver needs STRANDLINE_TEST_SQLSERVER
    #[arg(long, value_delimiter = ',', default_value = "postgres,mysql")]
    databases: Vec<Product>,
    /// What the matrix measures, with commas between; default: all
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Commands,
    Formats,
    Methods,
    Outbox,
    TwoWay,
    Targets,
    /// Files and HTTP
    Sinks,
}

impl Part {
    fn measure(self, site: &mut Site) -> Result {
        match self {
            Self::Commands => commands::each(site),
            Self::Formats => commands::formats(site),
            Self::Methods => methods::each(site),
            Self::Outbox => methods::outbox(site),
            Self::TwoWay => methods::two_way(site),
            Self::Targets => sinks::database(site),
            Self::Sinks => sinks::files_and_http(site),
        }
    }
}

pub fn run(lab: &mut Lab) -> Result {
    let options = lab.matrix.clone();
    let shape = Shape::of(options.seed);
    lab.report.matrix.shape = format!("Seed {}: {shape}", options.seed);
    eprintln!("  {}", lab.report.matrix.shape);
    let is_chosen = |part: &&Part| options.parts.is_empty() || options.parts.contains(part);
    let sizes = [SMALL_ROWS, options.matrix_rows / 10, options.matrix_rows];
    for rows in sizes {
        let origin = Origin::create(lab, &shape, rows)?;
        for &product in &options.databases {
            let mut site = Site::create(lab, &origin, product)?;
            for part in Part::value_variants().iter().filter(is_chosen) {
                part.measure(&mut site)?;
            }
        }
    }
    Ok(())
}
