//! A bounded queue whose producers never wait for its consumer, and seldom wake it.
//!
//! While items keep coming, the consumer takes them in batches, at an interval or when a batch is
//! full. Only the item that fills one, or ends an idle period, costs its producer a wake-up. An
//! empty queue holds almost no memory.

use std::io;
use std::mem;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use crate::heap;

/// Room for this many items is kept between batches; what a burst added is freed.
const RETAINED_CAPACITY: usize = 256;

/// Items that wait for the interval at a high rate fill megabytes, and push everything else out of
/// the processor's caches. This many are consumed while they are still there.
const FULL_BATCH: usize = 128;

pub struct BatchQueue<T> {
    state: Mutex<QueueState<T>>,
    items_ready: Condvar,
    batch_done: Condvar,
}

struct QueueState<T> {
    items: Vec<T>,
    /// The total of the queued items and of those that the consumer is processing.
    weight: usize,
    in_batch: usize,
    /// With this many items, the next batch does not wait for the interval.
    full_batch: usize,
    consumer_idle: bool,
    flush_soon: bool,
    closed: bool,
    batches_started: u64,
    batches_done: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PushError {
    Full,
    Closed,
}

impl<T: Send + 'static> BatchQueue<T> {
    pub fn new() -> Arc<Self> {
        let state = QueueState {
            items: Vec::new(),
            weight: 0,
            in_batch: 0,
            full_batch: FULL_BATCH,
            consumer_idle: false,
            flush_soon: false,
            closed: false,
            batches_started: 0,
            batches_done: 0,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            items_ready: Condvar::new(),
            batch_done: Condvar::new(),
        })
    }

    /// Starts the thread that hands each batch to `consume`, with `interval` between batches.
    pub fn consume(
        self: &Arc<Self>,
        thread_name: &str,
        interval: Duration,
        mut consume: impl FnMut(&[T]) + Send + 'static,
    ) -> io::Result<()> {
        self.consume_while_busy(thread_name, interval, move |batch| {
            consume(batch);
            0
        })
    }

    /// Like `consume`, for a consumer that returns how many things it must look at again after each
    /// batch. While there are any, it gets a batch even if that is empty. A full batch is at least
    /// as large, so that the cost per item stays constant.
    pub fn consume_while_busy(
        self: &Arc<Self>,
        thread_name: &str,
        interval: Duration,
        consume: impl FnMut(&mut Vec<T>) -> usize + Send + 'static,
    ) -> io::Result<()> {
        let queue = self.clone();
        thread::Builder::new()
            .name(thread_name.into())
            .spawn(move || queue.run(interval, consume))?;
        Ok(())
    }

    /// Adds an item unless the queue would then weigh more than `limit`. Items that matter less
    /// are given a lower limit, which leaves room for the others.
    pub fn push(&self, item: T, weight: usize, limit: usize) -> Result<(), PushError> {
        let mut state = self.lock();
        if state.closed {
            return Err(PushError::Closed);
        }
        if state.weight + weight > limit {
            return Err(PushError::Full);
        }
        state.weight += weight;
        state.items.push(item);
        let must_wake =
            mem::take(&mut state.consumer_idle) || state.items.len() == state.full_batch;
        drop(state);
        if must_wake {
            self.items_ready.notify_one();
        }
        Ok(())
    }

    /// Starts a batch as soon as possible, even an empty one, and returns its number.
    pub fn flush_soon(&self) -> u64 {
        let mut state = self.lock();
        state.flush_soon = true;
        self.items_ready.notify_one();
        state.batches_started + 1
    }

    /// Waits until all that was pushed so far is consumed, or until `deadline`.
    pub fn flush(&self, deadline: Instant) {
        let batch_number = self.flush_soon();
        let timeout = deadline.saturating_duration_since(Instant::now());
        drop(
            self.batch_done
                .wait_timeout_while(self.lock(), timeout, |s| s.batches_done < batch_number),
        );
    }

    /// Rejects further items, flushes, and returns how many there was no time for. The
    /// consumer's thread ends with the last item.
    pub fn close(&self, deadline: Instant) -> usize {
        self.lock().closed = true;
        self.flush(deadline);
        let state = self.lock();
        state.items.len() + state.in_batch
    }

    fn run(&self, interval: Duration, mut consume: impl FnMut(&mut Vec<T>) -> usize) {
        let (mut batch, mut pending) = (Vec::new(), 0);
        let mut state = self.lock();
        loop {
            while state.items.is_empty() && !state.flush_soon && pending == 0 {
                state.consumer_idle = true;
                let waited = self.items_ready.wait_timeout(state, heap::TRIM_INTERVAL);
                let wait;
                (state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
                if wait.timed_out() {
                    drop(state);
                    heap::trim();
                    state = self.lock();
                }
            }
            (state.consumer_idle, state.flush_soon) = (false, false);
            state.batches_started += 1;
            mem::swap(&mut state.items, &mut batch);
            state.in_batch = batch.len();
            let (weight, last) = (state.weight, state.closed);
            drop(state);

            pending = consume(&mut batch);
            batch.clear();
            batch.shrink_to(RETAINED_CAPACITY);

            state = self.lock();
            (state.weight, state.in_batch) = (state.weight - weight, 0);
            state.full_batch = FULL_BATCH.max(pending);
            state.batches_done = if last { u64::MAX } else { state.batches_started };
            self.batch_done.notify_all();
            if last {
                return;
            }
            let paced = self.items_ready.wait_timeout_while(state, interval, |state| {
                !state.flush_soon && state.items.len() < state.full_batch
            });
            state = paced.unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    fn lock(&self) -> MutexGuard<'_, QueueState<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::sync_channel;

    use super::*;

    const LONG: Duration = Duration::from_secs(600);

    #[test]
    fn a_flush_does_not_wait_for_the_interval_and_keeps_the_order() {
        let (queue, seen) = (BatchQueue::new(), Arc::new(Mutex::new(Vec::new())));
        let sink = seen.clone();
        queue
            .consume("test", LONG, move |items| sink.lock().unwrap().extend_from_slice(items))
            .unwrap();
        for item in 0..100 {
            queue.push(item, 1, 100).unwrap();
            if item % 30 == 0 {
                queue.flush(Instant::now() + LONG);
            }
        }
        assert_eq!(queue.close(Instant::now() + LONG), 0);
        assert_eq!(*seen.lock().unwrap(), Vec::from_iter(0..100));
        assert_eq!(queue.push(0, 1, 100), Err(PushError::Closed));
    }

    #[test]
    fn a_full_batch_does_not_wait_for_the_interval() {
        for (pending, full) in [(0, FULL_BATCH), (1, FULL_BATCH), (1000, 1000)] {
            let (queue, (sizes, seen)) = (BatchQueue::new(), sync_channel(8));
            let consume =
                move |batch: &mut Vec<()>| sizes.send(batch.len()).map_or(0, |()| pending);
            queue.consume_while_busy("test", LONG, consume).unwrap();
            queue.flush(Instant::now() + LONG);
            (0..full).for_each(|_| queue.push((), 0, 0).unwrap());
            assert_eq!([seen.recv(), seen.recv()], [Ok(0), Ok(full)]);
        }
    }

    #[test]
    fn what_a_blocked_consumer_holds_counts_toward_the_limit() {
        let queue = BatchQueue::new();
        let (entered, has_entered) = sync_channel(8);
        let (release, released) = sync_channel::<()>(0);
        let blocked = move |_: &[u8]| {
            entered.send(()).ok();
            released.recv().ok();
        };
        queue.consume("test", LONG, blocked).unwrap();
        queue.push(1, 6, 10).unwrap();
        has_entered.recv().unwrap();

        assert_eq!(queue.push(2, 5, 10), Err(PushError::Full));
        assert_eq!(queue.push(2, 4, 10), Ok(()));
        queue.flush(Instant::now() + Duration::from_millis(5));
        assert_eq!(queue.push(3, 1, 10), Err(PushError::Full));

        drop(release);
        queue.flush(Instant::now() + LONG);
        assert_eq!(queue.push(4, 10, 10), Ok(()));
    }
}
