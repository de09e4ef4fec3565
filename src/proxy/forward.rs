//! Forwards one request, from its headers to its response's headers.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use http::header::CONNECTION;
use http::{HeaderValue, Request, Response, StatusCode, Version};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::{Body, Incoming};
use hyper::upgrade::OnUpgrade;

use super::common::client::{ClientConnection, RequestGuard, debug_request};
use super::common::failure::{Failure, FailureKind};
use super::common::headers;
use super::common::idle_timeout::IdleTimeout;
use super::common::location::ClientOrigin;
use super::common::observer::{ExchangeEnd, ObserverHandle};
use super::common::request_body::{RequestBody, UploadState};
use super::response::{
    BodySource, ChunkedReader, Exchange, Handoff, Relay, ResponseBody, TrackedBuf,
};
use super::tunnel;
use super::upstream::{UpstreamClient, UpstreamError, UpstreamResponse};
use crate::config::UpstreamProtocol;
use crate::net::Alpn;

/// How long an error reply waits for the body of a request that was never sent.
const UNSENT_BODY_TIMEOUT: Duration = Duration::from_millis(250);

/// The proxy's own reply, or the upstream's.
type ProxyResponse = Response<UnsyncBoxBody<TrackedBuf, Failure>>;

/// Makes hyper close the connection, or reset the stream, without a reply.
#[derive(Debug, thiserror::Error)]
#[error("the client left")]
pub struct ClientLeft;

/// The observer begins here, before the future is first polled, so that even a request that is
/// dropped at once is recorded.
pub fn forward(
    client: &Arc<ClientConnection>,
    upstream: &Arc<UpstreamClient>,
    handoff: Option<&Handoff>,
    request: Request<Incoming>,
    is_paced: bool,
) -> impl Future<Output = Result<ProxyResponse, ClientLeft>> + use<> {
    let (mut head, body) = request.into_parts();
    let version = head.version;
    // The reads of an HTTP/2 connection mix many requests, so their timestamps belong to none.
    let start = if version == Version::HTTP_2 { Instant::now() } else { client.socket.arrival() };
    let guard = RequestGuard::begin(client.clone());
    // The target is left out, since a path or a query can hold a credential.
    debug_request!(guard, method = %head.method, ?version, "received a request");
    let rejection = headers::rejection(&head).or_else(|| over_limit(&guard));
    let tunnel = head.extensions.remove::<OnUpgrade>().filter(|_| headers::wants_upgrade(&head));
    let keep_alive = !headers::announces_close(&head.headers);
    // After a chunked request, only hyper knows whether the connection may go on.
    let plain = version == Version::HTTP_11 && body.size_hint().exact().is_some();
    let relay = client.proxy.settings.relay;
    let handoff = handoff.filter(|_| plain && relay).cloned();
    let origin = ClientOrigin::of(&head, &client.proxy.settings);
    headers::strip_hop_by_hop(&mut head.headers, tunnel.is_some());

    let observer = ObserverHandle::new(client.proxy.observers.begin(&mut head, start));
    let upload = RequestBody::new(body, observer.clone(), guard.clone(), start);
    let exchange = Exchange::new(guard, observer, upstream.http1_pool().clone());
    let idle_timeout = client.proxy.timeouts.upstream_idle.map(IdleTimeout::new);
    let call = ProxiedRequest {
        exchange,
        is_paced,
        version,
        keep_alive,
        handoff,
        reads_chunks: relay && version == Version::HTTP_2,
        tunnel,
        origin,
        upload: upload.state(),
        idle_timeout,
    };
    // Boxed, since every future on the way would otherwise keep room for a copy.
    let request = Box::new(Request::from_parts(head, upload));
    // hyper keeps room for this future as long as the connection lives; a box is freed.
    Box::pin(call.run(upstream.clone(), request, rejection))
}

fn over_limit(guard: &RequestGuard) -> Option<Failure> {
    (!guard.within_limit).then(|| {
        let why = format!("it is at its limit of {} connections", guard.client.proxy.limiter.limit);
        Failure::rejected(StatusCode::SERVICE_UNAVAILABLE, "connection_limit", &why)
    })
}

struct ProxiedRequest {
    exchange: Exchange,
    /// Whether its connection has already waited for the pacer on its behalf.
    is_paced: bool,
    /// The client's HTTP version.
    version: Version,
    keep_alive: bool,
    /// Set when the client's connection can be handed to a relay.
    handoff: Option<Handoff>,
    /// Whether an HTTP/2 client's response may be read without hyper.
    reads_chunks: bool,
    tunnel: Option<OnUpgrade>,
    /// Set when `Host` is rewritten.
    origin: Option<ClientOrigin>,
    upload: Arc<UploadState>,
    idle_timeout: Option<IdleTimeout>,
}

impl ProxiedRequest {
    async fn run(
        mut self,
        upstream: Arc<UpstreamClient>,
        request: Box<Request<RequestBody>>,
        rejection: Option<Failure>,
    ) -> Result<ProxyResponse, ClientLeft> {
        let (client, version) = (self.exchange.guard.client.clone(), self.version);
        if !self.is_paced {
            client.pacer.pace().await;
        }
        self.exchange.observer.notify(|observer| observer.admitted(Instant::now()));
        let sent = match rejection {
            Some(failure) => Err(UpstreamError::unsent(failure, request.into_body())),
            None => self.send(&client, &upstream, request).await,
        };
        let draining = client.proxy.limiter.is_draining();
        self.keep_alive &= !draining;
        let mut reply = match sent {
            Ok(response) => self.forward_response(response),
            Err(UpstreamError { failure, unsent }) => {
                let failed_at = Instant::now();
                if let Some(upload) = unsent {
                    Box::pin(upload.read_unsent(UNSENT_BODY_TIMEOUT)).await;
                }
                self.fail(failed_at, failure)?
            }
        };
        if draining && reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            close_after(&mut reply, version);
        }
        Ok(reply)
    }

    async fn send(
        &mut self,
        client: &ClientConnection,
        upstream: &UpstreamClient,
        mut request: Box<Request<RequestBody>>,
    ) -> Result<UpstreamResponse, UpstreamError> {
        let settings = &client.proxy.settings;
        let protocol = match settings.upstream_protocol {
            UpstreamProtocol::Http2 if self.tunnel.is_none() => Alpn::Http2,
            _ => Alpn::Http1,
        };
        let length_known = request.body().size_hint().exact().is_some();
        let rewritten = {
            let (mut head, upload) = request.into_parts();
            let rewritten =
                headers::rewrite_for_upstream(&mut head, settings, protocol, length_known);
            *request = Request::from_parts(head, upload);
            rewritten
        };
        if rewritten.is_err() {
            let why = "its target or Host cannot be passed on";
            let failure = Failure::rejected(StatusCode::BAD_REQUEST, "invalid_target", why);
            return Err(UpstreamError::unsent(failure, request.into_body()));
        }
        let mut response = pin!(upstream.send(request, protocol));
        let response = poll_fn(|cx| match (response.as_mut().poll(cx), &mut self.idle_timeout) {
            (Poll::Pending, Some(idle_timeout)) => {
                idle_timeout.poll(cx, self.upload.last_activity()).map(|()| {
                    Err(Failure::upstream_idle(&settings.upstream, idle_timeout.limit).into())
                })
            }
            (polled, _) => polled,
        })
        .await?;

        let fault = if headers::has_unsupported_coding(&response.head.headers) {
            "its Transfer-Encoding is not just chunked"
        } else if response.head.status.is_informational() && self.tunnel.is_none() {
            "it switched protocols unasked"
        } else {
            return Ok(response);
        };
        Err(Failure::truncated(&settings.upstream, "invalid_response", fault).into())
    }

    fn forward_response(
        self,
        UpstreamResponse { mut head, mut body }: UpstreamResponse,
    ) -> ProxyResponse {
        let (arrival, uploaded) = (body.arrival(), self.upload.is_complete());
        self.exchange.observer.notify(|observer| observer.response_head(arrival, &head));

        let switching = head.status == StatusCode::SWITCHING_PROTOCOLS;
        if let Some(client) = self.tunnel.filter(|_| switching) {
            let (guard, mut follower) = (self.exchange.guard.clone(), None);
            self.exchange.observer.notify(|observer| follower = observer.tunnel(&head));
            tokio::spawn(tunnel::run(client, body.take_tunnel(), guard, follower));
        }
        let can_relay = uploaded && headers::is_plainly_chunked(&head.headers);
        let handoff = self.handoff.filter(|_| can_relay);
        headers::strip_hop_by_hop(&mut head.headers, switching);
        if let Some(origin) = self.origin {
            origin.rewrite_location(&mut head.headers, self.exchange.upstream_url());
        }
        head.version = Version::HTTP_11;
        let (guard, status) = (&self.exchange.guard, head.status.as_u16());
        if let Some(handoff) = handoff
            && let Some(reader) = body.take_connection().map(ChunkedReader::new)
        {
            debug_request!(guard, status, body_path = "relay", "received a response");
            let relay =
                Relay::new(self.exchange, reader, arrival, self.idle_timeout, self.keep_alive);
            return Response::from_parts(head, handoff.relay(relay).boxed_unsync());
        }

        let connection = (can_relay && self.reads_chunks).then(|| body.take_connection()).flatten();
        let body_path = match connection {
            Some(_) => "relay",
            None if switching => "tunnel",
            None => "hyper",
        };
        debug_request!(guard, status, body_path, "received a response");
        let body =
            connection.map(ChunkedReader::new).map(BodySource::Chunked).unwrap_or_else(|| {
                body.begin_reading(uploaded);
                BodySource::Hyper(body)
            });
        if self.version == Version::HTTP_10 && body.size_hint().exact().is_none() {
            // Only a close can end this body, so only a reset can show that it broke.
            head.version = Version::HTTP_10;
            self.exchange.guard.client.socket.reset_on_close(true);
        }
        let body = ResponseBody::new(self.exchange, body, arrival, self.idle_timeout, self.upload);
        Response::from_parts(head, body.boxed_unsync())
    }

    fn fail(mut self, at: Instant, failure: Failure) -> Result<ProxyResponse, ClientLeft> {
        let failure = match self.upload.fault() {
            Some(fault) => fault.failure().ok_or(ClientLeft)?,
            None => failure,
        };
        self.exchange.end(at, ExchangeEnd::Failed(&failure));
        let mut reply = failure.response().map(|body| {
            let body = body.map_frame(|frame| frame.map_data(TrackedBuf::from));
            body.map_err(|never| match never {}).boxed_unsync()
        });
        if matches!(failure.kind, FailureKind::Rejected | FailureKind::ClientTimeout) {
            close_after(&mut reply, self.version);
        }
        Ok(reply)
    }
}

/// Makes this the last reply on an HTTP/1 connection.
fn close_after(reply: &mut ProxyResponse, client: Version) {
    match client {
        Version::HTTP_10 => *reply.version_mut() = Version::HTTP_10,
        Version::HTTP_11 => {
            reply.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        _ => {}
    }
}
