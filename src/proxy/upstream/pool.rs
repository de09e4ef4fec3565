//! One thread's idle HTTP/1 connections.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Wake;
use std::time::{Duration, Instant};

use http::{StatusCode, response};
use tokio::sync::Notify;

use super::http1::Http1Connection;
use super::keep_alive::{IdlePeriod, KeepAliveEstimator, LastResponse, margin_below};
use crate::proxy::common::constants::MAX_CONNECTION_AGE;
use crate::proxy::common::context::ProxyContext;
use crate::proxy::common::headers;

/// How often the idle connections are checked for their age. A close is noticed at once.
const SWEEP_INTERVAL: Duration = Duration::from_millis(50);

pub struct Http1Pool {
    proxy: Arc<ProxyContext>,
    keep_alive: Arc<KeepAliveEstimator>,
    state: Mutex<PoolState>,
    signal: Arc<ReadSignal>,
}

#[derive(Default)]
struct PoolState {
    /// For each kind of last response, the idle connections from oldest to newest. There are
    /// never more than there were requests open at once within the idle time.
    idle: [VecDeque<IdleConnection>; LastResponse::ALL.len()],
    is_watched: bool,
}

struct IdleConnection {
    connection: Http1Connection,
    period: IdlePeriod,
    expires: Instant,
}

/// Says that the server may have closed one of the idle connections.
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
}

impl ReuseHint {
    pub(super) fn after(head: &response::Parts, length_known: bool) -> Option<Self> {
        let after = match head.status {
            StatusCode::INTERNAL_SERVER_ERROR => LastResponse::InternalError,
            _ if length_known => LastResponse::FixedLength,
            _ => LastResponse::Stream,
        };
        let announced = headers::keep_alive_timeout(&head.headers);
        (!headers::announces_close(&head.headers)).then_some(Self { after, announced })
    }
}

impl Http1Pool {
    pub fn new(proxy: Arc<ProxyContext>, keep_alive: Arc<KeepAliveEstimator>) -> Arc<Self> {
        Arc::new(Self { proxy, keep_alive, state: Mutex::default(), signal: Arc::default() })
    }

    /// A connection that is safe to send on, if there is one.
    pub(super) fn take(&self) -> Option<(Http1Connection, IdlePeriod)> {
        let idle = &mut self.lock().idle;
        let take = |after| self.take_after(after, &mut idle[after as usize]);
        LastResponse::ALL.into_iter().find_map(take)
    }

    fn take_after(
        &self,
        after: LastResponse,
        idle: &mut VecDeque<IdleConnection>,
    ) -> Option<(Http1Connection, IdlePeriod)> {
        while !idle.is_empty() {
            let now = Instant::now();
            let safe = self.keep_alive.safe_ages(after, now);
            // The newest that is old enough is the furthest from any timeout.
            let old_enough = idle.partition_point(|it| now - it.period.since >= safe.start);
            let IdleConnection { connection, period, expires } =
                idle.remove(old_enough.checked_sub(1)?)?;
            if now >= expires || now - period.since >= safe.end {
                continue;
            }
            if connection.stream.socket().is_open_and_idle() {
                self.keep_alive.stayed_open(period, now);
                return Some((connection, period));
            }
            self.report_closed(period);
        }
        None
    }

    /// Keeps a connection for the next request, and watches what the server does with it.
    pub fn put(self: &Arc<Self>, connection: Http1Connection, hint: ReuseHint) {
        let (since, opened) = (Instant::now(), connection.opened);
        let ReuseHint { after, announced } = hint;
        let after = self.keep_alive.classify(after, opened);
        let life = self.proxy.timeouts.pool_idle.min(self.keep_alive.safe_ages(after, since).end);
        let life = life.min(announced.map_or(life, margin_below));
        let too_old = since - opened >= MAX_CONNECTION_AGE;
        if life.is_zero() || too_old || connection.stream.has_unread() {
            return tracing::debug!(?after, too_old, "not keeping an upstream connection");
        }
        let (period, expires) = (IdlePeriod { after, since, opened }, since + life);
        let (idle, mut state) = (IdleConnection { connection, period, expires }, self.lock());
        if self.keeps(&idle, since) {
            state.idle[after as usize].push_back(idle);
            if !std::mem::replace(&mut state.is_watched, true) {
                tokio::spawn(self.clone().watch());
            }
        }
    }

    /// Removes each idle connection when the server closes it, or when it expires.
    async fn watch(self: Arc<Self>) {
        loop {
            let _ = pingora_timeout::timeout(SWEEP_INTERVAL, self.signal.0.notified()).await;
            let (now, PoolState { idle, is_watched }) = (Instant::now(), &mut *self.lock());
            idle.iter_mut().for_each(|idle| idle.retain(|it| self.keeps(it, now)));
            *is_watched = idle.iter().any(|idle| !idle.is_empty());
            if !*is_watched {
                return;
            }
        }
    }

    fn keeps(
        &self,
        IdleConnection { connection, period, expires }: &IdleConnection,
        now: Instant,
    ) -> bool {
        if connection.stream.socket().is_readable(&self.signal.clone().into()) {
            self.report_closed(*period);
            return false;
        }
        if now >= *expires {
            tracing::debug!("closing an idle upstream connection");
            self.keep_alive.stayed_open(*period, now);
        }
        now < *expires
    }

    pub(super) fn report_closed(&self, period: IdlePeriod) {
        let now = Instant::now();
        let idle_ms = (now - period.since).as_millis() as u64;
        tracing::debug!(after = ?period.after, idle_ms, "the upstream closed an idle connection");
        self.keep_alive.closed(period, now);
    }

    fn lock(&self) -> MutexGuard<'_, PoolState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
