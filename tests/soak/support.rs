//! What several of these tests need beyond the rig.

use std::io::Write;
use std::thread;
use std::time::{Duration, Instant};

use crate::fixtures::MIXED_SHOP;
use crate::rig::{Process, Rig, Servers, shop};

/// Changes a row of each of the shop's tables, and so one under each method.
pub const CHANGE_EACH_TABLE: &str = "
    UPDATE customer SET name = name || '.' WHERE id = 1;
    UPDATE orders SET status = status || '.' WHERE id = 1;
    UPDATE order_line SET amount = amount + 1 WHERE id = 1;
    UPDATE invoice SET due = due + 1 WHERE id = 1;";
pub const EACH_TABLE_CHANGED: [&str; 4] = [
    "u customer 1",
    "u orders 1",
    "u order_line 1",
    "u invoice 1",
];

/// The shop with a method for each table, already loaded. No sweep comes round to cover a mistake.
pub fn loaded_shop(servers: Servers) -> Rig {
    let rig = Rig::on(servers, shop::SCHEMA);
    rig.capture(&MIXED_SHOP, "never");
    rig.loaded()
}

/// The number in an environment variable, or `default`.
pub fn setting(variable: &str, default: u64) -> u64 {
    let parse = |text: String| {
        text.parse()
            .unwrap_or_else(|_| panic!("{variable} must be a whole number"))
    };
    std::env::var(variable).map_or(default, parse)
}

/// Shows figures even when the test passes, which `eprintln!` would not.
pub fn report(figures: &str) {
    std::io::stderr()
        .write_all(format!("\n{figures}\n").as_bytes())
        .unwrap();
}

/// The rig's `wait_until`, for a server's start or a large load.
#[track_caller]
pub fn wait_long(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(600);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// How many cycles with events `run` has logged.
pub fn publications(connector: &Process) -> usize {
    let log = connector.log();
    log.lines()
        .filter(|line| line.contains("published") && line.contains("events="))
        .count()
}
