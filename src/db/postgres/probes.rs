//! The facts that hosted services may refuse to give. Aurora, for one, has no log positions.
//!
//! Invariant: a refused fact's stand-in makes a cycle read more or wait, and never trust more.

use std::collections::BTreeSet;

use super::session::Session;
use crate::error::Result;

struct Probe {
    /// As it stands in `server.sql` and `begin.sql`, in braces.
    name: &'static str,
    expression: &'static str,
    stand_in: &'static str,
}

/// Differs in each cycle, so that each takes the server for restarted.
const NEVER_THE_SAME: &str = "extract(epoch FROM clock_timestamp())";

const PROBES: [Probe; 7] = [
    Probe {
        name: "log position",
        expression: "CASE WHEN standby THEN pg_last_wal_replay_lsn() \
                     ELSE pg_current_wal_lsn() END - '0/0'",
        stand_in: "0",
    },
    Probe {
        name: "timeline",
        expression: "CASE WHEN NOT standby THEN left(pg_walfile_name(pg_current_wal_lsn()), 8) END",
        stand_in: "CASE WHEN NOT standby THEN 'primary' END",
    },
    Probe {
        name: "time of the last replay",
        expression: "CASE WHEN standby THEN pg_last_xact_replay_timestamp() ELSE now() END",
        stand_in: "CASE WHEN NOT standby THEN now() END",
    },
    Probe {
        name: "open transactions",
        expression: include_str!("open_transactions.sql"),
        stand_in: "NULL",
    },
    Probe {
        name: "cluster id",
        expression: "(SELECT system_identifier::text FROM pg_control_system())",
        stand_in: "'unknown'",
    },
    Probe {
        name: "start time",
        expression: "extract(epoch FROM pg_postmaster_start_time())",
        stand_in: NEVER_THE_SAME,
    },
    Probe {
        name: "time of the last crash",
        expression: "extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())",
        stand_in: NEVER_THE_SAME,
    },
];

/// The names of the probes that the server refuses.
#[derive(Default, PartialEq)]
pub(super) struct Refused(BTreeSet<&'static str>);

impl Refused {
    /// Tries each probe alone.
    pub(super) fn find(session: &Session) -> Result<Self> {
        let mut refused = BTreeSet::new();
        for Probe {
            name, expression, ..
        } in &PROBES
        {
            let query = format!("SELECT ({expression})::text FROM pg_is_in_recovery() AS standby");
            if session.try_query(&query)?.is_err() {
                refused.insert(*name);
            }
        }
        Ok(Self(refused))
    }

    pub(super) fn fill(&self, template: &str) -> String {
        let mut sql = template.to_owned();
        for probe in &PROBES {
            let expression = if self.0.contains(probe.name) {
                probe.stand_in
            } else {
                probe.expression
            };
            sql = sql.replace(&format!("{{{}}}", probe.name), expression);
        }
        sql
    }

    pub(super) fn warning(&self) -> Option<String> {
        let names = Vec::from_iter(self.0.iter().copied()).join(", ");
        (!names.is_empty()).then(|| {
            format!(
                "PostgreSQL does not tell us its {names}; cycles take the safe way, \
                 which may read more"
            )
        })
    }
}
