//! What the proxy reports about each exchange. An observer sees the bytes but cannot change them.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::{request, response};

use super::failure::Failure;

pub trait MakeObserver: Send + Sync {
    /// Starts on a request whose head arrived `at`. It may set the trace context's headers.
    fn begin(&self, head: &mut request::Parts, at: Instant) -> Box<dyn Observer>;
}

/// Follows one exchange. Its methods run on a forwarding thread and must neither block nor panic.
pub trait Observer: Send {
    /// The proxy held the request until `at`, and now begins to forward it.
    fn admitted(&mut self, _at: Instant) {}

    /// A new upstream connection was opened for this request, which took `duration`.
    fn upstream_connected(&mut self, _duration: Duration) {}

    fn request_data(&mut self, _bytes: &[u8]) {}

    /// The request is whole. `sent` is when its last byte went upstream, if it did.
    fn request_end(&mut self, _sent: Option<Instant>) {}

    fn response_head(&mut self, at: Instant, head: &response::Parts);

    /// The upstream has switched protocols with this response. Returns what is to follow them.
    fn tunnel(&mut self, _head: &response::Parts) -> Option<Box<dyn TunnelObserver>> {
        None
    }

    fn response_data(&mut self, _at: Instant, _bytes: &[u8]) {}

    /// The upstream is not read again until the client has room, and `read_resumed` is called.
    fn read_paused(&mut self) {}

    /// The proxy reads on. `blocked` is how long a slow client kept it from that, if at all.
    fn read_resumed(&mut self, _blocked: Option<Range<Instant>>) {}

    fn end(self: Box<Self>, at: Instant, end: ExchangeEnd);
}

/// Follows a connection that has switched protocols, under the same rules as an [`Observer`].
pub trait TunnelObserver: Send {
    fn data(&mut self, from: Side, at: Instant, bytes: &[u8]);

    fn read_paused(&mut self);

    fn read_resumed(&mut self, blocked: Range<Instant>);

    /// Whether no request is in flight, so that a drain may close the connection.
    fn is_idle(&mut self) -> bool;

    /// The proxy ends the connection because a side took too long.
    fn timed_out(&mut self, at: Instant, failure: &Failure);

    /// `by` is `None` for the proxy, which always comes last. The first to close is the cause.
    fn closed(&mut self, at: Instant, by: Option<Side>);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Client,
    Upstream,
}

impl Side {
    pub fn other(self) -> Self {
        if self == Self::Client { Self::Upstream } else { Self::Client }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum ExchangeEnd<'a> {
    /// The whole response arrived.
    Clean,
    /// The exchange was dropped: by the client, or by the proxy at the end of a drain.
    Dropped {
        by_proxy: bool,
    },
    Failed(&'a Failure),
}

impl ExchangeEnd<'_> {
    /// The status of the proxy's own reply, which is sent if the upstream's was not.
    pub fn own_status(self) -> Option<u16> {
        match self {
            Self::Failed(failure) => Some(failure.status.as_u16()),
            Self::Clean | Self::Dropped { .. } => None,
        }
    }
}

/// Holds an exchange's observer for both of its bodies, and does nothing once that has ended.
#[derive(Clone)]
pub struct ObserverHandle(Arc<Mutex<Option<Box<dyn Observer>>>>);

impl ObserverHandle {
    pub fn new(observer: Box<dyn Observer>) -> Self {
        Self(Arc::new(Mutex::new(Some(observer))))
    }

    pub fn notify(&self, call: impl FnOnce(&mut dyn Observer)) {
        if let Some(observer) = self.lock().as_deref_mut() {
            call(observer);
        }
    }

    /// Ends the observer, and returns false if it had already ended.
    pub fn end(&self, at: Instant, end: ExchangeEnd) -> bool {
        self.lock().take().map(|observer| observer.end(at, end)).is_some()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Box<dyn Observer>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
