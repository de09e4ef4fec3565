//! Tells a sender to send what it has and then end.

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

pub struct StopSignal(pub watch::Receiver<bool>);

impl StopSignal {
    pub async fn wait(&mut self) {
        self.0.wait_for(|&stop| stop).await.ok();
    }

    /// Returns whether that time came without a request to stop.
    pub async fn sleep_until(&mut self, at: Instant) -> bool {
        timeout_at(at, self.wait()).await.is_err()
    }
}
