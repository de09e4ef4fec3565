//! Decides what follows from each attempt to export, says so, and counts what is lost.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::client::OtlpClient;
use super::env::millis_variable;
use super::response::{OtlpError, OtlpErrorKind, PartialSuccess, Reply};
use crate::config::OtlpTarget;
use crate::logging::HINT_TARGET;
use crate::telemetry::drops::{DropCounters, WARNING_INTERVAL};
use crate::telemetry::error::ExportError;
use crate::telemetry::names::{reason, sink};
use crate::throttle::Throttle;

const MIN_BACKOFF: Duration = Duration::from_millis(200);
/// Short, because the queue keeps filling until the first attempt after the collector is back.
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// A mistaken `Retry-After` must not stop the export for days.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(10);
/// How long the final flush retries. A collector that was working may be restarting along with the
/// proxy, while one that never was is not worth a slow exit.
const SHUTDOWN_RETRY_TIME: Duration = Duration::from_secs(3);
const SHUTDOWN_RETRY_TIME_IF_NEVER_DELIVERED: Duration = Duration::from_millis(500);

pub struct OtlpSignal {
    sink: &'static str,
    exporter_variable: &'static str,
    timeout_variable: &'static str,
}

pub const SPANS: OtlpSignal = OtlpSignal {
    sink: sink::SPANS,
    exporter_variable: "OTEL_TRACES_EXPORTER",
    timeout_variable: "OTEL_BSP_EXPORT_TIMEOUT",
};
pub const METRICS: OtlpSignal = OtlpSignal {
    sink: sink::METRICS,
    exporter_variable: "OTEL_METRICS_EXPORTER",
    timeout_variable: "OTEL_METRIC_EXPORT_TIMEOUT",
};

/// The message must be sent again.
pub struct Retry {
    pub at: Instant,
    /// The collector chose the time.
    pub throttled: bool,
}

pub struct Delivery {
    signal: OtlpSignal,
    pub client: Arc<OtlpClient>,
    pub timeout: Duration,
    /// Items that are neither delivered nor counted as dropped. Shutdown reads it.
    pub unsent: Arc<AtomicU64>,
    drops: Arc<DropCounters>,
    backoff: Duration,
    throttled_until: Option<Instant>,
    /// During the final flush, when it began or last delivered something.
    last_progress: Option<Instant>,
    retry_warnings: Throttle,
    collector_warnings: Throttle,
    /// A warning announced an outage, so its end is announced too.
    outage_reported: bool,
    ever_delivered: bool,
    /// The backend has never accepted this signal, and says that it has no route for it.
    pub unsupported: bool,
}

impl Delivery {
    pub fn new(
        signal: OtlpSignal,
        target: &OtlpTarget,
        drops: &Arc<DropCounters>,
    ) -> Result<Self, ExportError> {
        drops.register(signal.sink, &[reason::EXPORT_FAILED]);
        let timeout = millis_variable(signal.timeout_variable).unwrap_or(target.timeout);
        Ok(Self {
            client: Arc::new(OtlpClient::new(target)?),
            signal,
            timeout: timeout.min(target.timeout),
            unsent: Arc::default(),
            drops: drops.clone(),
            backoff: MIN_BACKOFF,
            throttled_until: None,
            last_progress: None,
            retry_warnings: Throttle::new(WARNING_INTERVAL),
            collector_warnings: Throttle::new(WARNING_INTERVAL),
            outage_reported: false,
            ever_delivered: false,
            unsupported: false,
        })
    }

    /// Runs `send` with the timeout, in a task of its own so that a panic costs only that message.
    /// The result is `None` after a panic.
    pub fn attempt<F>(&self, send: F) -> impl Future<Output = Option<Reply>> + use<F>
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let timeout = self.timeout;
        let task = tokio::spawn(tokio::time::timeout(timeout, send));
        async move {
            Some(task.await.ok()?.unwrap_or_else(|_| {
                let message = format!("no response within {timeout:?}");
                Err(OtlpError { kind: OtlpErrorKind::Timeout, message })
            }))
        }
    }

    /// Unless they are to be sent again, the `items` are now delivered or counted as dropped.
    pub fn conclude(&mut self, reply: Option<Reply>, items: u64) -> Result<(), Retry> {
        match reply {
            Some(Ok(partial)) => self.on_delivered(partial),
            Some(Err(error)) => match error.kind {
                OtlpErrorKind::Retryable(delay) => {
                    return Err(self.on_retryable(&error.message, delay));
                }
                OtlpErrorKind::Timeout => return Err(self.on_retryable(&error.message, None)),
                _ => self.on_rejected(&error, items),
            },
            None => {
                let key = (self.signal.sink, reason::PANIC);
                self.drops.add_and_warn(key, items, "the OTLP client panicked");
            }
        }
        self.unsent.fetch_sub(items, Relaxed);
        self.backoff = MIN_BACKOFF;
        self.last_progress = self.last_progress.map(|_| Instant::now());
        Ok(())
    }

    pub fn give_up_one(&mut self) {
        let (sink, client) = (self.signal.sink, &self.client);
        let message = format_args!(
            "dropped one of the {sink}, which {client} kept failing while it accepted others"
        );
        self.drops.add_and_warn((sink, reason::EXPORT_FAILED), 1, message);
        self.unsent.fetch_sub(1, Relaxed);
    }

    /// Drops items that newer ones replace.
    pub fn discard(&mut self, items: u64) {
        self.unsent.fetch_sub(items, Relaxed);
        self.drops.add((self.signal.sink, reason::EXPORT_FAILED), items);
    }

    /// The time for which the collector asked, if that is still to come.
    pub fn not_before(&self) -> Option<Instant> {
        self.throttled_until.filter(|&until| until > Instant::now())
    }

    /// Ends the backoff, and returns when the final flush may begin.
    pub fn begin_shutdown(&mut self) -> Instant {
        let now = Instant::now();
        self.last_progress = Some(now);
        self.not_before().unwrap_or(now)
    }

    /// Whether the final flush waits for an attempt at that time. It does not wait out an outage.
    pub fn is_worth_waiting(&self, at: Instant) -> bool {
        let limit = match self.ever_delivered {
            true => SHUTDOWN_RETRY_TIME,
            false => SHUTDOWN_RETRY_TIME_IF_NEVER_DELIVERED,
        };
        self.last_progress.is_none_or(|since| at <= since + limit)
    }

    fn on_delivered(&mut self, PartialSuccess { rejected, message }: PartialSuccess) {
        let (sink, client) = (self.signal.sink, &self.client);
        let message = client.sanitize(&message);
        if self.outage_reported {
            tracing::info!("{client} is receiving {sink} again");
        }
        if rejected > 0 {
            let cause = if message.is_empty() { "it gave no reason" } else { &message };
            let message = format_args!("{client} rejected some {sink}: {cause}");
            self.drops.add_and_warn((sink, reason::REJECTED), rejected, message);
        } else if !message.is_empty() && self.collector_warnings.allow() {
            tracing::warn!("{client} accepted the {sink} with a warning: {message}");
        }
        (self.ever_delivered, self.unsupported, self.outage_reported) = (true, false, false);
    }

    fn on_retryable(&mut self, cause: &str, requested: Option<Duration>) -> Retry {
        if self.retry_warnings.allow() {
            let (sink, client) = (self.signal.sink, &self.client);
            let cause = client.sanitize(cause);
            let when =
                requested.map(|it| format!(" in {:.0?}, as it asks", it.min(MAX_RETRY_AFTER)));
            let when = when.unwrap_or_default();
            tracing::warn!("cannot send {sink} to {client}, and will retry{when}: {cause}");
            self.outage_reported = true;
        }
        // The jitter keeps replicas from all returning at the same moment.
        let backoff = self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
        let backoff = if self.last_progress.is_some() { MIN_BACKOFF } else { backoff };
        let requested = requested.unwrap_or_default().min(MAX_RETRY_AFTER);
        let (at, throttled) = (Instant::now() + backoff.max(requested), !requested.is_zero());
        if throttled {
            self.throttled_until = Some(at);
        }
        Retry { at: self.not_before().map_or(at, |until| until.max(at)), throttled }
    }

    fn on_rejected(&mut self, OtlpError { kind, message: cause }: &OtlpError, items: u64) {
        let (OtlpSignal { sink, exporter_variable, .. }, client) = (&self.signal, &self.client);
        let cause = client.sanitize(cause);
        if *kind == OtlpErrorKind::NotFound && !self.ever_delivered {
            self.drops.add((sink, reason::UNSUPPORTED), items);
            if !self.unsupported {
                tracing::info!(
                    target: HINT_TARGET,
                    "the backend at {client} does not accept {sink}: {cause}\n\
                     If that is expected, set {exporter_variable}=none. If not, check the URL and \
                     the protocol."
                );
            }
            self.unsupported = true;
            return;
        }
        let advice = match kind {
            OtlpErrorKind::TooLarge => "; if the message is too large, raise the collector's limit",
            _ => "",
        };
        let message = format_args!("cannot send {sink} to {client}: {cause}{advice}");
        self.drops.add_and_warn((sink, reason::EXPORT_FAILED), items, message);
    }
}
