//! Limits the open connections and requests of all proxies, and signals the drain.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::Poll;

use tokio::sync::{Notify, SetOnce};

pub struct ConnectionLimiter {
    /// For connections and for requests alike, since HTTP/2 puts many requests on a connection
    /// and each may need an upstream connection of its own.
    pub(in crate::proxy) limit: usize,
    connections: AtomicUsize,
    requests: AtomicUsize,
    all_closed: Notify,
    draining: SetOnce<()>,
    aborting: AtomicBool,
}

/// Counts a connection until it is dropped.
pub(in crate::proxy) struct ConnectionPermit {
    limiter: Arc<ConnectionLimiter>,
    /// How far past the limit this connection is, or 0 within it.
    pub excess: usize,
}

impl ConnectionLimiter {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            connections: AtomicUsize::new(0),
            requests: AtomicUsize::new(0),
            all_closed: Notify::new(),
            draining: SetOnce::new(),
            aborting: AtomicBool::new(false),
        })
    }

    /// Stops accepting, and closes each connection when it has no more to do.
    pub fn drain(&self) {
        let _ = self.draining.set(());
    }

    /// Waits until no connection is left.
    pub async fn all_closed(&self) {
        loop {
            let all_closed = self.all_closed.notified();
            if self.connections.load(Acquire) == 0 {
                return;
            }
            all_closed.await;
        }
    }

    /// From now on, an exchange that is dropped was dropped by the proxy.
    pub fn abort(&self) {
        self.aborting.store(true, Release);
    }

    pub fn open_requests(&self) -> usize {
        self.requests.load(Relaxed)
    }

    pub(in crate::proxy) fn is_draining(&self) -> bool {
        self.draining.initialized()
    }

    /// A connection's task polls this at every event, so only the first poll takes a lock. It must
    /// stay with one task, and may be polled again after it has ended.
    pub(in crate::proxy) fn draining(&self) -> impl Future<Output = ()> + Unpin {
        let (mut signal, mut is_registered) = (Box::pin(self.draining.wait()), false);
        poll_fn(move |cx| {
            if !std::mem::replace(&mut is_registered, true) {
                let _ = signal.as_mut().poll(cx);
            }
            if self.is_draining() { Poll::Ready(()) } else { Poll::Pending }
        })
    }

    pub(in crate::proxy) fn is_aborting(&self) -> bool {
        self.aborting.load(Acquire)
    }

    pub(in crate::proxy) fn admit_connection(self: &Arc<Self>) -> ConnectionPermit {
        let open = self.connections.fetch_add(1, AcqRel) + 1;
        ConnectionPermit { limiter: self.clone(), excess: open.saturating_sub(self.limit) }
    }

    /// Counts a request until `request_ended`, and says whether it is within the limit.
    pub(in crate::proxy) fn request_started(&self) -> bool {
        self.requests.fetch_add(1, Relaxed) < self.limit
    }

    pub(in crate::proxy) fn request_ended(&self) {
        self.requests.fetch_sub(1, Relaxed);
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        if self.limiter.connections.fetch_sub(1, AcqRel) == 1 {
            self.limiter.all_closed.notify_waiters();
        }
    }
}
