//! What hosted services do otherwise, each on a local stand-in. Those that need servers of their own are in `soak`.

mod kafka;
mod postgres;
mod registry;

use crate::rig::Rig;

impl Rig {
    /// `check` must pass, with all of `facts`.
    #[track_caller]
    fn check_warns(&self, facts: &[&str]) {
        let report = self.command(&["check"]).succeeds().stdout;
        assert!(facts.iter().all(|fact| report.contains(fact)), "{report}");
    }
}
