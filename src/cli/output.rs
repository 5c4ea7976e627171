//! Printing that never panics. A closed pipe ends the command quietly, as it does for `cat`.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use super::progress;
use crate::error::{Kind, Result};

pub(super) fn line(text: impl Display) -> Result<()> {
    lines(format!("{text}\n").as_bytes())
}

pub(super) fn lines(whole_lines: &[u8]) -> Result<()> {
    let written = progress::make_way(|| std::io::stdout().write_all(whole_lines));
    written.map_err(|cause| match cause.kind() {
        ErrorKind::BrokenPipe => Kind::Stopped.error("the reader has gone"),
        _ => Kind::Fatal.error(format!("cannot write to standard output: {cause}")),
    })
}

pub(super) fn json(value: &impl serde::Serialize) -> Result<()> {
    line(serde_json::to_string(value).map_err(|cause| Kind::Fatal.error(cause))?)
}
