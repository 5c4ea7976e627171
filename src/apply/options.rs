//! What `apply` is asked to do.

use std::time::Duration;

use super::refusals::OnRefused;
use super::request::Request;
use super::sink::OpenSink;

pub(crate) struct Options {
    pub(crate) open_sink: OpenSink,
    pub(crate) request: Request,
    pub(crate) on_refused: OnRefused,
    pub(crate) once: bool,
    /// Begin by loading the topics whole.
    pub(crate) reload: bool,
    pub(crate) timeout: Duration,
}
