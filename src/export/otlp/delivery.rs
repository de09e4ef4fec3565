//! Sends one signal's messages in order, keeps them through an outage, and counts what is lost.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::client::OtlpClient;
use super::env::millis_variable;
use super::message::EncodedMessage;
use super::response::{OtlpError, OtlpErrorKind, PartialSuccess};
use crate::config::OtlpTarget;
use crate::export::drops::{DropCounters, WARNING_INTERVAL};
use crate::export::error::ExportError;
use crate::export::names::{reason, sink};
use crate::logging::HINT_TARGET;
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
    grpc_method: &'static str,
    exporter_variable: &'static str,
    timeout_variable: &'static str,
}

pub const SPANS: OtlpSignal = OtlpSignal {
    sink: sink::SPANS,
    grpc_method: "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    exporter_variable: "OTEL_TRACES_EXPORTER",
    timeout_variable: "OTEL_BSP_EXPORT_TIMEOUT",
};
pub const METRICS: OtlpSignal = OtlpSignal {
    sink: sink::METRICS,
    grpc_method: "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
    exporter_variable: "OTEL_METRICS_EXPORTER",
    timeout_variable: "OTEL_METRIC_EXPORT_TIMEOUT",
};

/// The messages must be sent again later.
pub struct Retry {
    pub delay: Duration,
    /// The collector chose the delay.
    throttled: bool,
}

pub struct Delivery {
    signal: OtlpSignal,
    target: OtlpTarget,
    client: Arc<OtlpClient>,
    timeout: Duration,
    messages: VecDeque<EncodedMessage>,
    /// Items that are neither delivered nor counted as dropped. Shutdown reads it.
    pub unsent: Arc<AtomicU64>,
    drops: Arc<DropCounters>,
    backoff: Duration,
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
            client: Arc::new(OtlpClient::new(target, signal.grpc_method)?),
            signal,
            target: target.clone(),
            timeout: timeout.min(target.timeout),
            messages: VecDeque::new(),
            unsent: Arc::default(),
            drops: drops.clone(),
            backoff: MIN_BACKOFF,
            retry_warnings: Throttle::new(WARNING_INTERVAL),
            collector_warnings: Throttle::new(WARNING_INTERVAL),
            outage_reported: false,
            ever_delivered: false,
            unsupported: false,
        })
    }

    /// Queues the messages that `encode` makes. If it fails, `items` are counted as dropped.
    pub fn enqueue(
        &mut self,
        items: u64,
        encode: impl FnOnce(&OtlpTarget) -> io::Result<Vec<EncodedMessage>>,
    ) {
        let sink = self.signal.sink;
        if let Ok(Ok(messages)) = catch_unwind(AssertUnwindSafe(|| encode(&self.target))) {
            self.unsent.fetch_add(messages.iter().map(|message| message.items).sum(), Relaxed);
            self.messages.extend(messages);
        } else {
            let message = format_args!("a bug in streamtap kept it from encoding {sink}");
            self.drops.add_and_warn((sink, reason::PANIC), items, message);
        }
    }

    /// Drops the queued messages, which newer ones replace.
    pub fn discard(&mut self) {
        let items = self.messages.drain(..).map(|message| message.items).sum();
        self.unsent.fetch_sub(items, Relaxed);
        self.drops.add((self.signal.sink, reason::EXPORT_FAILED), items);
    }

    /// Sends the queued messages, up to the first that fails in a way that a retry can fix.
    pub async fn send(&mut self) -> Result<(), Retry> {
        while let Some(EncodedMessage { body, items }) = self.messages.front() {
            let (client, body, items) = (self.client.clone(), body.clone(), *items);
            // A task of its own, so that a panic costs one message and not all later ones.
            let attempt =
                tokio::time::timeout(self.timeout, async move { client.send(body).await });
            match tokio::spawn(attempt).await {
                Ok(Ok(Ok(partial))) => self.on_delivered(partial),
                Ok(Ok(Err(OtlpError { kind: OtlpErrorKind::Retryable(delay), message }))) => {
                    return Err(self.on_retryable(&message, delay));
                }
                Ok(Ok(Err(error))) => self.on_rejected(&error, items),
                Ok(Err(_)) => {
                    let cause = format!("no response within {:?}", self.timeout);
                    return Err(self.on_retryable(&cause, None));
                }
                Err(_) => {
                    let key = (self.signal.sink, reason::PANIC);
                    self.drops.add_and_warn(key, items, "the OTLP client panicked");
                }
            }
            self.messages.pop_front();
            self.unsent.fetch_sub(items, Relaxed);
            self.backoff = MIN_BACKOFF;
        }
        Ok(())
    }

    /// Sends without waiting out a long outage, and returns whether the queue is now empty.
    pub async fn send_at_shutdown(&mut self) -> bool {
        let start = Instant::now();
        while let Err(retry) = self.send().await {
            let delay = if retry.throttled { retry.delay } else { MIN_BACKOFF };
            let limit = match self.ever_delivered {
                true => SHUTDOWN_RETRY_TIME,
                false => SHUTDOWN_RETRY_TIME_IF_NEVER_DELIVERED,
            };
            if start.elapsed() + delay > limit {
                return false;
            }
            tokio::time::sleep(delay).await;
        }
        true
    }

    fn on_delivered(&mut self, PartialSuccess { rejected, message }: PartialSuccess) {
        let (sink, client) = (self.signal.sink, &self.client);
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
            tracing::warn!("cannot send {sink} to {client}, and will retry: {cause}");
            self.outage_reported = true;
        }
        // The jitter keeps replicas from all returning at the same moment.
        let backoff = self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
        let requested = requested.unwrap_or_default().min(MAX_RETRY_AFTER);
        Retry { delay: backoff.max(requested), throttled: !requested.is_zero() }
    }

    fn on_rejected(&mut self, OtlpError { kind, message: cause }: &OtlpError, items: u64) {
        let (OtlpSignal { sink, exporter_variable, .. }, client) = (&self.signal, &self.client);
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
