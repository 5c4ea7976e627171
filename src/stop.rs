//! Stopping on SIGTERM and SIGINT.
//!
//! Invariant: the process ends within [`GRACE`] of the signal, whatever it is waiting for.
//! Loops look at the flag, so an open Kafka transaction is normally aborted first. If a server is
//! silent the process just exits, which is safe because every crash is. Status 0 is only for a
//! command that has no other end, or that has finished its work.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tokio::signal::unix::{SignalKind, signal};

use crate::error::{Kind, Result};

const GRACE: Duration = Duration::from_secs(3);
const UNFINISHED: &str =
    "stopped by a signal before the work was finished; nothing is lost, so run the command again";

static REQUESTED: AtomicBool = AtomicBool::new(false);
static MUST_FINISH: AtomicBool = AtomicBool::new(false);

/// Starts to listen. A command that runs `once` has an end of its own, so a signal gives it status
/// 1: status 0 would claim that it had finished.
pub(crate) fn on_signals(once: bool) -> Result<()> {
    MUST_FINISH.store(once, Ordering::Relaxed);
    let failed = |cause| Kind::Fatal.error(format!("cannot listen for signals: {cause}"));
    let runtime = crate::runtime::new()?;
    let (mut terminate, mut interrupt) = {
        let _context = runtime.enter();
        (
            signal(SignalKind::terminate()).map_err(failed)?,
            signal(SignalKind::interrupt()).map_err(failed)?,
        )
    };
    std::thread::spawn(move || {
        runtime.block_on(async {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        });
        REQUESTED.store(true, Ordering::Relaxed);
        std::thread::sleep(GRACE);
        if once {
            tracing::error!("{UNFINISHED}");
        }
        std::process::exit(once.into());
    });
    Ok(())
}

pub(crate) fn is_requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Whether a signal has come for a command that has an end of its own.
pub(crate) fn is_premature() -> bool {
    is_requested() && MUST_FINISH.load(Ordering::Relaxed)
}

pub(crate) fn check() -> Result<()> {
    if is_requested() {
        Err(Kind::Stopped.error(UNFINISHED))
    } else {
        Ok(())
    }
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
