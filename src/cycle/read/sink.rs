//! Where a read may hand the rows of a first load while it is still reading.

use std::time::Duration;

use crate::delta::Delta;
use crate::error::Result;

pub(crate) trait LoadSink {
    /// Whether the table's rows go to the sink. They are then kept apart from the cycle's other
    /// changes.
    fn takes(&self, table: usize) -> bool;
    /// Tells how long the whole read will probably take.
    fn expect_read_of(&mut self, time: Duration);
    /// Called after each row that was added to `loaded`.
    fn follow(&mut self, loaded: &Delta) -> Result<()>;
}

pub(crate) type AnySink<'r, 's> = Option<&'r mut (dyn LoadSink + 's)>;

/// How much of a load the sink has sent during the read.
#[derive(Clone, Copy, Default)]
pub(crate) struct Streamed {
    pub(crate) rows: u64,
    /// The place in the delta of the first change that has not been sent.
    pub(crate) place: u64,
}
