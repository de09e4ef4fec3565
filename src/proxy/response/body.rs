//! The response's body on its way to the client, through hyper.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use http::HeaderMap;
use hyper::body::{Body, Frame, SizeHint};

use super::exchange::Exchange;
use super::source::BodySource;
use super::write_tracker::{TrackedBuf, WriteTracker};
use super::{executor, poll_epoch};
use crate::proxy::common::constants::LINGER_TIMEOUT;
use crate::proxy::common::failure::{Failure, FailureKind};
use crate::proxy::common::idle_timeout::IdleTimeout;
use crate::proxy::common::observer::ExchangeEnd;
use crate::proxy::common::request_body::{ClientFault, UploadState};

/// How often a failed body checks whether a slow client has read everything before the failure.
const FLUSH_POLL_INTERVAL: Duration = Duration::from_millis(50);

type PolledFrame = Poll<Option<Result<Frame<TrackedBuf>, Failure>>>;

/// Shows each frame to the observer and passes it on unchanged.
pub struct ResponseBody {
    exchange: Exchange,
    state: BodyState,
    tracker: Arc<WriteTracker>,
    is_http2: bool,
    /// When the latest frame arrived. It never goes back.
    arrival: Instant,
    /// The poll in which hyper was given the latest frame.
    last_frame_epoch: u64,
    reading_since: Instant,
    idle_timeout: Option<IdleTimeout>,
    upload: Arc<UploadState>,
}

enum BodyState {
    Streaming(BodySource),
    /// An HTTP/2 stream's end, with any trailers, waits until its data has been written. Once the
    /// end is queued the stream cannot be reset, and the send timeout could not free it.
    Flushing(Option<Box<HeaderMap>>),
    Ended,
    /// The failure waits until all that came before it has been written.
    Failing(Pin<Box<dyn Future<Output = Failure> + Send>>),
}

impl ResponseBody {
    pub fn new(
        exchange: Exchange,
        upstream: BodySource,
        head_arrival: Instant,
        idle_timeout: Option<IdleTimeout>,
        upload: Arc<UploadState>,
    ) -> Self {
        let empty = upstream.is_end_stream();
        let tracker = WriteTracker::new(exchange.guard.clone());
        let mut body = Self {
            state: BodyState::Streaming(upstream),
            is_http2: executor::watch_writes(&tracker, exchange.guard.client.proxy.timeouts.send),
            tracker,
            exchange,
            arrival: head_arrival,
            last_frame_epoch: 0,
            reading_since: head_arrival,
            idle_timeout,
            upload,
        };
        if empty {
            body.complete();
        }
        body
    }

    fn complete(&mut self) {
        if let BodyState::Streaming(upstream) = std::mem::replace(&mut self.state, BodyState::Ended)
        {
            upstream.release(&self.exchange, &self.upload);
        }
        self.exchange.guard.client.socket.reset_on_close(false);
        self.exchange.end(self.arrival, ExchangeEnd::Clean);
        if self.is_http2 && self.tracker.has_buffers() {
            self.state = BodyState::Flushing(None);
        }
    }

    fn fail(&mut self, cx: &mut Context, failure: Failure) -> PolledFrame {
        match self.upload.fault().map(ClientFault::failure) {
            None => self.exchange.end(Instant::now(), ExchangeEnd::Failed(&failure)),
            Some(Some(own)) if own.kind == FailureKind::ClientTimeout => {
                self.exchange.end(Instant::now(), ExchangeEnd::Failed(&own));
            }
            Some(_) => self.exchange.end(Instant::now(), ExchangeEnd::Dropped { by_proxy: false }),
        }
        let (tracker, socket) = (self.tracker.clone(), self.exchange.guard.client.socket.clone());
        self.state = BodyState::Failing(Box::pin(async move {
            // hyper drops what it has not yet written when a body fails.
            while tracker.has_unwritten() {
                pingora_timeout::sleep(FLUSH_POLL_INTERVAL).await;
            }
            let written = Instant::now();
            while socket.reset_would_discard() && written.elapsed() < LINGER_TIMEOUT {
                pingora_timeout::sleep(FLUSH_POLL_INTERVAL).await;
            }
            failure
        }));
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// The last item of a body that has completed.
    fn poll_flush(&mut self, cx: &mut Context) -> PolledFrame {
        let BodyState::Flushing(trailers) = &mut self.state else { return Poll::Ready(None) };
        ready!(self.tracker.poll_buffers_written(cx));
        let trailers = trailers.take();
        self.state = BodyState::Ended;
        Poll::Ready(trailers.map(|trailers| Ok(Frame::trailers(*trailers))))
    }

    fn poll_idle_timeout(&mut self, cx: &mut Context) -> PolledFrame {
        let Some(idle_timeout) = &mut self.idle_timeout else { return Poll::Pending };
        ready!(idle_timeout.poll(cx, self.reading_since.max(self.upload.last_activity())));
        let failure = Failure::upstream_idle(self.exchange.upstream_url(), idle_timeout.limit);
        self.fail(cx, failure)
    }
}

impl Body for ResponseBody {
    type Data = TrackedBuf;
    type Error = Failure;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> PolledFrame {
        let this = self.get_mut();
        let is_new_poll = this.last_frame_epoch != poll_epoch::current();
        if let Some(resumed) = this.exchange.resume(is_new_poll) {
            this.reading_since = resumed;
        }
        let upstream = match &mut this.state {
            BodyState::Streaming(upstream) => upstream,
            BodyState::Flushing(_) => return this.poll_flush(cx),
            BodyState::Ended => return Poll::Ready(None),
            BodyState::Failing(failing) => {
                return failing.as_mut().poll(cx).map(|it| Some(Err(it)));
            }
        };
        let Poll::Ready(polled) = upstream.poll_frame(cx, &this.exchange) else {
            return this.poll_idle_timeout(cx);
        };
        this.arrival = this.arrival.max(upstream.arrival());
        match polled {
            Some(Ok(frame)) => {
                let last = frame.is_trailers() || upstream.is_end_stream();
                if let Some(data) = frame.data_ref() {
                    this.exchange
                        .observer
                        .notify(|observer| observer.response_data(this.arrival, data));
                }
                let frame = frame.map_data(|bytes| this.tracker.track(bytes));
                if last {
                    this.complete();
                } else {
                    this.last_frame_epoch = poll_epoch::current();
                    this.exchange.pause_for_client();
                }
                if let (BodyState::Flushing(trailers), true) =
                    (&mut this.state, frame.is_trailers())
                {
                    *trailers = frame.into_trailers().ok().map(Box::new);
                    return this.poll_flush(cx);
                }
                Poll::Ready(Some(Ok(frame)))
            }
            Some(Err(failure)) => this.fail(cx, failure),
            None => {
                this.complete();
                this.poll_flush(cx)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self.state, BodyState::Ended)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.state {
            BodyState::Streaming(upstream) => upstream.size_hint(),
            BodyState::Flushing(_) | BodyState::Ended => SizeHint::with_exact(0),
            BodyState::Failing(_) => SizeHint::default(),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        if self.tracker.timed_out() {
            self.exchange.end_with_send_timeout();
        }
    }
}
