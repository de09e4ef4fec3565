//! One thread's idle HTTP/1 connections.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use http::{StatusCode, Version, response};
use tokio::sync::Notify;
use tokio::task::AbortHandle;

use super::http1::{Http1Connection, ReadyConnection};
use super::keep_alive::{IdlePeriod, KeepAliveEstimator, LastResponse, margin_below};
use crate::net::{TimestampedSocket, sleep_until};
use crate::proxy::common::constants::MAX_CONNECTION_AGE;
use crate::proxy::common::context::ProxyContext;
use crate::proxy::common::headers;

/// Under load most connections are used again sooner than this. They are spared a task of their
/// own to watch them, and keep hyper's state.
const WATCH_DELAY: Duration = Duration::from_millis(10);

pub struct Http1Pool {
    proxy: Arc<ProxyContext>,
    keep_alive: Arc<KeepAliveEstimator>,
    state: Mutex<PoolState>,
    unwatched_read: Arc<ReadSignal>,
}

#[derive(Default)]
struct PoolState {
    /// For each kind of last response, the idle connections from oldest to newest. There are
    /// never more than there were requests open at once within the idle time.
    idle: [VecDeque<IdleConnection>; LastResponse::ALL.len()],
    /// Whether `start_watchers` is running.
    has_unwatched: bool,
}

struct IdleConnection {
    connection: ReadyConnection,
    period: IdlePeriod,
    expires: Instant,
    /// Only the newest connections have none.
    watcher: Option<AbortHandle>,
}

/// Says that the server may have closed one of the connections that have no watcher.
#[derive(Default)]
struct ReadSignal(Notify);

impl Wake for ReadSignal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// What a response's headers say about using its connection again.
#[derive(Clone, Copy)]
pub struct ReuseHint {
    after: LastResponse,
    announced: Option<Duration>,
    /// After such a response, hyper would send the next request as HTTP/1.0, which has no chunks.
    was_http10: bool,
}

impl ReuseHint {
    pub(super) fn after(head: &response::Parts, length_known: bool) -> Option<Self> {
        let after = match head.status {
            StatusCode::INTERNAL_SERVER_ERROR => LastResponse::InternalError,
            _ if length_known => LastResponse::FixedLength,
            _ => LastResponse::Stream,
        };
        let announced = headers::keep_alive_timeout(&head.headers);
        let was_http10 = head.version == Version::HTTP_10;
        (!headers::announces_close(&head.headers)).then_some(Self { after, announced, was_http10 })
    }
}

impl Http1Pool {
    pub fn new(proxy: Arc<ProxyContext>, keep_alive: Arc<KeepAliveEstimator>) -> Arc<Self> {
        Arc::new(Self {
            proxy,
            keep_alive,
            state: Mutex::default(),
            unwatched_read: Arc::default(),
        })
    }

    /// A connection that is safe to send on, if there is one.
    pub(super) fn take(&self) -> Option<(ReadyConnection, IdlePeriod)> {
        let idle = &mut self.lock().idle;
        let take = |after| self.take_after(after, &mut idle[after as usize]);
        LastResponse::ALL.into_iter().find_map(take)
    }

    fn take_after(
        &self,
        after: LastResponse,
        idle: &mut VecDeque<IdleConnection>,
    ) -> Option<(ReadyConnection, IdlePeriod)> {
        while !idle.is_empty() {
            let now = Instant::now();
            let safe = self.keep_alive.safe_ages(after, now);
            // The newest that is old enough is the furthest from any timeout.
            let old_enough = idle.partition_point(|it| now - it.period.since >= safe.start);
            let IdleConnection { connection, period, expires, watcher } =
                idle.remove(old_enough.checked_sub(1)?)?;
            watcher.inspect(AbortHandle::abort);
            if now >= expires || now - period.since >= safe.end {
                continue;
            }
            if connection.socket().is_open_and_idle() {
                self.keep_alive.stayed_open(period, now);
                return Some((connection, period));
            }
            self.report_closed(period);
        }
        None
    }

    /// Keeps a connection for the next request, and watches what the server does with it.
    pub fn put(self: &Arc<Self>, connection: Http1Connection, hint: ReuseHint) {
        self.put_ready(ReadyConnection::Bare(connection), hint);
    }

    pub(super) fn put_ready(self: &Arc<Self>, mut connection: ReadyConnection, hint: ReuseHint) {
        let (since, opened) = (Instant::now(), connection.opened());
        let ReuseHint { after, announced, was_http10 } = hint;
        if was_http10 {
            connection.end_session();
        }
        let after = self.keep_alive.classify(after, opened);
        let life = self.proxy.timeouts.pool_idle.min(self.keep_alive.safe_ages(after, since).end);
        let life = life.min(announced.map_or(life, margin_below));
        let too_old = since - opened >= MAX_CONNECTION_AGE;
        if life.is_zero() || too_old || connection.has_unread() {
            return tracing::debug!(?after, too_old, "not keeping an upstream connection");
        }
        let signal = Waker::from(self.unwatched_read.clone());
        if connection.socket().poll_read_ready(&mut Context::from_waker(&signal)).is_ready() {
            signal.wake();
        }
        let (period, expires) = (IdlePeriod { after, since, opened }, since + life);
        let idle = IdleConnection { connection, period, expires, watcher: None };
        let mut state = self.lock();
        state.idle[after as usize].push_back(idle);
        if !std::mem::replace(&mut state.has_unwatched, true) {
            drop(state);
            tokio::spawn(self.clone().start_watchers());
        }
    }

    /// Gives a watcher to each connection that stays idle, and at once to all if one may be closed.
    async fn start_watchers(self: Arc<Self>) {
        loop {
            let read = pingora_timeout::timeout(WATCH_DELAY, self.unwatched_read.0.notified());
            let min_age = read.await.map_or(WATCH_DELAY, |()| Duration::ZERO);
            let (now, PoolState { idle, has_unwatched }) = (Instant::now(), &mut *self.lock());
            *has_unwatched = false;
            let newest_first = idle.iter_mut().map(|idle| idle.iter_mut().rev());
            for it in newest_first.flat_map(|idle| idle.take_while(|it| it.watcher.is_none())) {
                if now - it.period.since < min_age {
                    *has_unwatched = true;
                    continue;
                }
                it.connection.end_session();
                let watch =
                    self.clone().watch(it.connection.socket().clone(), it.period, it.expires);
                it.watcher = Some(tokio::spawn(watch).abort_handle());
            }
            if !*has_unwatched {
                return;
            }
        }
    }

    pub(super) fn report_closed(&self, period: IdlePeriod) {
        let now = Instant::now();
        let idle_ms = (now - period.since).as_millis() as u64;
        tracing::debug!(after = ?period.after, idle_ms, "the upstream closed an idle connection");
        self.keep_alive.closed(period, now);
    }

    /// Removes an idle connection when the server closes it, or when it expires.
    async fn watch(
        self: Arc<Self>,
        socket: Arc<TimestampedSocket>,
        period: IdlePeriod,
        expires: Instant,
    ) {
        tokio::select! {
            biased;
            () = socket.readable() => self.report_closed(period),
            () = sleep_until(expires) => {
                tracing::debug!("closing an idle upstream connection");
                self.keep_alive.stayed_open(period, Instant::now());
            }
        }
        let idle = &mut self.lock().idle[period.after as usize];
        let is_watched = |it: &IdleConnection| Arc::ptr_eq(it.connection.socket(), &socket);
        if let Some(position) = idle.iter().position(is_watched) {
            idle.remove(position);
        }
    }

    fn lock(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
