//! The forwarding threads, each with a runtime of its own and no work stealing.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// Dropping it ends the threads without waiting for them.
pub struct ForwardingThreads(Vec<ForwardingThread>);

struct ForwardingThread {
    handle: Handle,
    /// Says how long to wait for blocking work, such as a name lookup.
    stop: oneshot::Sender<Duration>,
    thread: JoinHandle<()>,
}

impl ForwardingThreads {
    /// The runtimes have no timer wheel, which they would search twice for every event. Their tasks
    /// use Pingora's timers, since one of Tokio's would panic.
    pub fn start(count: usize) -> io::Result<Self> {
        pingora_timeout::fast_timeout::set_fast_timeout_to_tokio_threshold(None);
        let start = |_| {
            let runtime = Builder::new_current_thread().enable_io().build()?;
            let (handle, (stop, stopped)) = (runtime.handle().clone(), oneshot::channel());
            let thread = thread::Builder::new().name("forward".into()).spawn(move || {
                let timeout = runtime.block_on(stopped).unwrap_or_default();
                runtime.shutdown_timeout(timeout);
            })?;
            Ok(ForwardingThread { handle, stop, thread })
        };
        (0..count).map(start).collect::<io::Result<_>>().map(Self)
    }

    pub fn handles(&self) -> Vec<Handle> {
        self.0.iter().map(|thread| thread.handle.clone()).collect()
    }

    /// Drops every task, and waits until the threads have ended.
    pub fn shutdown_timeout(self, timeout: Duration) {
        let stop = |ForwardingThread { stop, thread, .. }| {
            stop.send(timeout).ok();
            thread
        };
        for thread in Vec::from_iter(self.0.into_iter().map(stop)) {
            thread.join().ok();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_timeout_of_any_length_needs_no_tokio_timer() {
        let threads = ForwardingThreads::start(1).unwrap();
        let task = threads.handles()[0].spawn(async {
            pingora_timeout::timeout(Duration::from_hours(24), tokio::task::yield_now()).await
        });
        assert!(matches!(task.await, Ok(Ok(()))));
    }
}
