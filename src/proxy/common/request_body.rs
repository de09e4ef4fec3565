//! The request's body on its way upstream.

use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use pingora_timeout::timeout;
use tokio::runtime::Handle;

use super::client::{RequestGuard, debug_request};
use super::failure::Failure;
use super::idle_timeout::IdleTimeout;
use super::observer::ObserverHandle;
use crate::net::{AtomicInstant, TimestampedSocket, sleep_until};

/// How long the rest of an unwanted body is read and dropped. Many clients read no reply until
/// they have sent everything, and would see a broken pipe instead. nginx also allows 30 s.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);

/// Shows each frame to the observer and passes it on unchanged.
pub struct RequestBody {
    /// Gone once the body has ended or failed.
    body: Option<Incoming>,
    observer: ObserverHandle,
    state: Arc<UploadState>,
    guard: Arc<RequestGuard>,
    forwarding: bool,
    is_empty_and_unsent: bool,
    /// Set while the upstream has room and the client has sent nothing more.
    waiting_since: Option<Instant>,
    /// Created at the first wait, which most requests never have.
    timeout: Option<IdleTimeout>,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestBodyError {
    #[error("the client's request broke")]
    Client(#[from] hyper::Error),
    #[error("the client stopped sending its request")]
    TimedOut,
    #[error("the request moved to another connection")]
    Superseded,
}

/// What the rest of the exchange can see of an upload, once hyper has taken it.
pub struct UploadState {
    last_frame: AtomicInstant,
    waiting_for_client: AtomicBool,
    complete: AtomicBool,
    fault: OnceLock<ClientFault>,
}

#[derive(Clone, Copy)]
pub enum ClientFault {
    Left,
    MalformedBody,
    TimedOut(Duration),
}

impl ClientFault {
    /// What to record and to tell the client, unless it has left.
    pub fn failure(self) -> Option<Failure> {
        match self {
            Self::Left => None,
            Self::MalformedBody => {
                let why = "its chunked body is malformed";
                Some(Failure::rejected(StatusCode::BAD_REQUEST, "invalid_framing", why))
            }
            Self::TimedOut(limit) => Some(Failure::request_body_timeout(limit)),
        }
    }
}

impl UploadState {
    /// When the upstream's idle time begins. It is not idle while it waits for the client.
    pub fn last_activity(&self) -> Instant {
        if self.waiting_for_client.load(Relaxed) { Instant::now() } else { self.last_frame.get() }
    }

    pub fn is_complete(&self) -> bool {
        self.complete.load(Relaxed)
    }

    /// Waits until an upload that has outlived its response has stopped moving. The wait is short
    /// if the client has left, though its last bytes may still be on their way through.
    pub async fn abandoned(&self, client: &TimestampedSocket) {
        let idle_for = async |limit| {
            while self.last_frame.get().elapsed() < limit {
                sleep_until(self.last_frame.get() + limit).await;
            }
        };
        let left = async {
            client.closed_by_peer().await;
            idle_for(Duration::from_millis(100)).await;
        };
        tokio::select! {
            () = left => {}
            () = idle_for(DISCARD_TIMEOUT) => {}
        }
    }

    /// Set when the upstream's request broke because the client's did.
    pub fn fault(&self) -> Option<ClientFault> {
        self.fault.get().copied()
    }
}

impl RequestBody {
    pub fn new(
        body: Incoming,
        observer: ObserverHandle,
        guard: Arc<RequestGuard>,
        start: Instant,
    ) -> Self {
        let empty = body.is_end_stream() || body.size_hint().exact() == Some(0);
        let body = Some(body).filter(|body| !body.is_end_stream());
        let state = Arc::new(UploadState {
            last_frame: AtomicInstant::new(start),
            waiting_for_client: AtomicBool::new(false),
            complete: AtomicBool::new(empty),
            fault: OnceLock::new(),
        });
        Self {
            body,
            observer,
            state,
            guard,
            forwarding: true,
            is_empty_and_unsent: empty,
            waiting_since: None,
            timeout: None,
        }
    }

    pub fn state(&self) -> Arc<UploadState> {
        self.state.clone()
    }

    /// Reports the connection that the request is about to be sent on. One that is reused has no
    /// `connect_time`.
    pub fn before_send(&mut self, connect_time: Option<Duration>) {
        self.guard.client.proxy.stats.count_checkout(connect_time);
        match connect_time {
            Some(time) => {
                let connect_ms = time.as_micros() as f64 / 1e3;
                debug_request!(self.guard, connect_ms, "opened an upstream connection");
                self.observer.notify(|observer| observer.upstream_connected(time));
            }
            None => debug_request!(self.guard, "reusing an upstream connection"),
        }
        // hyper never polls an empty body, so its end is reported when its headers are sent.
        if std::mem::take(&mut self.is_empty_and_unsent) {
            self.observer.notify(|observer| observer.request_end(Some(Instant::now())));
        }
    }

    /// Reads a body that has nowhere to go, so that the record can still name the model.
    pub async fn read_unsent(mut self, limit: Duration) {
        self.forwarding = false;
        let _ = timeout(limit, async { while let Some(Ok(_)) = self.frame().await {} }).await;
    }

    /// Ready with an error once the client has sent nothing for `timeouts.request_body`. Time in
    /// which the upstream was not reading does not count.
    fn poll_timeout(&mut self, cx: &mut Context) -> Poll<RequestBodyError> {
        self.state.waiting_for_client.store(true, Relaxed);
        let Some(limit) = self.guard.client.proxy.timeouts.request_body else {
            return Poll::Pending;
        };
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        self.timeout.get_or_insert_with(|| IdleTimeout::new(limit)).poll(cx, since).map(|()| {
            self.body = None;
            let _ = self.state.fault.set(ClientFault::TimedOut(limit));
            RequestBodyError::TimedOut
        })
    }

    fn stop_waiting(&mut self, at: Instant) {
        self.waiting_since = None;
        self.state.last_frame.set(at);
        self.state.waiting_for_client.store(false, Relaxed);
    }

    fn report(&self, data: Option<&Bytes>, is_last: bool, at: Instant) {
        let completes = is_last && !self.state.complete.swap(true, Relaxed);
        self.observer.notify(|observer| {
            data.inspect(|data| observer.request_data(data));
            if completes {
                observer.request_end(self.forwarding.then_some(at));
            }
        });
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = RequestBodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, RequestBodyError>>> {
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let Poll::Ready(polled) = Pin::new(&mut *body).poll_frame(cx) else {
            return self.poll_timeout(cx).map(|error| Some(Err(error)));
        };
        let (now, ended) = (Instant::now(), body.is_end_stream());
        // hyper asks for no more once the declared length is sent, though HTTP/2's end may come later.
        let length_reached = body.size_hint().exact() == Some(0);
        self.stop_waiting(now);
        match &polled {
            Some(Ok(frame)) => {
                let ended = ended || frame.is_trailers();
                self.body.take_if(|_| ended);
                self.report(frame.data_ref(), ended || length_reached, now);
            }
            Some(Err(error)) => {
                self.body = None;
                let _ = self.state.fault.set(classify_error(error));
            }
            None => {
                self.body = None;
                self.report(None, true, now);
            }
        }
        Poll::Ready(polled).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if self.state.waiting_for_client.load(Relaxed) {
            self.stop_waiting(Instant::now());
        }
        if let (Some(mut body), Ok(thread)) = (self.body.take(), Handle::try_current()) {
            let guard = self.guard.clone();
            thread.spawn(timeout(DISCARD_TIMEOUT, async move {
                while let Some(Ok(_)) = body.frame().await {}
                drop(guard);
            }));
        }
    }
}

fn classify_error(error: &hyper::Error) -> ClientFault {
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    match cause.map(io::Error::kind) {
        Some(ErrorKind::InvalidInput | ErrorKind::InvalidData) => ClientFault::MalformedBody,
        _ => ClientFault::Left,
    }
}
