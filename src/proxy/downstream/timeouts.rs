//! The timeouts of a client connection that has no request open.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use super::close_reason::CloseReason;
use crate::net::{Alpn, sleep_until};
use crate::proxy::common::client::ClientConnection;
use crate::proxy::common::idle_timeout::IdleTimeout;

/// During a drain, an idle connection is closed only after this long. A client that is about to
/// use it gets its answer with `Connection: close`, instead of sending into a closing socket.
const DRAIN_GRACE: Duration = Duration::from_secs(1);

/// How long a connection past the limit gets to send the request that is then rejected.
const REJECTION_TIMEOUT: Duration = Duration::from_secs(2);

/// Waits until the connection has been without a request for too long. It must be polled after the
/// connection, in the same task.
pub async fn idle_timeout(client: &ClientConnection, protocol: Alpn) -> CloseReason {
    // These two last from one request to the next, since setting them up costs more than polling.
    let mut keep_alive = IdleTimeout::new(limit(client, client.proxy.timeouts.client_idle));
    let mut drain = client.proxy.limiter.draining();
    loop {
        client.idle().await;
        let (since, last_read) = (Instant::now(), client.socket.arrival());
        let started = client.requests_started();
        let next_request = || until(|| client.requests_started() != started);
        let head_begins = until(|| {
            protocol == Alpn::Http1 && (started == 0 || client.socket.arrival() != last_read)
        });
        let drained = async {
            (&mut drain).await;
            sleep_until(since + DRAIN_GRACE).await;
        };
        tokio::select! {
            biased;
            () = next_request() => continue,
            () = head_begins => {}
            () = drained => return CloseReason::Draining,
            () = poll_fn(|cx| keep_alive.poll(cx, since)) => return CloseReason::Idle,
        }
        tokio::select! {
            biased;
            () = next_request() => {}
            () = head_deadline(client) => return CloseReason::HeaderTimeout,
        }
    }
}

/// Waits out the time for a TLS handshake, a first byte or a request's headers.
pub async fn head_deadline(client: &ClientConnection) {
    sleep_until(Instant::now() + limit(client, client.proxy.timeouts.request_head)).await;
}

/// Waits until a drain closes a connection that has not been used.
pub async fn drain_deadline(client: &ClientConnection) {
    client.proxy.limiter.draining().await;
    pingora_timeout::sleep(DRAIN_GRACE).await;
}

fn limit(client: &ClientConnection, configured: Duration) -> Duration {
    if client.permit.excess > 0 { REJECTION_TIMEOUT } else { configured }
}

/// Waits for a condition that only this task can make true, and so needs no waker.
pub async fn until(condition: impl Fn() -> bool) {
    poll_fn(|_| if condition() { Poll::Ready(()) } else { Poll::Pending }).await;
}
