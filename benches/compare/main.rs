//! Strandline beside its floors, plain SQL and Debezium, on the same servers and the same rows.
//!
//! Invariant: a run is reported only after its output has been counted, and a ratio is only ever
//! taken between runs of one invocation. A missed target is a result; a missed row is a failure.

mod chart;
mod connector;
mod database;
mod debezium;
mod floors;
mod kafka;
mod lab;
mod matrix;
mod mq_bridge;
mod mysql;
mod receiver;
mod relay;
mod report;
mod scenarios;
mod sqlserver;
mod usage;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::lab::Lab;
use crate::matrix::MatrixOptions;
use crate::scenarios::{LogOptions, Scenario};

type Result<T = (), E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

/// Measures Strandline. `make bench ARGS="..."` starts the servers and runs this.
#[derive(Parser)]
struct Options {
    /// What to run; default: all but debezium-avro and sqlserver
    scenarios: Vec<Scenario>,
    /// Rows of the orders table; the other workloads scale with it
    #[arg(long, default_value_t = 2_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    rows: u64,
    /// Tables of the many-tables scenario
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u64).range(10..))]
    tables: u64,
    #[command(flatten)]
    log: LogOptions,
    #[command(flatten)]
    matrix: MatrixOptions,
    /// The binary to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_strandline"))]
    binary: PathBuf,
    /// Where to write results.json and chart.svg
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let options = Options::parse();
    if !options.bench {
        eprintln!("The benchmark is not a test: run `make bench`.");
        return ExitCode::SUCCESS;
    }
    run(options).unwrap_or_else(|error| {
        eprintln!("error: {}", with_causes(&*error));
        ExitCode::FAILURE
    })
}

fn run(options: Options) -> Result<ExitCode> {
    let chosen = |scenario: &&Scenario| match options.scenarios.as_slice() {
        [] => ![Scenario::DebeziumAvro, Scenario::Sqlserver].contains(scenario),
        named => named.contains(scenario),
    };
    let mut lab = Lab::new(&options)?;
    for scenario in Scenario::value_variants().iter().filter(chosen) {
        eprintln!("{scenario}");
        if let Err(error) = scenario.run(&mut lab) {
            lab.report
                .fail(format!("{scenario}: {}", with_causes(&*error)));
            lab.discard_orders()?;
        }
        // After every step, so that an interrupted benchmark leaves its results so far.
        lab.report.save(&options.out)?;
    }
    println!("{}", lab.report);
    eprintln!(
        "results.json and chart.svg are in {}",
        options.out.display()
    );
    Ok(ExitCode::from(u8::from(lab.report.has_failures())))
}

fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}

/// The check behind every figure.
fn expect(what: &str, found: u64, expected: u64) -> Result {
    if found != expected {
        return Err(format!("expected {expected} {what}, found {found}").into());
    }
    Ok(())
}
