//! A connection that has switched protocols: its bytes are copied both ways.

use std::future::{pending, poll_fn};
use std::io;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Poll;
use std::time::{Duration, Instant};

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use pingora_timeout::timeout;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::common::client::RequestGuard;
use super::common::constants::LINGER_TIMEOUT;
use super::common::failure::Failure;
use super::common::idle_timeout::IdleTimeout;
use super::common::observer::{Side, TunnelObserver};
use crate::net::{AtomicInstant, Stream, TimestampedSocket};

const BUFFER_SIZE: usize = 8 << 10;
/// How often a drain asks an observer that is behind whether its requests have ended.
const DRAIN_INTERVAL: Duration = Duration::from_millis(20);

struct Tunnel {
    guard: Arc<RequestGuard>,
    /// The two directions run in one task, so the lock is never contended.
    observer: Mutex<Option<Box<dyn TunnelObserver>>>,
    /// When the upstream was last read, or was given a request while it had none.
    owed_since: AtomicInstant,
}

enum TunnelStop {
    Failed(Side),
    UpstreamIdle(Duration),
    Drained,
}

/// Runs until both sides have closed, one fails, or a drain finds nothing in flight.
pub async fn run(
    client: OnUpgrade,
    upstream: Option<Stream>,
    guard: Arc<RequestGuard>,
    observer: Option<Box<dyn TunnelObserver>>,
) {
    let (Ok(client), Some(upstream)) = (client.await, upstream) else { return };
    let (client_socket, upstream_socket) = (guard.client.socket.clone(), upstream.socket().clone());
    let tunnel = Tunnel {
        guard,
        observer: Mutex::new(observer),
        owed_since: AtomicInstant::new(Instant::now()),
    };
    let (mut from_client, mut to_client) = tokio::io::split(TokioIo::new(client));
    let (mut from_upstream, mut to_upstream) = tokio::io::split(upstream);
    let copied = tokio::try_join!(
        tunnel.copy(Side::Client, &client_socket, &mut from_client, &mut to_upstream),
        tunnel.copy(Side::Upstream, &upstream_socket, &mut from_upstream, &mut to_client),
    );
    let proxy = &tunnel.guard.client.proxy;
    match copied {
        Ok(_) => {}
        Err(TunnelStop::Drained) => {
            let _ = timeout(proxy.timeouts.client_idle, client_socket.all_sent()).await;
            let _ = to_client.shutdown().await;
            if client_socket.close_would_reset() {
                let _ = timeout(LINGER_TIMEOUT, client_socket.linger(LINGER_TIMEOUT)).await;
            }
        }
        Err(TunnelStop::UpstreamIdle(limit)) => {
            let failure = Failure::upstream_idle(&proxy.settings.upstream, limit);
            tunnel.notify(|observer| observer.timed_out(Instant::now(), &failure));
            client_socket.reset_on_close(true);
        }
        Err(TunnelStop::Failed(side)) => {
            if let Some(limit) = proxy.timeouts.send.filter(|_| client_socket.send_timed_out()) {
                let failure = Failure::send_timeout(limit);
                tunnel.notify(|observer| observer.timed_out(Instant::now(), &failure));
            }
            tunnel.notify(|observer| observer.closed(Instant::now(), Some(side)));
            client_socket.reset_on_close(true);
        }
    }
}

impl Tunnel {
    async fn copy(
        &self,
        side: Side,
        socket: &TimestampedSocket,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), TunnelStop> {
        let write_failed = |_: io::Error| TunnelStop::Failed(side.other());
        // Only between two writes to the client can the tunnel close without losing a byte.
        let mut drained = pin!(self.drained(side == Side::Upstream));
        let mut silent = pin!(self.silence(side == Side::Upstream));
        let mut buffer = vec![0; BUFFER_SIZE];
        loop {
            let length = tokio::select! {
                biased;
                read = from.read(&mut buffer) => read.map_err(|_| TunnelStop::Failed(side))?,
                () = &mut drained => return Err(TunnelStop::Drained),
                limit = &mut silent => return Err(TunnelStop::UpstreamIdle(limit)),
            };
            if length == 0 {
                self.notify(|observer| observer.closed(Instant::now(), Some(side)));
                return to.shutdown().await.map_err(write_failed);
            }
            let bytes = &buffer[..length];
            if side == Side::Client && self.is_idle() {
                self.owed_since.set(Instant::now());
            }
            self.notify(|observer| observer.data(side, socket.arrival(), bytes));
            let write = async { to.write_all(bytes).await.and(to.flush().await) };
            match side {
                Side::Client => write.await,
                Side::Upstream => self.time_backpressure(write).await,
            }
            .map_err(write_failed)?;
            if side == Side::Upstream {
                self.owed_since.set(Instant::now());
                // A client may ask again at once, so a later look could miss the gap.
                if self.guard.client.proxy.limiter.is_draining() && self.is_idle() {
                    return Err(TunnelStop::Drained);
                }
            }
        }
    }

    fn is_idle(&self) -> bool {
        self.notify(|observer| observer.is_idle()) == Some(true)
    }

    /// Waits until the upstream has owed a response for `timeouts.upstream_idle`, and returns that.
    async fn silence(&self, is_watched: bool) -> Duration {
        let limit = self.guard.client.proxy.timeouts.upstream_idle;
        let Some(limit) = limit.filter(|_| is_watched && self.notify(|_| ()).is_some()) else {
            return pending().await;
        };
        let mut timer = IdleTimeout::new(limit);
        loop {
            poll_fn(|cx| timer.poll(cx, self.owed_since.get())).await;
            if !self.is_idle() {
                return limit;
            }
            self.owed_since.set(Instant::now());
        }
    }

    async fn time_backpressure<T>(&self, write: impl Future<Output = T>) -> T {
        let mut write = pin!(write);
        if let Poll::Ready(done) = poll_fn(|cx| Poll::Ready(write.as_mut().poll(cx))).await {
            return done;
        }
        let since = Instant::now();
        self.notify(|observer| observer.read_paused());
        let done = write.await;
        self.notify(|observer| observer.read_resumed(since..Instant::now()));
        done
    }

    /// Never returns for a tunnel with no observer, since nobody knows what is in flight in it.
    async fn drained(&self, is_watched: bool) {
        if !is_watched || self.notify(|_| ()).is_none() {
            return pending().await;
        }
        self.guard.client.proxy.limiter.draining().await;
        while !self.is_idle() {
            pingora_timeout::sleep(DRAIN_INTERVAL).await;
        }
    }

    fn notify<T>(&self, call: impl FnOnce(&mut dyn TunnelObserver) -> T) -> Option<T> {
        let mut observer = self.observer.lock().unwrap_or_else(PoisonError::into_inner);
        observer.as_mut().map(|observer| call(&mut **observer))
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.notify(|observer| observer.closed(Instant::now(), None));
    }
}
