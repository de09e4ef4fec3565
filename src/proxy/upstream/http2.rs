//! One thread's HTTP/2 connections, each shared by many requests.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;
use hyper::client::conn::http2;
use hyper_util::rt::TokioIo;
use tokio::sync::Mutex;

use super::error::closed_before_request;
use super::replay::ReplayBody;
use crate::net::{Alpn, AtomicInstant, DialError};
use crate::proxy::common::constants::{CONNECTION_WINDOW, MAX_CONNECTION_AGE, STREAM_WINDOW};
use crate::proxy::common::context::ProxyContext;
use crate::proxy::common::failure::Failure;

/// A server that ends a connection after some number of requests refuses those then under way.
/// nginx's default of 1,000 is the lowest in wide use, so the proxy moves on first.
const MAX_REQUESTS_PER_CONNECTION: usize = 900;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Http2Pool(Arc<Mutex<Vec<Http2Connection>>>);

/// hyper reads the server's SETTINGS frame in a task that it spawns, and gives no signal when it has.
#[derive(Clone, Default)]
struct NotifyingExecutor {
    polled: Arc<AtomicWaker>,
}

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for NotifyingExecutor {
    fn execute(&self, task: F) {
        let (mut task, polled) = (Box::pin(task), self.polled.clone());
        tokio::spawn(poll_fn(move |cx| {
            let outcome = task.as_mut().poll(cx);
            polled.wake();
            outcome
        }));
    }
}

struct Http2Connection {
    sender: http2::SendRequest<ReplayBody>,
    opened: Instant,
    requests: usize,
    /// The server's limit, which it may change.
    max_streams: Arc<AtomicUsize>,
    /// Every open stream holds a reference, so this also counts them.
    last_used: Arc<AtomicInstant>,
}

/// Room for one stream.
pub struct StreamPermit {
    pub sender: http2::SendRequest<ReplayBody>,
    last_used: Arc<AtomicInstant>,
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        self.last_used.set(Instant::now());
    }
}

impl Http2Pool {
    /// Room for a stream, and the time to connect if its connection is new. When all are full it
    /// opens another, since hyper would otherwise queue the request out of sight.
    pub async fn checkout(
        &self,
        proxy: &ProxyContext,
    ) -> Result<(StreamPermit, Option<Duration>), Failure> {
        let find = async {
            // The lock is held while connecting, so that a burst opens one connection.
            let mut all = self.0.lock().await;
            all.retain(|pooled| pooled.stays_in_pool(proxy.timeouts.pool_idle));
            if let Some(pooled) = all.iter_mut().find(|pooled| pooled.has_room()) {
                return Ok((pooled.checkout(), None));
            }
            let start = Instant::now();
            let opened = all.push_mut(Http2Connection::open(proxy).await?);
            tokio::spawn(close_when_unusable(
                self.0.clone(),
                opened.opened,
                proxy.timeouts.pool_idle,
            ));
            Ok((opened.checkout(), Some(start.elapsed())))
        };
        let limit = proxy.dialer.timeout;
        pingora_timeout::timeout(limit, find).await.unwrap_or_else(|_| {
            Err(Failure::connect_failed(&proxy.settings.upstream, &DialError::TimedOut(limit)))
        })
    }
}

/// Removes the connection that was `opened` then, even if no further request comes to find it.
async fn close_when_unusable(
    pool: Arc<Mutex<Vec<Http2Connection>>>,
    opened: Instant,
    pool_idle: Duration,
) {
    loop {
        pingora_timeout::sleep(SWEEP_INTERVAL).await;
        let mut all = pool.lock().await;
        all.retain(|pooled| pooled.stays_in_pool(pool_idle));
        if !all.iter().any(|pooled| pooled.opened == opened) {
            return;
        }
    }
}

impl Http2Connection {
    async fn open(proxy: &ProxyContext) -> Result<Self, Failure> {
        let url = &proxy.settings.upstream;
        let dialled = proxy.dialer.dial(Alpn::Http2).await;
        let stream = dialled.map_err(|error| Failure::connect_failed(url, &error))?;
        let not_http2 = || {
            let cause = "it did not take HTTP/2; upstream_protocol = \"http1\" may work";
            Failure::unreachable(url, "protocol_refused", cause)
        };
        if url.tls && stream.protocol() != Some(Alpn::Http2.id()) {
            return Err(not_http2());
        }
        let executor = NotifyingExecutor::default();
        let handshake = http2::Builder::new(executor.clone())
            // The server's SETTINGS frame sets the limit. Streams sent before it could be refused.
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(STREAM_WINDOW as usize)
            .max_header_list_size(u32::try_from(proxy.limits.head_size).unwrap_or(u32::MAX))
            // Frames that were under way when a client left must not look like a server's fault.
            .max_concurrent_reset_streams(MAX_REQUESTS_PER_CONNECTION)
            .handshake(TokioIo::new(stream))
            .await;
        let (sender, mut connection) = handshake.map_err(|_| closed_before_request(proxy))?;
        let settings = poll_fn(|cx| {
            executor.polled.register(cx.waker());
            match connection.current_max_send_streams() {
                0 => Pin::new(&mut connection).poll(cx).map(|_| None),
                _ => Poll::Ready(Some(())),
            }
        });
        let closed = || if url.tls { closed_before_request(proxy) } else { not_http2() };
        settings.await.ok_or_else(closed)?;
        let max_streams = Arc::new(AtomicUsize::new(connection.current_max_send_streams()));
        let limit = max_streams.clone();
        tokio::spawn(poll_fn(move |cx| {
            let polled = Pin::new(&mut connection).poll(cx);
            limit.store(connection.current_max_send_streams(), Relaxed);
            polled
        }));
        let opened = Instant::now();
        Ok(Self {
            sender,
            opened,
            requests: 0,
            max_streams,
            last_used: Arc::new(AtomicInstant::new(opened)),
        })
    }

    fn streams(&self) -> usize {
        Arc::strong_count(&self.last_used) - 1
    }

    fn stays_in_pool(&self, pool_idle: Duration) -> bool {
        let reason = if self.sender.is_closed() {
            "the upstream closed it"
        } else if self.streams() == 0 && self.last_used.get().elapsed() >= pool_idle {
            "it was idle"
        } else if self.requests >= MAX_REQUESTS_PER_CONNECTION {
            "it reached the request limit"
        } else if self.opened.elapsed() >= MAX_CONNECTION_AGE {
            "it reached the age limit"
        } else {
            return true;
        };
        tracing::debug!(reason, requests = self.requests, "retiring an HTTP/2 upstream connection");
        false
    }

    fn has_room(&self) -> bool {
        self.streams() < self.max_streams.load(Relaxed)
    }

    fn checkout(&mut self) -> StreamPermit {
        self.requests += 1;
        StreamPermit { sender: self.sender.clone(), last_used: self.last_used.clone() }
    }
}
