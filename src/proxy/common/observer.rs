//! What the proxy reports about each exchange. An observer sees the bytes but cannot change them.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{request, response};

use super::failure::Failure;
use super::prefetch::prefetch;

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

/// Holds an exchange's observer and sees that it ends exactly once.
pub struct ObserverHandle {
    /// Once the upload is over, the observer moves here and is called without a lock.
    own: Option<Box<dyn Observer>>,
    shared: Option<SharedObserver>,
}

/// The request body's handle to the observer. It does nothing once the exchange has ended.
#[derive(Clone)]
pub struct SharedObserver(Arc<Mutex<ObserverSlot>>);

struct ObserverSlot {
    observer: Option<Box<dyn Observer>>,
    /// The request's last bytes and when they were sent, until the observer has seen them.
    unseen: Option<(Bytes, Instant)>,
}

impl SharedObserver {
    pub fn notify(&self, call: impl FnOnce(&mut dyn Observer)) {
        if let Some(observer) = self.lock().observer.as_deref_mut() {
            call(observer);
        }
    }

    /// Reports a request's last bytes and its end, from a task of their own or else before the next
    /// call. They are sent first that way, and the requests of one poll are scanned in a row.
    pub fn notify_last_data(&self, data: Bytes, sent: Instant) {
        self.lock().unseen = Some((data, sent));
        let shared = self.clone();
        tokio::spawn(async move { drop(shared.lock()) });
    }

    /// Brings the observer up to date.
    fn lock(&self) -> MutexGuard<'_, ObserverSlot> {
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(((data, sent), observer)) = slot.unseen.take().zip(slot.observer.as_mut()) {
            observer.request_data(&data);
            observer.request_end(Some(sent));
        }
        slot
    }
}

impl ObserverHandle {
    pub fn new(observer: Box<dyn Observer>) -> (Self, SharedObserver) {
        let slot = ObserverSlot { observer: Some(observer), unseen: None };
        let shared = SharedObserver(Arc::new(Mutex::new(slot)));
        (Self { own: None, shared: Some(shared.clone()) }, shared)
    }

    pub fn take_ownership(&mut self) {
        if let Some(shared) = self.shared.take() {
            self.own = shared.lock().observer.take();
        }
    }

    pub fn notify(&mut self, call: impl FnOnce(&mut dyn Observer)) {
        match (&mut self.own, &self.shared) {
            (Some(observer), _) => call(&mut **observer),
            (None, Some(shared)) => shared.notify(call),
            (None, None) => {}
        }
    }

    /// Call it before a read whose bytes the observer will be shown.
    pub fn prefetch(&self) {
        self.own.as_deref().inspect(|&observer| prefetch(observer));
    }

    /// Ends the observer, and returns false if it had already ended.
    pub fn end(&mut self, at: Instant, end: ExchangeEnd) -> bool {
        self.take_ownership();
        self.own.take().map(|observer| observer.end(at, end)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

    use super::*;

    struct CallLog(SyncSender<&'static str>);

    impl Observer for CallLog {
        fn request_data(&mut self, _: &[u8]) {
            self.0.send("data").unwrap();
        }

        fn request_end(&mut self, _: Option<Instant>) {
            self.0.send("request end").unwrap();
        }

        fn response_head(&mut self, _: Instant, _: &response::Parts) {}

        fn end(self: Box<Self>, _: Instant, _: ExchangeEnd) {
            self.0.send("end").unwrap();
        }
    }

    fn after_last_data() -> (ObserverHandle, Receiver<&'static str>) {
        let (log, calls) = sync_channel(8);
        let (handle, shared) = ObserverHandle::new(Box::new(CallLog(log)));
        shared.notify_last_data(Bytes::from_static(b"{}"), Instant::now());
        assert_eq!(calls.try_iter().count(), 0);
        (handle, calls)
    }

    #[tokio::test]
    async fn a_requests_last_data_is_seen_while_it_waits_for_its_response() {
        let (_handle, calls) = after_last_data();
        tokio::task::yield_now().await;
        assert_eq!(Vec::from_iter(calls.try_iter()), ["data", "request end"]);
    }

    #[tokio::test]
    async fn a_requests_last_data_is_seen_once_and_before_a_call_that_comes_sooner() {
        let (mut handle, calls) = after_last_data();
        handle.end(Instant::now(), ExchangeEnd::Clean);
        tokio::task::yield_now().await;
        assert_eq!(Vec::from_iter(calls.try_iter()), ["data", "request end", "end"]);
    }
}
