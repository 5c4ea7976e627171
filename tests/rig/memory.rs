//! How much memory a command takes. It needs Linux.

use std::fs;
use std::time::{Duration, Instant};

use super::{Outcome, Process};

const LONGEST_RUN: Duration = Duration::from_secs(600);

impl Process {
    /// Waits for the process to end, and also gives the peak of its resident memory.
    #[track_caller]
    pub fn finish_with_peak_mib(mut self) -> (Outcome, u64) {
        let (began, mut peak_kib) = (Instant::now(), None);
        while self.is_running() {
            let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
            let peak = status
                .lines()
                .find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
            peak_kib = peak_kib.max(peak.map(|kib| kib.trim().parse::<u64>().unwrap()));
            assert!(began.elapsed() < LONGEST_RUN, "the process does not end");
            std::thread::sleep(Duration::from_millis(10));
        }
        (self.finish(), peak_kib.unwrap() >> 10)
    }
}
