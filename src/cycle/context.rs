//! What a connector has besides its database, for as long as its process lives.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::config::Config;
use crate::kafka::log::{Log, Registry};
use crate::kafka::topics::Names;
use crate::mirror::{Mirror, StateDir};
use crate::observe::Observer;
use crate::replay::Follower;
use crate::source::log::Waking;

pub(crate) struct Context {
    pub(crate) config: Arc<Config>,
    pub(crate) names: Names,
    pub(crate) log: Box<dyn Log>,
    pub(crate) registry: Box<dyn Registry>,
    pub(crate) state_dir: StateDir,
    pub(crate) observer: Arc<Observer>,
    /// The process goes on until it is stopped.
    pub(crate) is_resident: bool,
    /// Why a log has woken this cycle. `None` in a whole cycle.
    pub(crate) woken: Option<Waking>,
    pub(crate) logged: Logged,
}

impl Context {
    pub(super) fn follower<'a>(&'a mut self, mirror: &'a Mirror) -> Follower<'a> {
        Follower {
            log: self.log.as_mut(),
            registry: self.registry.as_mut(),
            mirror,
            spill: self.state_dir.path(),
            observer: &self.observer,
        }
    }
}

/// What the process logs only once.
#[derive(Default)]
pub(crate) struct Logged {
    /// The labels of the tables whose changes have formed a ring.
    pub(super) rings: BTreeSet<String>,
    /// The lags that the process found in the checkpoint.
    pub(super) lags: bool,
}
