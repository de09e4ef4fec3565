//! Sends requests to the upstream, over the connections of one forwarding thread.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use http::{Request, response};

use super::body::UpstreamBody;
use super::error::{AttemptError, UpstreamError, closed_before_request};
use super::http1::Http1Connection;
use super::http2::Http2Pool;
use super::keep_alive::{KeepAliveEstimator, MIN_IDLE_AGE};
use super::pool::Http1Pool;
use super::replay::ReplayBuffer;
use crate::net::Alpn;
use crate::proxy::common::context::ProxyContext;
use crate::proxy::common::failure::Failure;
use crate::proxy::common::request_body::RequestBody;

/// How often one request is sent again after a `GOAWAY`. A reload can take two of them.
const MAX_GOAWAY_RETRIES: usize = 2;

pub struct UpstreamClient {
    proxy: Arc<ProxyContext>,
    http1: Arc<Http1Pool>,
    http2: Http2Pool,
}

pub struct UpstreamResponse {
    pub head: response::Parts,
    pub body: UpstreamBody,
}

impl UpstreamClient {
    pub fn new(proxy: Arc<ProxyContext>, keep_alive: Arc<KeepAliveEstimator>) -> Arc<Self> {
        let http1 = Http1Pool::new(proxy.clone(), keep_alive);
        Arc::new(Self { proxy, http1, http2: Http2Pool::default() })
    }

    pub fn http1_pool(&self) -> &Arc<Http1Pool> {
        &self.http1
    }

    /// Sends a request so that it runs at most once. It moves to another connection only when none
    /// of it was written, or when the server says that it did not process it.
    pub async fn send(
        &self,
        request: Box<Request<RequestBody>>,
        protocol: Alpn,
    ) -> Result<UpstreamResponse, UpstreamError> {
        match protocol {
            Alpn::Http1 => self.send_http1(request).await,
            // Boxed, so that HTTP/1 requests do without its large future.
            Alpn::Http2 => Box::pin(self.send_http2(request)).await,
        }
    }

    async fn send_http1(
        &self,
        mut request: Box<Request<RequestBody>>,
    ) -> Result<UpstreamResponse, UpstreamError> {
        loop {
            let start = Instant::now();
            let (connection, pooled) = match self.http1.take() {
                Some((connection, period)) => (connection, Some(period)),
                None => match Box::pin(Http1Connection::open(&self.proxy)).await {
                    Ok(connection) => (connection, None),
                    Err(failure) => {
                        return Err(UpstreamError::unsent(failure, request.into_body()));
                    }
                },
            };
            request.body_mut().before_send(pooled.is_none().then(|| connection.opened - start));
            request = match connection.send(request, &self.proxy).await {
                Ok((session, response)) => {
                    let (head, body) = response.into_parts();
                    let body = UpstreamBody::http1(session, &head, body);
                    return Ok(UpstreamResponse { head, body });
                }
                Err(AttemptError::Failed(error)) => {
                    // A close that crossed the request must not cost the next one too.
                    let crossed = !error.is_user() && start.elapsed() < MIN_IDLE_AGE;
                    if let Some(period) = pooled.filter(|_| crossed) {
                        self.http1.report_closed(period);
                    }
                    return Err(Failure::no_response(&self.proxy.settings.upstream, &error).into());
                }
                Err(AttemptError::Unsent(request)) if pooled.is_some() => request,
                Err(AttemptError::Unsent(request)) => {
                    let failure = closed_before_request(&self.proxy);
                    return Err(UpstreamError::unsent(failure, request.into_body()));
                }
            };
        }
    }

    async fn send_http2(
        &self,
        request: Box<Request<RequestBody>>,
    ) -> Result<UpstreamResponse, UpstreamError> {
        let (url, (head, body)) = (&self.proxy.settings.upstream, request.into_parts());
        let (replay, mut retries) = (ReplayBuffer::new(body), 0);
        let failure = loop {
            let (mut permit, connect_time) = match self.http2.checkout(&self.proxy).await {
                Ok(found) => found,
                Err(failure) => break failure,
            };
            let request = Request::from_parts(head.clone(), replay.attempt(connect_time));
            let mut error = match permit.sender.try_send_request(request).await {
                Ok(response) => {
                    let (head, body) = response.into_parts();
                    return Ok(UpstreamResponse { head, body: UpstreamBody::http2(permit, body) });
                }
                Err(error) => error,
            };
            if error.take_message().is_some() {
                if connect_time.is_some() {
                    break closed_before_request(&self.proxy);
                }
                continue;
            }
            let error = error.into_error();
            if !is_unprocessed_after_goaway(&error) {
                return Err(Failure::no_response(url, &error).into());
            }
            retries += 1;
            if !replay.rewind() || retries > MAX_GOAWAY_RETRIES {
                let cause = "it closed its HTTP/2 connection without processing the request";
                break Failure::unreachable(url, "stream_refused", cause);
            }
            tracing::debug!(retries, "sending a request again, because it crossed a GOAWAY");
        };
        Err(UpstreamError { failure, unsent: replay.into_unsent() })
    }
}

/// h2 fails a stream with the peer's `GOAWAY` only if it is above that frame's last stream id, or
/// was never opened. The server has not processed such a stream (RFC 9113, section 6.8).
fn is_unprocessed_after_goaway(error: &hyper::Error) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    cause.is_some_and(|cause| cause.is_go_away() && cause.is_remote())
}
