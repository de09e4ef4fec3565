//! One client connection, from its first byte to its close.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use pingora_timeout::timeout;

use super::close_reason::CloseReason;
use super::http1::serve_http1;
use super::timeouts::{drain_deadline, head_deadline, idle_timeout, until};
use crate::net::{Alpn, Stream};
use crate::proxy::common::client::ClientConnection;
use crate::proxy::common::constants::{CONNECTION_WINDOW, LINGER_TIMEOUT, STREAM_WINDOW};
use crate::proxy::forward::forward;
use crate::proxy::response::StreamExecutor;
use crate::proxy::upstream::UpstreamClient;

/// How long a closing connection waits for a client that keeps sending. nginx allows the same.
const MAX_LINGER: Duration = Duration::from_secs(30);

/// Gateways put all their traffic on a few connections, and would queue behind hyper's 200.
const MAX_CONCURRENT_STREAMS: u32 = 4096;

pub async fn serve(client: Arc<ClientConnection>, upstream: Arc<UpstreamClient>) {
    // Each stage is boxed, so that the task of a connection that is streaming stays small.
    let (reason, is_http2) = match Box::pin(detect_protocol(&client)).await {
        Ok((stream, Alpn::Http1)) => (serve_http1(stream, &client, &upstream).await, false),
        Ok((stream, Alpn::Http2)) => {
            (Box::pin(serve_http2(stream, &client, &upstream)).await, true)
        }
        Err(reason) => (reason, false),
    };
    let reason = if client.socket.send_timed_out() { CloseReason::SendTimeout } else { reason };
    if let Some(refusal) = reason.refusal() {
        client.proxy.stats.refused(refusal).fetch_add(1, Relaxed);
    }
    let requests = client.requests_started();
    tracing::debug!(connection = client.id, requests, %reason, "closing a client connection");

    let linger = match reason {
        CloseReason::SendTimeout => None,
        // An HTTP/2 client that is still reading a response sends window updates.
        _ if is_http2 => {
            let was_served = requests > 0 && client.permit.excess == 0;
            (was_served && client.last_busy.get().elapsed() < LINGER_TIMEOUT).then_some(MAX_LINGER)
        }
        // The client may still be sending the request that hyper has rejected.
        CloseReason::Http(error) if error.is_parse() => Some(LINGER_TIMEOUT),
        // A tunnel goes on with the socket, and keeps its request open.
        _ if client.is_busy() => None,
        // The client has sent more behind its last request, and may not have read the response.
        _ if requests > 0 && client.socket.close_would_reset() => Some(LINGER_TIMEOUT),
        // It had no warning when it planned its next request, and may send it all the same.
        CloseReason::Finished if requests > 0 && client.proxy.limiter.is_draining() => {
            Some(LINGER_TIMEOUT)
        }
        _ => None,
    };
    if let Some(limit) = linger {
        let _ = Box::pin(timeout(limit, client.socket.linger(LINGER_TIMEOUT))).await;
    }
}

/// Does the TLS handshake, if any, waits for a first byte, and finds the protocol.
async fn detect_protocol(client: &ClientConnection) -> Result<(Stream, Alpn), CloseReason> {
    let mut in_handshake = false;
    let detection = async {
        let closed = |_| CloseReason::ClientClosed;
        let stream = Stream::plain(client.socket.clone());
        let mut stream = stream.with_send_timeout(client.proxy.timeouts.send);
        let http2 = match &client.proxy.tls {
            Some(tls) => {
                // A health check that only connects has not failed a handshake.
                poll_fn(|cx| stream.poll_more(cx)).await.map_err(closed)?;
                client.pacer.pace().await;
                in_handshake = true;
                stream = tls.accept(stream).await.map_err(CloseReason::TlsHandshake)?;
                in_handshake = false;
                tracing::debug!(connection = client.id, "completed a TLS handshake");
                poll_fn(|cx| stream.poll_more(cx)).await.map_err(closed)?;
                stream.protocol() == Some(Alpn::Http2.id())
            }
            None => client.socket.starts_with(b"PRI * HTTP/2").await.map_err(closed)?,
        };
        Ok((stream, if http2 { Alpn::Http2 } else { Alpn::Http1 }))
    };
    tokio::select! {
        biased;
        detected = detection => return detected,
        () = head_deadline(client) => {}
        () = drain_deadline(client) => return Err(CloseReason::Draining),
    }
    Err(if in_handshake {
        CloseReason::TlsHandshake(ErrorKind::TimedOut.into())
    } else {
        CloseReason::Idle
    })
}

async fn serve_http2(
    stream: Stream,
    client: &Arc<ClientConnection>,
    upstream: &Arc<UpstreamClient>,
) -> CloseReason {
    let proxy = &client.proxy;
    let connection = http2::Builder::new(StreamExecutor)
        .auto_date_header(false)
        .max_header_list_size(u32::try_from(proxy.limits.head_size).unwrap_or(u32::MAX))
        .max_concurrent_streams(MAX_CONCURRENT_STREAMS)
        // A gateway that loses its own clients cancels many requests at once.
        .max_pending_accept_reset_streams(MAX_CONCURRENT_STREAMS as usize)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(STREAM_WINDOW as usize)
        .serve_connection(
            TokioIo::new(stream),
            service_fn(|request| forward(client, upstream, None, request, false)),
        );
    let mut connection = pin!(connection);
    let rejected = until(|| client.permit.excess > 0 && client.requests_started() > 0);
    // A client that has just connected seldom retries if its first request meets a `GOAWAY`.
    let drained = async {
        proxy.limiter.draining().await;
        until(|| client.requests_started() > 0).await;
    };
    let reason = tokio::select! {
        biased;
        ended = &mut connection => {
            return ended.map_or_else(CloseReason::Http, |()| CloseReason::ClientClosed);
        }
        () = rejected => CloseReason::OverLimit,
        () = drained => CloseReason::Draining,
        reason = idle_timeout(client, Alpn::Http2) => reason,
    };
    connection.as_mut().graceful_shutdown();
    // The client should now close, but one that is idle may not be reading.
    tokio::select! {
        biased;
        _ = connection => {}
        _ = idle_timeout(client, Alpn::Http2) => {}
    }
    reason
}
