//! What `apply` is asked to do.

use std::time::Duration;

use super::refusals::OnRefused;
use super::request::Request;
use super::sink::Sink;
use crate::error::Result;

pub(crate) struct Options {
    pub(crate) open_sink: Box<dyn Fn() -> Result<Box<dyn Sink>>>,
    pub(crate) request: Request,
    pub(crate) on_refused: OnRefused,
    pub(crate) once: bool,
    /// Begin by loading the topics whole.
    pub(crate) reload: bool,
    pub(crate) timeout: Duration,
}
