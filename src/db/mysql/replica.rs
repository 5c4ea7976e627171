//! How far a replica has applied its primary's writes, for a role that may see its status.
//!
//! Invariant: in any doubt there is no answer, and tables are swept.

use mysql_async::Row;

use super::session::Session;
use crate::error::Result;
use crate::source::Stamp;

/// A replica cannot see its primary's open transactions, so they get this long. A statement waits
/// 50 seconds for a lock by default, and has its stamp by then.
const OPEN_ON_PRIMARY_SECONDS: i64 = 60;

/// A time before which all stamps have arrived, but for those of long transactions.
pub(super) fn applied_to(session: &Session, clock: Stamp) -> Result<Option<Stamp>> {
    let statement = if session.is_mariadb {
        "SHOW ALL SLAVES STATUS"
    } else {
        "SHOW REPLICA STATUS"
    };
    let channels = match session.ask::<Row>(statement) {
        Err(failure) if failure.spares_transaction() => return Ok(None),
        channels => channels?,
    };
    let lags: Option<Vec<_>> = channels.iter().map(lag_seconds).collect();
    let longest = lags.and_then(|lags| lags.into_iter().max());
    Ok(longest.map(|lag| clock - (i64::from(lag) + OPEN_ON_PRIMARY_SECONDS) * 1_000_000))
}

/// `None` unless the channel both receives and applies.
fn lag_seconds(channel: &Row) -> Option<u32> {
    let field = |names: [&str; 2]| -> String {
        let mut values = names.iter().filter_map(|name| channel.get_opt(*name)?.ok());
        values.next().unwrap_or_default()
    };
    let is_running = field(["Slave_IO_Running", "Replica_IO_Running"]) == "Yes"
        && field(["Slave_SQL_Running", "Replica_SQL_Running"]) == "Yes";
    let lag: u32 = field(["Seconds_Behind_Master", "Seconds_Behind_Source"])
        .parse()
        .ok()?;
    // A delayed applier reports no lag while it has nothing to wait with.
    let delay: u32 = field(["SQL_Delay"; 2]).parse().ok()?;
    is_running.then_some(lag.max(delay))
}
