//! Runs the streams of an HTTP/2 client, and applies `timeouts.send` to each of them.

use std::cell::RefCell;
use std::future::poll_fn;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use tokio::task::{AbortHandle, JoinSet};

use super::poll_epoch;
use super::write_tracker::WriteTracker;
use crate::net::{SendTimeout, sleep_until};

type StreamTask = Arc<OnceLock<AbortHandle>>;

tokio::task_local! {
    /// hyper does not poll a body whose stream has no flow-control window, so the body cannot time
    /// itself out. Another task does that, and ends with the stream's.
    static STREAM: (StreamTask, RefCell<JoinSet<()>>);
}

/// Puts a response under its stream's send timeout. Returns false outside an HTTP/2 stream's task.
pub fn watch_writes(tracker: &Arc<WriteTracker>, limit: Option<Duration>) -> bool {
    let watched = STREAM.try_with(|(task, watchers)| {
        let watch = |limit| reset_if_stalled(task.clone(), Arc::downgrade(tracker), limit);
        limit.map(|limit| watchers.borrow_mut().spawn(watch(limit)))
    });
    watched.is_ok()
}

/// Spawns each stream on the current thread.
#[derive(Clone)]
pub struct StreamExecutor;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let (task, mut stream) = (StreamTask::default(), Box::pin(stream));
        let counted = poll_fn(move |cx| {
            poll_epoch::advance();
            stream.as_mut().poll(cx)
        });
        let scoped = STREAM.scope((task.clone(), RefCell::default()), counted);
        task.get_or_init(|| tokio::spawn(scoped).abort_handle());
    }
}

/// Resets the stream once its bytes have been waiting for `limit` with none of them written.
async fn reset_if_stalled(task: StreamTask, tracker: Weak<WriteTracker>, limit: Duration) {
    let mut stall: Option<(u64, Instant)> = None;
    loop {
        sleep_until(Instant::now() + SendTimeout::check_interval(limit)).await;
        let Some(tracker) = tracker.upgrade() else { return };
        let written = tracker.bytes_written();
        let unmoved = stall.filter(|&(before, _)| before == written);
        stall = tracker.has_buffers().then(|| unmoved.unwrap_or((written, Instant::now())));
        if stall.is_some_and(|(_, since)| since.elapsed() >= limit) {
            tracker.set_timed_out();
            // Dropping the stream's future resets the stream.
            return task.get().into_iter().for_each(AbortHandle::abort);
        }
    }
}
