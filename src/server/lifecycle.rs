//! Graceful shutdown: the drain and the final flush.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::{Role, Server};
use crate::admin::{self, Admin};
use crate::live::{LiveRequests, OpenRequest};
use crate::logging;
use crate::net::Listener;
use crate::text::{format_duration, printable};

/// How long the sinks get after the drain, and after a second signal.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const FORCED_FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// How long a DNS lookup or a blocked stderr may delay the exit.
const EXIT_TIMEOUT: Duration = Duration::from_millis(100);

/// When a drain says what it is still waiting for.
const FIRST_REMINDER: Duration = Duration::from_secs(3);
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);

impl Server {
    /// Serves until a signal or `stop`, calls `stopping`, then drains and flushes.
    pub fn run(mut self, stop: impl Future<Output = ()>, stopping: impl FnOnce()) {
        let reload = || {
            self.export.reopen_log();
            for error in self.proxies.iter().filter_map(|it| it.reload_certificates().err()) {
                tracing::warn!("keeping the certificates in use: {error}");
            }
            tracing::info!("reopening the log and reloading certificates");
        };
        let shutdown = self.context.settings.shutdown;
        let forced = self.control.block_on(async {
            let mut admin =
                self.admin_listener.take().map(|listener| AdminTask::spawn(listener, &self.admin));
            tokio::select! {
                () = self.signals.wait_for_stop(reload) => {}
                () = stop => {}
            }
            self.admin.ready.store(false, Release);
            stopping();
            let drain = async {
                if !shutdown.delay.is_zero() {
                    let delay = humantime::format_duration(shutdown.delay);
                    tracing::info!(
                        "stopping; /readyz fails, and new requests are served for {delay} more"
                    );
                    sleep(shutdown.delay).await;
                }
                // A program's last requests are only now seen to close.
                if self.role != Role::Companion {
                    announce_drain(self.limiter.open_requests(), shutdown.drain);
                }
                self.limiter.drain();
                if let Some(admin) = admin.take_if(|admin| admin.listener.is_shared()) {
                    tokio::spawn(admin.yield_to_successor());
                }
                for acceptor in &mut self.acceptors {
                    let _ = acceptor.await;
                }
                let end = Instant::now() + shutdown.drain;
                let mut next_word = FIRST_REMINDER;
                let all_closed = async {
                    while timeout(next_word, self.limiter.all_closed()).await.is_err() {
                        remind_of_drain(self.limiter.open_requests(), &self.context.live, end);
                        next_word = REMINDER_INTERVAL;
                    }
                };
                let _ = timeout(shutdown.drain, all_closed).await;
            };
            tokio::select! {
                () = drain => false,
                () = self.signals.wait_for_stop(reload) => true,
            }
        });
        self.finish(forced);
    }

    fn finish(mut self, forced: bool) {
        let cut_off = self.limiter.open_requests();
        if cut_off > 0 {
            tracing::warn!("requests cut off, because they were still open: {cut_off}");
        }
        // Ending the threads drops their exchanges, each of which leaves its record.
        self.limiter.abort();
        self.forwarding.shutdown_timeout(EXIT_TIMEOUT);

        let flush_timeout = if forced { FORCED_FLUSH_TIMEOUT } else { FLUSH_TIMEOUT };
        let (context, export) = (self.context, self.export);
        self.control.block_on(async {
            let mut flushed = tokio::task::spawn_blocking(move || {
                let started = Instant::now();
                context.meter_worker.drain(flush_timeout / 5);
                if let Some(tokenizer) = &context.tokenizer {
                    tokenizer.drain(flush_timeout / 5);
                }
                context.analysis.flush(flush_timeout / 5 * 2);
                let left = flush_timeout.saturating_sub(started.elapsed());
                export.shutdown(left.clamp(flush_timeout / 5 * 2, flush_timeout / 5 * 4));
            });
            tokio::select! {
                _ = &mut flushed => {}
                // The log is flushed first, so it is a slow collector that this gives up on.
                () = self.signals.wait_for_stop(|| {}) => drop(timeout(FLUSH_TIMEOUT / 5 + FORCED_FLUSH_TIMEOUT, flushed).await),
            }
        });
        self.control.shutdown_background();
        logging::flush(EXIT_TIMEOUT * 5);
    }
}

fn announce_drain(open_requests: usize, drain: Duration) {
    if open_requests > 0 {
        let drain = humantime::format_duration(drain);
        tracing::info!(
            "stopping; open requests ({open_requests}) get {drain} to finish, or until a second signal"
        );
    }
}

fn remind_of_drain(open_requests: usize, live: &LiveRequests, end: Instant) {
    let oldest = live.snapshot(Instant::now()).into_iter().max_by_key(|request| request.age);
    let oldest = oldest.map(|OpenRequest { age, model, .. }| {
        let model = model.map(|model| format!(", to {},", printable(&model))).unwrap_or_default();
        format!("; the oldest{model} began {} ago", format_duration(age.seconds() * 1e6))
    });
    let what = match open_requests {
        0 => "clients to read their last replies".into(),
        _ => {
            format!("open requests ({open_requests}){}", oldest.unwrap_or_default())
        }
    };
    let left = format_duration(end.saturating_duration_since(Instant::now()).as_micros() as f64);
    tracing::info!("still waiting for {what}; {left} left, or until a second signal");
}

struct AdminTask {
    listener: Listener,
    task: Option<JoinHandle<()>>,
}

impl AdminTask {
    fn spawn(listener: Listener, admin: &Arc<Admin>) -> Self {
        let incoming = listener.to_tokio();
        let incoming = incoming
            .inspect_err(|error| tracing::error!("cannot serve the admin address: {error}"));
        let task =
            incoming.ok().map(|incoming| tokio::spawn(admin::serve(incoming, admin.clone())));
        Self { listener, task }
    }

    /// On a shared address, probes and scrapes belong to the successor from now on.
    async fn yield_to_successor(self) {
        sleep(self.listener.stop_accepting()).await;
        self.task.iter().for_each(JoinHandle::abort);
    }
}
