//! A statement's failure, in terms into which each server's `failure` module sorts its errors.

use crate::error::{Error, Kind};
use crate::target::{Refusal, RefusalKind, WriteError};

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub(crate) error: Error,
    /// `None` unless the server has refused the statement.
    pub(crate) reply: Option<Box<Reply>>,
}

pub(crate) type Answered<T = ()> = Result<T, Failure>;

/// What a server says of a statement that it refuses.
#[derive(Debug, Clone)]
pub(crate) struct Reply {
    pub(crate) number: u32,
    /// Without any value that they quoted.
    pub(crate) words: String,
    pub(crate) cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Denied,
    /// There is no such object.
    Missing,
    /// The server has rolled the whole transaction back.
    RolledBack,
    /// The server does not say why, and a lock's timeout is among the possible causes.
    Unnumbered,
    UniqueValue,
    ForeignKey,
    Other,
}

impl Failure {
    pub(crate) fn refused(server: &str, kind: Kind, remedy: &str, reply: Reply) -> Self {
        Self {
            error: kind.error(format!("{server}: {}; {remedy}", reply.words)),
            reply: Some(reply.into()),
        }
    }

    pub(crate) fn lost(server: &str, cause: impl std::fmt::Display) -> Self {
        Self::from(Kind::Database.error(format!("lost the connection to {server}: {cause}")))
    }

    /// 0 unless the server has refused the statement.
    pub(crate) fn number(&self) -> u32 {
        self.reply.as_ref().map_or(0, |reply| reply.number)
    }

    pub(crate) fn is(&self, cause: Cause) -> bool {
        self.reply
            .as_ref()
            .is_some_and(|reply| reply.cause == cause)
    }

    pub(crate) fn is_the_servers(&self) -> bool {
        self.reply.is_some()
    }

    pub(crate) fn is_denied_or_missing(&self) -> bool {
        self.is(Cause::Denied) || self.is(Cause::Missing)
    }

    pub(crate) fn may_be_of_a_lock(&self) -> bool {
        self.error.kind == Kind::Conflict || self.is(Cause::Unnumbered)
    }

    /// As far as the reply tells, the connection and its transaction outlive the statement.
    pub(crate) fn spares_transaction(&self) -> bool {
        self.is_the_servers() && !self.is(Cause::RolledBack) && self.error.kind != Kind::Database
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, reply: None }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl From<Failure> for WriteError {
    fn from(failure: Failure) -> Self {
        const COLLATION: &str =
            "if the values differ only in case or accents, give the column a binary collation";
        let is_about_the_row = failure.error.kind == Kind::Fatal && !failure.is_denied_or_missing();
        match failure.reply {
            Some(reply) if is_about_the_row => {
                let (kind, remedy) = match reply.cause {
                    Cause::UniqueValue => (RefusalKind::Collision, Some(COLLATION.to_owned())),
                    Cause::ForeignKey => (RefusalKind::Reference, None),
                    _ => (RefusalKind::Permanent, None),
                };
                Self::Refused(Refusal {
                    kind,
                    remedy,
                    ..Refusal::because(reply.words)
                })
            }
            _ => Self::Failed(failure.error),
        }
    }
}
