//! What `apply` is asked to do.

use std::time::Duration;

use super::refusals::OnRefused;
use super::request::Request;
use super::sink::OpenSink;
use super::start::Start;
use crate::config::TablePattern;

pub(crate) struct Options {
    pub(crate) open_sink: OpenSink,
    pub(crate) request: Request,
    pub(crate) on_refused: OnRefused,
    pub(crate) once: bool,
    /// Begin by loading the topics whole.
    pub(crate) reload: bool,
    /// With `reload`, the request's tables are those to repeat, and no new choice.
    pub(crate) repeats_tables: bool,
    /// The tables that have yet to be repeated.
    pub(crate) repeated: Vec<TablePattern>,
    pub(crate) from: Start,
    pub(crate) timeout: Duration,
}
