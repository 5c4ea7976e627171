//! Stopping on SIGTERM and SIGINT.
//!
//! Invariant: the process ends with status 0 within [`GRACE`] of the signal, whatever it is waiting for.
//! Loops look at the flag, so an open Kafka transaction is normally aborted first. If a server is silent
//! the process just exits, which is safe because every crash is.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Kind, Result};

const GRACE: Duration = Duration::from_secs(3);

static REQUESTED: AtomicBool = AtomicBool::new(false);

pub(crate) fn on_signals() -> Result<()> {
    on_signals_exit_with(0)
}

/// For a command whose status 0 would claim that it had finished.
pub(crate) fn on_signals_exit_with(status: i32) -> Result<()> {
    let failed = |cause| Kind::Fatal.error(format!("cannot listen for signals: {cause}"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().map_err(failed)?;
    let (mut terminate, mut interrupt) = {
        let _context = runtime.enter();
        (signal(SignalKind::terminate()).map_err(failed)?, signal(SignalKind::interrupt()).map_err(failed)?)
    };
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        });
        REQUESTED.store(true, Ordering::Relaxed);
        std::thread::sleep(GRACE);
        std::process::exit(status);
    });
    Ok(())
}

pub(crate) fn is_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

pub(crate) fn check() -> Result<()> {
    if is_requested() { Err(Kind::Stopped.error("stopped by a signal")) } else { Ok(()) }
}

/// Sleeps, unless told to stop first.
pub(crate) fn sleep(duration: Duration) -> Result<()> {
    let started = Instant::now();
    while let Some(left) = duration.checked_sub(started.elapsed()) {
        check()?;
        std::thread::sleep(left.min(Duration::from_millis(50)));
    }
    check()
}
