//! Tells a row that the target will not take from a failure of the target itself, by the server's error code.

use tokio_postgres::error::{DbError, SqlState};

use crate::config::{TableName, ident};
use crate::db::postgres::session::Session;
use crate::error::Error;
use crate::target::{Refusal, RefusalKind};

/// Why a write did not go through.
pub(super) enum Failure {
    Refused(Refusal),
    Failed(Error),
}

pub(super) type Attempt<T = ()> = Result<T, Failure>;

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Failure {
    /// `about` says what was refused.
    pub(super) fn into_error(self, about: impl std::fmt::Display) -> Error {
        match self {
            Self::Refused(refusal) => refusal.into_error(about),
            Self::Failed(error) => error,
        }
    }
}

impl Session {
    /// [`Session::wait`], for work on rows.
    pub(super) fn attempt<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Attempt<T> {
        let outcome = self.wait(async { Ok(work.await) })?;
        outcome.map_err(|error| match error.as_db_error().and_then(refusal_of) {
            Some(refusal) => refusal.into(),
            None => self.failure(&error).into(),
        })
    }
}

/// Wrong data, a violated constraint, or an exception from a trigger.
fn refusal_of(error: &DbError) -> Option<Refusal> {
    let code = error.code();
    if !["22", "23", "27", "44", "P0"].contains(&&code.code()[..2]) {
        return None;
    }
    let kind = if [SqlState::UNIQUE_VIOLATION, SqlState::EXCLUSION_VIOLATION].contains(code) {
        RefusalKind::Collision
    } else if [SqlState::FOREIGN_KEY_VIOLATION, SqlState::RESTRICT_VIOLATION].contains(code) {
        RefusalKind::Reference
    } else {
        RefusalKind::Permanent
    };
    let table = error.schema().zip(error.table());
    let table = table.map(|(schema, table)| TableName { schema: schema.to_owned(), table: table.to_owned() });
    let is_nested = error.where_().is_some();
    let nulled = table.clone().zip(error.column().map(str::to_owned));
    let nulled = nulled.filter(|_| *code == SqlState::NOT_NULL_VIOLATION && is_nested).map(Box::new);
    let constraint = error.constraint().zip(table).filter(|_| kind != RefusalKind::Permanent);
    // Other details quote the whole row.
    let detail = error.detail().filter(|detail| detail.starts_with("Key ")).map(|detail| format!(" ({detail})"));
    Some(Refusal {
        cause: format!("{}{}", error.message(), detail.unwrap_or_default()),
        remedy: constraint.map(|(name, table)| make_deferrable(name, &table, kind)),
        kind,
        nulled,
    })
}

pub(super) fn make_deferrable(constraint: &str, table: &TableName, kind: RefusalKind) -> String {
    let advice = format!("make the constraint {} of {table} DEFERRABLE", ident(constraint));
    match kind {
        RefusalKind::Collision => {
            format!("if rows swap their values, {advice}, which no foreign key may then refer to")
        }
        _ => format!("if the cycle's changes have no valid order, {advice} and NO ACTION, or use --as-replica"),
    }
}
