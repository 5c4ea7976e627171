//! mq-bridge, a peer in Rust: bare rows as JSON, at least once, with no transaction and no mirror.
//!
//! It is timed as a whole process, like Strandline. That includes the start of Python, whose package
//! is the only build that can be fetched.

use std::fs::File;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::lab::{Lab, fetched, log_tail};
use crate::usage::Usage;
use crate::{Result, expect};

const PROGRAM: &str =
    "import json, sys, mq_bridge; mq_bridge.Route.from_config(json.loads(sys.argv[1])).run()";

/// Pages through the orders by their key.
pub fn load(lab: &Lab) -> Result<Usage> {
    let (topics, directory) = (lab.topics()?, lab.directory()?);
    // PostgreSQL would compile its query anew for each page, which takes ten times the query.
    let url = format!("{}?options=-c%20jit%3Doff", lab.database.url);
    let route = json!({
        "input": {"sqlx": {
            "url": url, "table": "orders", "cursor_column": "id",
        }},
        "output": {"kafka": {
            "url": lab.brokers, "topic": topics.create("orders")?, "create_topic": false,
            "producer_options": [["compression.type", "lz4"]],
        }},
        "batch_size": 8192,
        "concurrency": lab.report.cores,
        "exit_on_empty": true,
    });
    let log = directory.path().join("log");
    let process = lab.meter.spawn(
        Command::new("python3")
            .args(["-c", PROGRAM, &route.to_string()])
            .env("PYTHONPATH", fetched("mq-bridge")?)
            .stdout(Stdio::null())
            .stderr(File::create(&log)?),
    )?;
    let (status, usage) = process.wait()?;
    if !status.success() {
        return Err(format!("mq-bridge: {status}\n{}", log_tail(&log)).into());
    }
    expect("records", topics.consume_all()?, lab.rows)?;
    Ok(usage)
}
