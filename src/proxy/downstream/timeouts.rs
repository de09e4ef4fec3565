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
            client.socket.all_sent().await;
        };
        let expired = tokio::select! {
            biased;
            () = next_request() => continue,
            () = head_begins => None,
            () = drained => Some(CloseReason::Draining),
            () = poll_fn(|cx| keep_alive.poll(cx, since)) => Some(CloseReason::Idle),
        };
        // A busy thread can see the timer before the socket, where a request may already wait.
        if let Some(reason) = expired
            && (protocol == Alpn::Http2 || client.socket.is_open_and_idle())
        {
            return reason;
        }
        tokio::select! {
            biased;
            () = next_request() => {}
            () = head_deadline(client) => return CloseReason::HeaderTimeout,
            () = Box::pin(silent_in_drain(client)) => return CloseReason::Draining,
        }
    }
}

/// Waits out the time for a TLS handshake, a first byte or a request's headers.
pub async fn head_deadline(client: &ClientConnection) {
    sleep_until(Instant::now() + limit(client, client.proxy.timeouts.request_head)).await;
}

/// Waits until a drain closes a connection that has not been used, and has nothing unread.
pub async fn drain_deadline(client: &ClientConnection) {
    client.proxy.limiter.draining().await;
    loop {
        pingora_timeout::sleep(DRAIN_GRACE).await;
        if client.socket.is_open_and_idle() {
            return;
        }
    }
}

/// What began as a head may be only a stray line break, for which a drain must not wait.
async fn silent_in_drain(client: &ClientConnection) {
    client.proxy.limiter.draining().await;
    loop {
        let last_read = client.socket.arrival();
        pingora_timeout::sleep(2 * DRAIN_GRACE).await;
        client.socket.all_sent().await;
        if client.socket.arrival() == last_read && client.socket.is_open_and_idle() {
            return;
        }
    }
}

fn limit(client: &ClientConnection, configured: Duration) -> Duration {
    if client.permit.excess > 0 { REJECTION_TIMEOUT } else { configured }
}

/// Waits for a condition that only this task can make true, and so needs no waker.
pub async fn until(condition: impl Fn() -> bool) {
    poll_fn(|_| if condition() { Poll::Ready(()) } else { Poll::Pending }).await;
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpStream;
    use std::sync::Arc;

    use tokio::net::TcpListener;
    use tokio::runtime::Handle;

    use super::*;
    use crate::config::{Proxy, Settings};
    use crate::net::TimestampedSocket;
    use crate::proxy::common::client::RequestGuard;
    use crate::proxy::common::pacer::RequestPacer;
    use crate::proxy::{
        Certificates, ConnectionLimiter, ConnectionStats, MakeObserver, Observer, ProxyContext,
    };

    const SOON: Duration = Duration::from_millis(1);

    struct NoRequests;

    impl MakeObserver for NoRequests {
        fn begin(&self, _: &mut http::request::Parts, _: Instant) -> Box<dyn Observer> {
            unreachable!()
        }
    }

    /// A connection that has served a request. Nothing reads it, as if its thread were too busy.
    async fn connect(idle: Duration, unread: &[u8]) -> (Arc<ClientConnection>, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let mut settings = Settings::default();
        (settings.timeouts.client_idle, settings.timeouts.request_head) = (idle, SOON);
        let config = Proxy::new("localhost:8000".parse().unwrap());
        let (tls, limiter) = (Certificates::load(&config).unwrap(), ConnectionLimiter::new(1));
        let permit = limiter.admit_connection();
        let (stats, observers) = (Arc::new(ConnectionStats::new(drop)), Box::new(NoRequests));
        let proxy = ProxyContext::new(&settings, &config, tls, limiter, stats, observers);
        let (tcp, _) = listener.accept().await.unwrap();
        let socket = TimestampedSocket::new(tcp, proxy.socket_options);
        if !unread.is_empty() {
            peer.write_all(unread).unwrap();
            poll_fn(|cx| socket.poll_read_ready(cx)).await;
        }
        let pacer = RequestPacer::start(&Handle::current());
        let client = ClientConnection::new(socket, Arc::new(proxy), permit, pacer);
        drop(RequestGuard::begin(client.clone()));
        (client, peer)
    }

    async fn close_reason(is_draining: bool, unread: &[u8]) -> CloseReason {
        let idle = if is_draining { Duration::from_hours(1) } else { SOON };
        let (client, _peer) = connect(idle, unread).await;
        if is_draining {
            client.proxy.limiter.drain();
        }
        idle_timeout(&client, Alpn::Http1).await
    }

    #[tokio::test]
    async fn a_request_that_waits_in_the_socket_gets_the_time_for_its_headers() {
        let reasons = tokio::join!(
            close_reason(false, b""),
            close_reason(true, b""),
            close_reason(false, b"POST"),
            close_reason(true, b"POST"),
        );
        use CloseReason::{Draining, HeaderTimeout, Idle};
        assert!(matches!(reasons, (Idle, Draining, HeaderTimeout, HeaderTimeout)), "{reasons:?}");
    }

    #[tokio::test]
    async fn a_drain_spares_a_new_connection_whose_first_bytes_are_unread() {
        let [(waiting, _peer), (silent, _silent_peer)] =
            [connect(SOON, b"POST").await, connect(SOON, b"").await];
        waiting.proxy.limiter.drain();
        silent.proxy.limiter.drain();
        tokio::select! {
            biased;
            () = drain_deadline(&waiting) => panic!("it was closed with a request unread"),
            () = drain_deadline(&silent) => {}
        }
    }
}
