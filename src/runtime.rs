//! Lets blocking code drive the libraries that are asynchronous.
//!
//! Invariant: a runtime has no threads of its own, so its tasks run only inside `block_on`.

use tokio::runtime::{Builder, Runtime};

use crate::error::{Kind, Result};

/// A runtime with sockets and timers. Keep it for as long as the client that it drives.
pub(crate) fn new() -> Result<Runtime> {
    let built = Builder::new_current_thread().enable_all().build();
    built.map_err(|cause| Kind::Fatal.error(cause))
}
