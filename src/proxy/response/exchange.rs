//! One request and its response, from the first byte until the observer is ended.

use std::sync::Arc;
use std::time::Instant;

use crate::config::UpstreamUrl;
use crate::proxy::common::client::{RequestGuard, debug_request};
use crate::proxy::common::failure::Failure;
use crate::proxy::common::observer::{ExchangeEnd, ObserverHandle};
use crate::proxy::upstream::Http1Pool;

/// An exchange in progress. Dropping it at any point ends its observer.
pub struct Exchange {
    pub guard: Arc<RequestGuard>,
    pub observer: ObserverHandle,
    /// Where the upstream's connection goes after the response.
    pub pool: Arc<Http1Pool>,
    blocked_since: Option<Instant>,
}

impl Exchange {
    pub fn new(guard: Arc<RequestGuard>, observer: ObserverHandle, pool: Arc<Http1Pool>) -> Self {
        Self { guard, observer, pool, blocked_since: None }
    }

    pub fn upstream_url(&self) -> &UpstreamUrl {
        &self.guard.client.proxy.settings.upstream
    }

    /// The upstream is not read until the client has taken what it was given.
    pub fn pause_for_client(&mut self) {
        self.blocked_since = Some(Instant::now());
        self.observer.notify(|observer| observer.read_paused());
    }

    /// Returns when reading went on, if it had paused. Unless `waited`, the client had room.
    pub fn resume(&mut self, waited: bool) -> Option<Instant> {
        let since = self.blocked_since.take()?;
        let now = if waited { Instant::now() } else { since };
        self.observer.notify(|observer| observer.read_resumed(waited.then_some(since..now)));
        Some(now)
    }

    /// Only the first call has any effect.
    pub fn end(&mut self, at: Instant, end: ExchangeEnd) {
        // A client that stopped reading has blocked the stream until now.
        self.resume(true);
        if !self.observer.end(at, end) {
            return;
        }
        match end {
            ExchangeEnd::Clean => debug_request!(self.guard, "the response is complete"),
            ExchangeEnd::Dropped { by_proxy: true } => {
                debug_request!(self.guard, "aborted by shutdown")
            }
            ExchangeEnd::Dropped { by_proxy: false } => {
                debug_request!(self.guard, "the client left")
            }
            ExchangeEnd::Failed(failure) => {
                debug_request!(self.guard, code = failure.code, "{failure}")
            }
        }
    }

    pub fn end_with_send_timeout(&mut self) {
        let limit = self.guard.client.proxy.timeouts.send.unwrap_or_default();
        self.end(Instant::now(), ExchangeEnd::Failed(&Failure::send_timeout(limit)));
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.guard.client.socket.send_timed_out() {
            self.end_with_send_timeout();
        }
        let by_proxy = self.guard.client.proxy.limiter.is_aborting();
        self.end(Instant::now(), ExchangeEnd::Dropped { by_proxy });
    }
}
