//! What the requests of one client connection share.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::Poll;
use std::time::Instant;

use atomic_waker::AtomicWaker;
use tokio::task;

use super::context::ProxyContext;
use super::limiter::ConnectionPermit;
use super::pacer::RequestPacer;
use crate::net::{AtomicInstant, TimestampedSocket};

pub struct ClientConnection {
    /// Tells connections apart in debug lines.
    pub id: u64,
    pub socket: Arc<TimestampedSocket>,
    pub proxy: Arc<ProxyContext>,
    pub permit: ConnectionPermit,
    pub pacer: Arc<RequestPacer>,
    started: AtomicU64,
    open: AtomicUsize,
    /// The task that serves the connection, and its waker.
    task: Option<task::Id>,
    went_idle: AtomicWaker,
    /// When the latest request ended.
    pub last_busy: AtomicInstant,
}

impl ClientConnection {
    /// Call it in the task that will serve the connection.
    pub fn new(
        socket: Arc<TimestampedSocket>,
        proxy: Arc<ProxyContext>,
        permit: ConnectionPermit,
        pacer: Arc<RequestPacer>,
    ) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        proxy.stats.open.fetch_add(1, Relaxed);
        let (started, open, went_idle) = Default::default();
        let (task, last_busy) = (task::try_id(), AtomicInstant::new(Instant::now()));
        Arc::new(Self {
            id,
            socket,
            proxy,
            permit,
            pacer,
            started,
            open,
            task,
            went_idle,
            last_busy,
        })
    }

    pub fn requests_started(&self) -> u64 {
        self.started.load(Relaxed)
    }

    pub fn is_busy(&self) -> bool {
        self.open.load(Acquire) > 0
    }

    /// Waits until no request is open and the last response has been written.
    pub async fn idle(&self) {
        let mut registered = false;
        poll_fn(|cx| {
            if !std::mem::replace(&mut registered, true) {
                self.went_idle.register(cx.waker());
            }
            if self.is_busy() || self.socket.write_blocked() {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
    }
}

impl Drop for ClientConnection {
    fn drop(&mut self) {
        self.proxy.stats.open.fetch_sub(1, Relaxed);
    }
}

/// Counts a request as open, until both of its bodies have been dropped.
pub struct RequestGuard {
    pub client: Arc<ClientConnection>,
    /// Its position on its connection, from 1.
    pub number: u64,
    pub within_limit: bool,
}

impl RequestGuard {
    pub fn begin(client: Arc<ClientConnection>) -> Arc<Self> {
        let number = client.started.fetch_add(1, Relaxed) + 1;
        client.open.fetch_add(1, AcqRel);
        let within_limit = client.proxy.limiter.request_started() && client.permit.excess == 0;
        Arc::new(Self { client, number, within_limit })
    }
}

impl Drop for RequestGuard {
    fn drop(&mut self) {
        self.client.proxy.limiter.request_ended();
        self.client.last_busy.set(Instant::now());
        // The connection's own task looks anyway, before it next waits.
        if self.client.open.fetch_sub(1, AcqRel) == 1 && task::try_id() != self.client.task {
            // Waking takes the waker. Put it back, for a request that begins before the task looks.
            if let Some(task) = self.client.went_idle.take() {
                self.client.went_idle.register(&task);
                task.wake();
            }
        }
    }
}

/// Logs a debug line about the request of a [`RequestGuard`].
macro_rules! debug_request {
    ($guard:expr, $($rest:tt)+) => {
        tracing::debug!(connection = $guard.client.id, request = $guard.number, $($rest)+)
    };
}
pub(in crate::proxy) use debug_request;
