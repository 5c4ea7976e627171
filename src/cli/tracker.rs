//! `strandline tracker install|remove`.

use serde_json::json;

use super::Common;
use crate::error::{Kind, Result};
use crate::source::advice::{Definer, TrackerChange};

#[derive(Clone, Copy, clap::ValueEnum)]
enum TrackerAction {
    /// Create what is missing, and remove the triggers of tables that are no longer tracked
    Install,
    /// Drop the triggers, their functions and the tracker table
    Remove,
}

const EXAMPLES: &str = "\
Examples:
  strandline tracker install --url postgres://owner@db/shop
  strandline tracker install --sql > tracker.sql
  strandline tracker remove --url postgres://owner@db/shop";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Options {
    action: TrackerAction,
    /// Print the SQL for a DBA instead of running it
    #[arg(long)]
    sql: bool,
    /// Connect as the tables' owner, if the connector's role is not
    #[arg(long, env = "STRANDLINE_ADMIN_URL", hide_env_values = true)]
    url: Option<String>,
    /// On MySQL and MariaDB, let the triggers run as the installer, who must then never be dropped
    #[arg(long)]
    as_installer: bool,
    /// Do it in the peer of a two-way connector
    #[arg(long)]
    peer: bool,
}

pub(super) fn run(common: &Common, options: &Options) -> Result<()> {
    let mut config = match options.action {
        TrackerAction::Install if options.peer => common.load_agreed()?,
        _ => common.load()?,
    };
    if options.peer {
        let cause = "--peer needs a [peer] in the configuration; add one, or leave it out";
        let peer = common.peer_config(&config);
        config = peer.ok_or_else(|| Kind::Config.error(cause))?;
    }
    let mut database = common.open_source(&config)?;
    let reader = &database.role()?;
    if let Some(url) = &options.url {
        database = common.open_url(url)?;
    }
    let plan;
    let mut tracked = Vec::new();
    let (change, done) = match options.action {
        TrackerAction::Remove => (TrackerChange::Remove, "the tracker is removed".to_owned()),
        TrackerAction::Install => {
            plan = super::whole_plan(database.as_mut(), &config)?;
            let tables = plan.tables.iter().filter(|it| it.source.tracker.is_some());
            tracked.extend(tables.map(|table| table.label.as_str()));
            if tracked.is_empty() {
                return Err(Kind::Config.error(
                    "no table has method = \"tracker\"; set that first, or run `strandline \
                     tracker remove`",
                ));
            }
            let definer = if options.as_installer {
                Definer::Installer
            } else {
                Definer::Lasting
            };
            let change = TrackerChange::Install {
                tables: &plan.tables,
                reader,
                definer,
            };
            (change, format!("tracking {}", tracked.join(", ")))
        }
    };
    let script = database.tracker_script(&config.name, change)?;
    if options.sql {
        return common.print(&json!({"sql": script}), &script);
    }
    if let Err(mut error) = database.run_script(&script) {
        error.message += " (the tables' owner can run this through --url, or from --sql)";
        return Err(error);
    }
    common.print(&json!({"tracked": tracked}), done)
}
