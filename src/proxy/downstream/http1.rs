//! Serves HTTP/1 on a client connection, which hyper has only while there is a message to handle.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use super::close_reason::CloseReason;
use super::timeouts::idle_timeout;
use crate::net::{Alpn, Stream};
use crate::proxy::common::client::ClientConnection;
use crate::proxy::common::constants::MAX_HEADERS;
use crate::proxy::forward::forward;
use crate::proxy::response::{Handoff, Relay, RelayEnd, poll_epoch};
use crate::proxy::upstream::UpstreamClient;

pub async fn serve_http1(
    mut stream: Stream,
    client: &Arc<ClientConnection>,
    upstream: &Arc<UpstreamClient>,
) -> CloseReason {
    loop {
        // The relay has a task of its own, so that its events touch nothing of this one.
        // Dropping the set ends that task, and with it the upstream's request.
        let mut task = JoinSet::new();
        match Box::pin(serve_until_relay(stream, client, upstream)).await {
            Ok((relay, stream)) => task.spawn(relay.run(stream)),
            Err(reason) => return reason,
        };
        let ended = tokio::select! {
            biased;
            ended = task.join_next() => ended,
            () = client.socket.closed_by_peer() => return CloseReason::ClientClosed,
        };
        stream = match ended {
            Some(Ok(Ok(RelayEnd::KeepAlive(stream)))) => stream,
            Some(Ok(Ok(RelayEnd::Closed))) => return CloseReason::Finished,
            Some(Ok(Err(_))) => return CloseReason::ClientClosed,
            _ => return CloseReason::ResponseBroke,
        };
    }
}

/// Serves requests until the connection ends, or a response's body is to be relayed.
async fn serve_until_relay(
    mut stream: Stream,
    client: &Arc<ClientConnection>,
    upstream: &Arc<UpstreamClient>,
) -> Result<(Relay, Stream), CloseReason> {
    let mut timed_out = Box::pin(idle_timeout(client, Alpn::Http1));
    // A connection that is idle, or whose request waits for the pacer, holds no buffers.
    tokio::select! {
        biased;
        ready = poll_fn(|cx| stream.poll_read_ready(cx)) => {
            ready.map_err(|_| CloseReason::ClientClosed)?;
        }
        reason = &mut timed_out => return Err(reason),
    }
    client.pacer.pace().await;
    Box::pin(serve_with_hyper(stream, client, upstream, timed_out)).await
}

async fn serve_with_hyper(
    stream: Stream,
    client: &Arc<ClientConnection>,
    upstream: &Arc<UpstreamClient>,
    mut timed_out: impl Future<Output = CloseReason> + Unpin,
) -> Result<(Relay, Stream), CloseReason> {
    let (handoff, is_paced) = (&Handoff::default(), Cell::new(true));
    let service = service_fn(move |request| {
        forward(client, upstream, Some(handoff), request, is_paced.take())
    });
    let head_size = client.proxy.limits.head_size;
    let mut connection = http1::Builder::new()
        // hyper would look for a close with a read, and take a new buffer for it.
        .half_close(stream.close_is_visible_on_socket())
        .preserve_header_case(true)
        .auto_date_header(false)
        .header_read_timeout(None)
        .max_headers(MAX_HEADERS)
        .max_header_size(head_size)
        .max_buf_size(head_size)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    // hyper sees a client leave only while it reads, which it may not do during a request.
    let mut left = pin!(client.socket.closed_by_peer());
    let relay = poll_fn(|cx| {
        poll_epoch::advance();
        if let Poll::Ready(ended) = Pin::new(&mut connection).poll(cx) {
            return Poll::Ready(Err(
                ended.map_or_else(CloseReason::Http, |()| CloseReason::Finished)
            ));
        }
        // Unless the socket is full, hyper has written the head of the response that it was given.
        if let Some(relay) = (!client.socket.write_blocked()).then(|| handoff.take()).flatten() {
            return Poll::Ready(Ok(relay));
        }
        if client.is_busy() && left.as_mut().poll(cx).is_ready() {
            return Poll::Ready(Err(CloseReason::ClientClosed));
        }
        Pin::new(&mut timed_out).poll(cx).map(Err)
    })
    .await?;
    let parts = connection.into_parts().ok_or(CloseReason::Finished)?;
    let mut stream = parts.io.into_inner();
    stream.unread(&parts.read_buf);
    Ok((relay, stream))
}
