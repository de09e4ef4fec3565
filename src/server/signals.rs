//! The signals that stop the process or reload its files.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// SIGTERM, SIGINT and SIGHUP.
pub struct Signals(Option<[Signal; 3]>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
        let [terminate, interrupt, hangup] = kinds.map(signal);
        Ok(Self(Some([terminate?, interrupt?, hangup?])))
    }

    /// For a process whose signals are somebody else's.
    pub fn none() -> Self {
        Self(None)
    }

    /// Waits for a signal to stop, and reloads on each SIGHUP before it.
    pub async fn wait_for_stop(&mut self, reload: impl Fn()) {
        let Some([terminate, interrupt, hangup]) = &mut self.0 else {
            return std::future::pending().await;
        };
        loop {
            tokio::select! {
                _ = terminate.recv() => return,
                _ = interrupt.recv() => return,
                _ = hangup.recv() => reload(),
            }
        }
    }
}
