//! The progress bar. Its own thread draws it, so the work never waits for a terminal.
//!
//! Invariant: all printing goes through [`make_way`], which wipes the bar, so no line is torn.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};

use crate::observe::Observer;

const FRAME: Duration = Duration::from_millis(100);
/// Work that ends sooner shows no bar, so quick cycles do not flicker.
const FIRST_FRAME: u32 = 3;

/// The bar that is on the screen. Dropping it wipes it.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn shown() -> MutexGuard<'static, Option<ProgressBar>> {
    SHOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Prints with the bar out of the way. The next frame brings it back.
pub(super) fn make_way<T>(print: impl FnOnce() -> T) -> T {
    let mut shown = shown();
    *shown = None;
    print()
}

/// The thread that draws, until this value is dropped.
pub(super) struct Bar(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Bar {
    pub(super) fn start(observer: Arc<Observer>) -> Self {
        let (alive, ended) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let mut busy_frames = 0u32;
            while ended.recv_timeout(FRAME) == Err(RecvTimeoutError::Timeout) {
                let status = observer.status();
                busy_frames = busy_frames.saturating_add(1);
                if status.step_began.is_none() {
                    busy_frames = 0;
                }
                match status.step_began {
                    Some(began) if busy_frames >= FIRST_FRAME => {
                        let expected = status.expected_rows;
                        draw(
                            status.activity(),
                            observer.rows(),
                            expected,
                            began.elapsed(),
                        );
                    }
                    _ => *shown() = None,
                }
            }
            *shown() = None;
        });
        Self(Some((alive, thread)))
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            let _ = thread.join();
        }
    }
}

fn draw(activity: String, rows: u64, expected: Option<u64>, taken: Duration) {
    // The expectation may be the planner's estimate. An estimate that has been passed says nothing.
    let expected = expected.filter(|&expected| expected > 0 && expected >= rows);
    let template = match expected {
        Some(_) => "{prefix} [{wide_bar}] {percent}% {msg}",
        None => "{prefix} {spinner} {wide_msg}",
    };
    let style = ProgressStyle::with_template(template)
        .expect("both templates are valid")
        .progress_chars("=> ");
    let mut shown = shown();
    let bar =
        shown.get_or_insert_with(|| ProgressBar::no_length().with_finish(ProgressFinish::AndClear));
    bar.set_style(style);
    bar.update(|state| {
        state.set_len(expected.unwrap_or(u64::MAX));
        state.set_pos(rows);
    });
    bar.set_prefix(activity.replace(char::is_control, " "));
    bar.set_message(figures(rows, expected, taken));
}

/// Rate and time left come from the whole step, since the bar itself may be younger.
fn figures(rows: u64, expected: Option<u64>, taken: Duration) -> String {
    if rows == 0 {
        return format!("{:#}", HumanDuration(taken));
    }
    let rate = rows as f64 / taken.max(Duration::from_millis(1)).as_secs_f64();
    let left = expected
        .and_then(|expected| Duration::try_from_secs_f64((expected - rows) as f64 / rate).ok());
    let pace = format!("{} rows, {}/s", HumanCount(rows), HumanCount(rate as u64));
    match left {
        Some(left) => format!("{pace}, {:#} left", HumanDuration(left)),
        None => pace,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_left_is_shown_only_where_the_end_is_known() {
        let taken = Duration::from_secs(10);
        assert_eq!(
            figures(25_000, Some(100_000), taken),
            "25,000 rows, 2,500/s, 30s left"
        );
        assert_eq!(figures(25_000, None, taken), "25,000 rows, 2,500/s");
        assert_eq!(figures(0, Some(100_000), taken), "10s");
    }
}
