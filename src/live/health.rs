//! How long each engine has been silent, as the analysis thread last saw it.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use smol_str::SmolStr;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EngineSilence {
    /// The position of the first proxy that has this upstream.
    pub upstream: usize,
    /// `None` for the upstream as a whole.
    pub replica: Option<SmolStr>,
    pub silence: Duration,
    pub hung: bool,
}

#[derive(Default)]
pub struct UpstreamHealth {
    /// The `upstream` of each proxy.
    upstreams: Vec<usize>,
    silent: Mutex<Vec<EngineSilence>>,
}

impl UpstreamHealth {
    pub fn new(upstreams: Vec<usize>) -> Self {
        Self { upstreams, silent: Mutex::default() }
    }

    pub fn publish(&self, silent: Vec<EngineSilence>) {
        *self.lock() = silent;
    }

    /// The proxy's upstream as a whole, and those of its replicas that are silent.
    pub fn of_proxy(&self, proxy_index: usize) -> Vec<EngineSilence> {
        let upstream = self.upstreams[proxy_index];
        let mut engines = self.lock().clone();
        engines.retain(|engine| engine.upstream == upstream);
        if engines.iter().all(|engine| engine.replica.is_some()) {
            engines.push(EngineSilence {
                upstream,
                replica: None,
                silence: Duration::ZERO,
                hung: false,
            });
        }
        engines.sort_by(|a, b| a.replica.cmp(&b.replica));
        engines
    }

    fn lock(&self) -> MutexGuard<'_, Vec<EngineSilence>> {
        self.silent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
