//! Moves a request's measuring off the forwarding thread for as long as it is expensive.
//!
//! Most measuring costs about as much as the read that brought the bytes. Decompressing, or parsing
//! an event that was gathered from many reads, can cost a thousand times more. While such work is
//! due, the observer's calls are queued with copies of their bytes and replayed by the
//! [`MeterWorker`](super::MeterWorker). Each call carries its own time, so the figures are the same.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::response;

use super::MeasureContext;
use crate::proxy::{ExchangeEnd, Failure, Observer, Side, TunnelObserver};
use crate::tap::MemoryReservation;

/// About what a queued call takes besides its bytes.
const CALL_OVERHEAD: usize = 128;

/// An observer that knows when its work is expensive.
pub trait Offloadable: Send + 'static {
    fn context(&self) -> &Arc<MeasureContext>;

    /// Whether the next call may cost far more than the number of its bytes suggests.
    fn has_expensive_work(&self) -> bool;

    /// Whether it left part of the last read's work undone.
    fn is_paused(&self) -> bool;

    /// Does that work, however long it takes.
    fn resume(&mut self);

    /// Stops measuring. `skipped_request_bytes` were forwarded but never shown to this observer.
    fn give_up(&mut self, skipped_request_bytes: u64);
}

pub struct OffloadingObserver<O> {
    /// `None` while the observer is offloaded.
    inline: Option<O>,
    backlog: Option<Arc<Mutex<CallBacklog<O>>>>,
}

struct CallBacklog<O> {
    /// The observer, while the worker has nothing to do for it.
    idle: Option<Box<O>>,
    /// Each with the memory that it is charged.
    calls: VecDeque<(usize, QueuedCall<O>)>,
    end: Option<Box<dyn FnOnce(Box<O>) + Send>>,
    memory: MemoryReservation,
    /// Set once a call did not fit: how many bytes of the request were not queued.
    overflow: Option<u64>,
}

type QueuedCall<O> = Box<dyn FnOnce(&mut O) + Send>;

impl<O: Offloadable> OffloadingObserver<O> {
    pub fn new(observer: O) -> Self {
        let mut this = Self { inline: Some(observer), backlog: None };
        this.offload_if_expensive();
        this
    }

    /// The observer, if its next call is to run on this thread.
    #[inline]
    fn inline(&mut self) -> Option<&mut O> {
        if self.inline.is_none() {
            self.reclaim();
        }
        self.inline.as_mut()
    }

    #[cold]
    fn reclaim(&mut self) {
        let Some(backlog) = &self.backlog else { return };
        let idle = lock(backlog).idle.take_if(|observer| !observer.has_expensive_work());
        self.inline = idle.map(|observer| *observer);
    }

    #[inline]
    fn offload_if_expensive(&mut self) {
        if self.inline.as_ref().is_some_and(O::has_expensive_work) {
            self.offload();
        }
    }

    #[cold]
    fn offload(&mut self) {
        let Some(observer) = self.inline.take() else { return };
        let (memory, is_paused) =
            (observer.context().config.reserve_memory(), observer.is_paused());
        let idle = Some(Box::new(observer));
        let backlog =
            CallBacklog { idle, calls: VecDeque::new(), end: None, memory, overflow: None };
        self.backlog = Some(Arc::new(Mutex::new(backlog)));
        if is_paused {
            self.enqueue(|_| {});
        }
    }

    /// Changes the backlog, and has the worker go through it unless it is doing so already.
    #[cold]
    fn enqueue(&self, change: impl FnOnce(&mut CallBacklog<O>)) {
        let Some(backlog) = self.backlog.clone() else { return };
        let idle = {
            let mut backlog = lock(&backlog);
            change(&mut backlog);
            backlog.idle.take()
        };
        if let Some(observer) = idle {
            let context = observer.context().clone();
            let job =
                move |must_give_up: &dyn Fn() -> bool| replay(observer, &backlog, must_give_up);
            context.meter_worker.submit(Box::new(job));
        }
    }

    /// For a call that comes at most once or twice, and is therefore never dropped.
    fn call_once(&mut self, call: impl FnOnce(&mut O) + Send + 'static) {
        match self.inline() {
            Some(observer) => call(observer),
            None => self.enqueue(|backlog| backlog.calls.push_back((0, Box::new(call)))),
        }
    }

    #[inline]
    fn call_repeatedly(
        &mut self,
        bytes: &[u8],
        is_request_data: bool,
        call: impl FnOnce(&mut O, &[u8]) + Send + 'static,
    ) {
        if let Some(observer) = self.inline() {
            call(observer, bytes);
            return self.offload_if_expensive();
        }
        let (copy, cost) = (bytes.to_vec(), bytes.len() + CALL_OVERHEAD);
        self.enqueue(|backlog| {
            if backlog.overflow.is_none() && backlog.memory.take(cost) {
                backlog.calls.push_back((cost, Box::new(move |observer| call(observer, &copy))));
            } else {
                let skipped = if is_request_data { bytes.len() as u64 } else { 0 };
                *backlog.overflow.get_or_insert(0) += skipped;
            }
        });
    }
}

fn replay<O: Offloadable>(
    mut observer: Box<O>,
    backlog: &Mutex<CallBacklog<O>>,
    must_give_up: &dyn Fn() -> bool,
) {
    loop {
        if must_give_up() {
            observer.give_up(0);
        }
        observer.resume();
        // No measuring is done under the lock, since the forwarding thread takes it too.
        let mut state = lock(backlog);
        if let Some(skipped) = state.overflow.take() {
            drop(state);
            observer.give_up(skipped);
        } else if let Some((cost, call)) = state.calls.pop_front() {
            state.memory.give_back(cost);
            drop(state);
            call(&mut observer);
        } else if let Some(end) = state.end.take() {
            drop(state);
            return end(observer);
        } else {
            state.idle = Some(observer);
            return;
        }
    }
}

fn lock<O>(backlog: &Mutex<CallBacklog<O>>) -> MutexGuard<'_, CallBacklog<O>> {
    backlog.lock().unwrap_or_else(PoisonError::into_inner)
}

#[deny(clippy::missing_trait_methods)]
impl<O: Offloadable + Observer> Observer for OffloadingObserver<O> {
    fn admitted(&mut self, at: Instant) {
        self.call_once(move |observer| observer.admitted(at));
    }

    fn upstream_connected(&mut self, duration: Duration) {
        self.call_once(move |observer| observer.upstream_connected(duration));
    }

    fn request_data(&mut self, bytes: &[u8]) {
        self.call_repeatedly(bytes, true, |observer, bytes| observer.request_data(bytes));
    }

    fn request_end(&mut self, sent: Option<Instant>) {
        self.call_once(move |observer| observer.request_end(sent));
    }

    fn response_head(&mut self, at: Instant, head: &response::Parts) {
        if let Some(observer) = self.inline() {
            return observer.response_head(at, head);
        }
        let head = head.clone();
        self.call_once(move |observer| observer.response_head(at, &head));
    }

    fn tunnel(&mut self, _head: &response::Parts) -> Option<Box<dyn TunnelObserver>> {
        None
    }

    fn response_data(&mut self, at: Instant, bytes: &[u8]) {
        self.call_repeatedly(bytes, false, move |observer, bytes| {
            observer.response_data(at, bytes)
        });
    }

    fn read_paused(&mut self) {
        self.call_repeatedly(&[], false, |observer, _| observer.read_paused());
    }

    fn read_resumed(&mut self, blocked: Option<Range<Instant>>) {
        self.call_repeatedly(&[], false, |observer, _| observer.read_resumed(blocked));
    }

    fn end(mut self: Box<Self>, at: Instant, end: ExchangeEnd) {
        self.inline();
        if let Some(observer) = self.inline.take() {
            return Box::new(observer).end(at, end);
        }
        let end: Box<dyn FnOnce(Box<O>) + Send> = match end {
            ExchangeEnd::Clean => Box::new(move |observer| observer.end(at, ExchangeEnd::Clean)),
            ExchangeEnd::Dropped { by_proxy } => {
                Box::new(move |observer| observer.end(at, ExchangeEnd::Dropped { by_proxy }))
            }
            ExchangeEnd::Failed(failure) => {
                let failure = failure.clone();
                Box::new(move |observer| observer.end(at, ExchangeEnd::Failed(&failure)))
            }
        };
        self.enqueue(|backlog| backlog.end = Some(end));
    }
}

impl<O: Offloadable + TunnelObserver> TunnelObserver for OffloadingObserver<O> {
    fn data(&mut self, from: Side, at: Instant, bytes: &[u8]) {
        self.call_repeatedly(bytes, false, move |observer, bytes| observer.data(from, at, bytes));
    }

    fn read_paused(&mut self) {
        self.call_repeatedly(&[], false, |observer, _| observer.read_paused());
    }

    fn read_resumed(&mut self, blocked: Range<Instant>) {
        self.call_repeatedly(&[], false, |observer, _| observer.read_resumed(blocked));
    }

    fn is_idle(&mut self) -> bool {
        self.inline().is_some_and(|observer| observer.is_idle())
    }

    fn timed_out(&mut self, at: Instant, failure: &Failure) {
        let failure = failure.clone();
        self.call_once(move |observer| observer.timed_out(at, &failure));
    }

    fn closed(&mut self, at: Instant, by: Option<Side>) {
        self.call_once(move |observer| observer.closed(at, by));
    }
}
