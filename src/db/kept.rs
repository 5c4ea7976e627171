//! A connection that is opened when it is first used, and again after any failure.
//!
//! Invariant: whoever uses the connection takes it out, and puts it back only when it is in no
//! transaction. So after a failure it is closed, and the server ends whatever it had begun.

use std::cell::Cell;

use crate::error::Result;

pub(crate) struct Kept<S>(Cell<Option<S>>);

impl<S> Default for Kept<S> {
    fn default() -> Self {
        Self(Cell::new(None))
    }
}

impl<S> Kept<S> {
    pub(super) fn take_or(&self, open: impl FnOnce() -> Result<S>) -> Result<S> {
        self.0.take().map_or_else(open, Ok)
    }

    pub(super) fn put_back(&self, session: S) {
        self.0.set(Some(session));
    }

    pub(super) fn close_unless(&self, is_open: impl FnOnce(&S) -> bool) {
        self.0.set(self.0.take().filter(is_open));
    }

    pub(super) fn with<T>(
        &self,
        open: impl FnOnce() -> Result<S>,
        work: impl FnOnce(&S) -> Result<T>,
    ) -> Result<T> {
        let session = self.take_or(open)?;
        let done = work(&session)?;
        self.put_back(session);
        Ok(done)
    }
}
