//! Runs the streams of an HTTP/2 client, and applies `timeouts.send` to each of them.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use slab::Slab;
use tokio::task::{AbortHandle, JoinSet};

use super::poll_epoch;
use super::write_tracker::WriteTracker;
use crate::net::{SendTimeout, sleep_until};

tokio::task_local! {
    /// hyper does not poll a body whose stream has no flow-control window, so the body cannot time
    /// itself out. It leaves its tracker here, for the executor that runs it.
    static STREAM: StreamSlot;
}

/// Puts a response under its stream's send timeout. Returns false outside an HTTP/2 stream's task.
pub fn watch_writes(tracker: &Arc<WriteTracker>) -> bool {
    STREAM.try_with(|slot| lock(&slot.streams)[slot.key].tracker.set(tracker.clone())).is_ok()
}

/// Spawns each stream of one connection on the current thread.
#[derive(Clone)]
pub struct StreamExecutor {
    streams: Arc<OpenStreams>,
    /// Dropping the last executor ends this task.
    _send_timeout: Arc<JoinSet<()>>,
}

/// HTTP/2's limit on concurrent streams bounds it.
type OpenStreams = Mutex<Slab<OpenStream>>;

#[derive(Default)]
struct OpenStream {
    task: Option<AbortHandle>,
    tracker: OnceLock<Arc<WriteTracker>>,
    /// How many bytes had been written when others were first seen to wait, and when that was.
    stall: Option<(u64, Instant)>,
}

/// A stream's place among the open ones, until its task ends.
struct StreamSlot {
    streams: Arc<OpenStreams>,
    key: usize,
}

impl StreamExecutor {
    /// One timer serves all the streams, so that an event need not poll one.
    pub fn new(send_timeout: Option<Duration>) -> Self {
        let streams = Arc::<OpenStreams>::default();
        let task = send_timeout.map(|limit| reset_stalled(streams.clone(), limit));
        Self { streams, _send_timeout: Arc::new(task.into_iter().collect()) }
    }
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let key = lock(&self.streams).insert(OpenStream::default());
        let slot = StreamSlot { streams: self.streams.clone(), key };
        let task = tokio::spawn(STREAM.scope(slot, poll_epoch::counted(stream)));
        if let Some(stream) = lock(&self.streams).get_mut(key) {
            stream.task = Some(task.abort_handle());
        }
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        let _ended = lock(&self.streams).try_remove(self.key);
    }
}

/// Resets each stream whose bytes have been waiting for `limit` with none of them written.
async fn reset_stalled(streams: Arc<OpenStreams>, limit: Duration) {
    loop {
        sleep_until(Instant::now() + SendTimeout::check_interval(limit)).await;
        for (_, OpenStream { task, tracker, stall }) in &mut *lock(&streams) {
            let Some(tracker) = tracker.get() else { continue };
            let written = tracker.bytes_written();
            match *stall {
                _ if !tracker.has_buffers() => *stall = None,
                Some((before, since)) if before == written && since.elapsed() >= limit => {
                    tracker.set_timed_out();
                    // Dropping the stream's future resets the stream.
                    task.iter().for_each(AbortHandle::abort);
                }
                Some((before, _)) if before == written => {}
                _ => *stall = Some((written, Instant::now())),
            }
        }
    }
}

fn lock(streams: &OpenStreams) -> MutexGuard<'_, Slab<OpenStream>> {
    streams.lock().unwrap_or_else(PoisonError::into_inner)
}
