//! One scenario in portable SQL, as a named test for each database and each form of records.
//!
//! Invariant: the server gets a scenario's SQL as it is written. What has no portable spelling is asked of [`Database`].
//!
//! A test target that has scenarios defines `case!`, which says whether a case is one of its tests.

use super::{Database, Rig};

/// A database and a form of records. The other forms are on PostgreSQL, and the other databases have Avro envelopes.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub database: Database,
    form: &'static str,
}

impl Case {
    pub fn postgres() -> Self {
        Self::on(Database::Postgres)
    }

    pub fn mysql() -> Self {
        Self::on(Database::MySql)
    }

    pub fn sqlserver() -> Self {
        Self::on(Database::SqlServer)
    }

    pub fn json() -> Self {
        Self {
            form: "format = 'json'",
            ..Self::postgres()
        }
    }

    pub fn flat() -> Self {
        Self {
            form: "shape = 'flat'",
            ..Self::postgres()
        }
    }

    pub fn flat_json() -> Self {
        Self {
            form: "format = 'json'\nshape = 'flat'",
            ..Self::postgres()
        }
    }

    fn on(database: Database) -> Self {
        Self { database, form: "" }
    }

    /// With JSON, no registry is named.
    pub fn rig(self, sql: &str) -> Rig {
        let rig = Rig::of(self.database, sql).with(self.form);
        if !rig.has_registry() {
            rig.unconfigure("registry");
        }
        rig
    }
}

/// `matrix!(scenario: postgres, json)` makes the tests `scenario::postgres` and `scenario::json` of `scenario(case)`.
///
/// `matrix!(scenario: postgres(*), mysql(flag))` makes `scenario::mysql::flag`, and one on PostgreSQL for each
/// method, of `scenario(case, method)`.
#[allow(unused_macros)]
macro_rules! matrix {
    ($scenario:ident: $($case:ident),+) => {
        mod $scenario {
            $(case!($case, fn $case() {
                super::$scenario($crate::rig::Case::$case());
            });)+
        }
    };
    ($scenario:ident: $($case:ident $methods:tt),+) => {
        mod $scenario {
            $(mod $case {
                $crate::rig::matrix!(@methods $scenario $case $methods);
            })+
        }
    };
    (@methods $scenario:ident $case:ident (*)) => {
        $crate::rig::matrix!(@methods $scenario $case (snapshot, timestamp, tracker, flag));
    };
    (@methods $scenario:ident $case:ident ($($method:ident),+)) => {
        $(case!($case, fn $method() {
            super::super::$scenario($crate::rig::Case::$case(), $crate::fixtures::Method::named(stringify!($method)));
        });)+
    };
}
pub(crate) use matrix;

/// A table `s` with the numbers in its column `n`, in no particular order.
pub fn series(first: u64, last: u64) -> String {
    let digits =
        Vec::from_iter((0..10).map(|digit| format!("SELECT {digit} AS d"))).join(" UNION ALL ");
    let places = 0..=(last - first).max(1).ilog10();
    let sum = Vec::from_iter(
        places
            .clone()
            .map(|place| format!("{} * d{place}.d", 10_u64.pow(place))),
    )
    .join(" + ");
    let tables = Vec::from_iter(places.map(|place| format!("({digits}) d{place}"))).join(", ");
    format!("(SELECT n FROM (SELECT {first} + {sum} AS n FROM {tables}) a WHERE n <= {last}) s")
}

impl Database {
    pub fn begin(self) -> &'static str {
        match self {
            Self::Postgres | Self::MySql => "BEGIN",
            Self::SqlServer => "BEGIN TRANSACTION",
        }
    }

    /// Also where the server has already ended the transaction.
    pub fn rollback(self) -> &'static str {
        match self {
            Self::Postgres | Self::MySql => "ROLLBACK",
            Self::SqlServer => "IF @@TRANCOUNT > 0 ROLLBACK",
        }
    }

    pub fn rename(self, table: &str, to: &str) -> String {
        match self {
            Self::Postgres | Self::MySql => format!("ALTER TABLE {table} RENAME TO {to}"),
            Self::SqlServer => format!("EXEC sp_rename '{table}', '{to}', 'OBJECT'"),
        }
    }

    /// Makes the session's statements fail when they have waited this long for a table.
    pub fn lock_timeout(self, seconds: u64) -> String {
        match self {
            Self::Postgres => format!("SET lock_timeout = '{seconds}s'"),
            Self::MySql => format!("SET lock_wait_timeout = {seconds}"),
            Self::SqlServer => format!("SET LOCK_TIMEOUT {}", 1000 * seconds),
        }
    }
}
