//! `strandline parked`.

use serde::Serialize;
use serde_json::{Value, json};

use super::Common;
use super::report::counted;
use super::sinks::http::{NEED, NameOption, refuse};
use super::target::{Destination, TargetOptions};
use crate::apply::{self, ParkedRow};
use crate::error::Result;
use crate::target::Settings;

const EXAMPLES: &str = "\
Examples:
  strandline parked --target postgres://reader@replica/shop
  strandline parked --target postgres://reader@archive/shop --history --json
  strandline parked --target https://api.example.com/v1";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    #[command(flatten)]
    target: TargetOptions,
    /// List the rows of `apply --history`
    #[arg(long)]
    history: bool,
    #[command(flatten)]
    name: NameOption,
}

#[derive(Serialize)]
struct Listed<'a> {
    table: String,
    key: Value,
    operation: &'static str,
    /// When the source was read, in milliseconds since 1970.
    read_ms: i64,
    cause: &'a str,
    remedy: String,
}

impl<'a> Listed<'a> {
    fn of(row: &'a ParkedRow) -> Self {
        Self {
            table: row.table.to_string(),
            key: serde_json::from_str(&row.key).unwrap_or_else(|_| row.key.as_str().into()),
            operation: row.operation(),
            read_ms: row.read_at() / 1000,
            cause: row.cause(),
            remedy: row.remedy(),
        }
    }

    fn text(&self) -> String {
        let Self {
            table,
            key,
            operation,
            remedy,
            ..
        } = self;
        let cause = self.cause.replace(char::is_control, " ");
        format!("{table} {key}: {operation}\n  cause: {cause}\n  remedy: {remedy}\n")
    }
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    let config = common.load_for_subscriber()?;
    let rows = if options.target.destination() == Destination::Http {
        refuse(
            options.history.then_some("--history"),
            "a database as --target",
        )?;
        let url = &options.target.target;
        apply::http::parked_rows(&options.name.destination(&config, url, common.timeout)?)?
    } else {
        refuse(options.name.given(), NEED)?;
        let settings = Settings {
            connector: config.name.clone(),
            history: options.history,
            ..Settings::default()
        };
        let open = options.target.opener(settings, common.timeout)?;
        apply::parked_rows(open()?.as_mut(), &config.name)?
    };
    let listed = Vec::from_iter(rows.iter().map(Listed::of));
    let text = String::from_iter(listed.iter().map(Listed::text));
    let total = counted(rows.len() as u64, "parked row");
    common.print(&json!({"parked": listed}), text + &total)
}
