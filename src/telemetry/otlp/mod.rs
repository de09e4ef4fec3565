//! Sends spans and metrics over OTLP, from one thread. Neither signal waits for the other.

mod client;
mod delivery;
mod env;
mod grpc;
mod http;
mod metrics;
mod response;
mod span_client;
mod span_queue;
mod split;
mod stop;
mod tls;
mod traces;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::thread;
use std::time::Instant;

use tokio::sync::watch;

use self::client::OtlpClient;
use self::delivery::{Delivery, METRICS, SPANS};
use self::metrics::MetricSender;
use self::span_client::SpanClient;
use self::span_queue::SpanSink;
use self::stop::StopSignal;
use self::traces::SpanSender;
use super::conventions;
use super::drops::DropCounters;
use super::error::ExportError;
use super::metrics::{KeptSpans, MetricStore};
use super::names::{reason, sink};
use crate::config::Settings;
use crate::heap;

pub struct OtlpExporter {
    stop: watch::Sender<bool>,
    /// Closed when the thread is done.
    running: Receiver<()>,
    /// For each signal's sink, the items that are neither delivered nor counted as dropped.
    unsent: Vec<(&'static str, Arc<AtomicU64>)>,
    drops: Arc<DropCounters>,
}

impl OtlpExporter {
    /// Starts nothing when neither signal has a collector. Spans go in through the sink.
    pub fn start(
        settings: &Settings,
        store: MetricStore,
        kept: KeptSpans,
        capacity: usize,
        drops: &Arc<DropCounters>,
    ) -> Result<(Option<Self>, Option<SpanSink>), ExportError> {
        let (traces, metrics) = (&settings.telemetry.traces.otlp, &settings.telemetry.metrics.otlp);
        if traces.is_none() && metrics.is_none() {
            return Ok((None, None));
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stop, stopped) = watch::channel(false);
        let (mut tasks, mut unsent, mut span_sink) = (Vec::new(), Vec::new(), None);
        {
            let _inside = runtime.enter();
            if let Some(target) = traces {
                let delivery = Delivery::new(SPANS, target, drops)?;
                unsent.push((sink::SPANS, delivery.unsent.clone()));
                let (sink, queue) =
                    span_queue::channel(settings, delivery.unsent.clone(), capacity, kept, drops);
                let resource = conventions::resource(settings);
                let client = SpanClient::new(&delivery.client.transport, target, &resource)
                    .map_err(|it| ExportError::Otlp(delivery.client.sanitize(&it.to_string())))?;
                let sender = SpanSender::new(settings, queue, client, delivery);
                tasks.push(tokio::spawn(sender.run(StopSignal(stopped.clone()))));
                span_sink = Some(sink);
            }
            if let Some(target) = metrics {
                let delivery = Delivery::new(METRICS, target, drops)?;
                unsent.push((sink::METRICS, delivery.unsent.clone()));
                let sender = MetricSender::new(settings, store, delivery);
                tasks.push(tokio::spawn(sender.run(StopSignal(stopped))));
            }
        }

        let pending = unsent.clone();
        runtime.spawn(heap::trim_when(move || pending.iter().all(|it| it.1.load(Relaxed) == 0)));
        let (alive, running) = sync_channel(0);
        thread::Builder::new().name("otlp".into()).spawn(move || {
            for task in tasks {
                runtime.block_on(task).ok();
            }
            // Before the runtime is dropped, which would wait for a name lookup that hangs.
            drop(alive);
        })?;
        Ok((Some(Self { stop, running, unsent, drops: drops.clone() }), span_sink))
    }

    /// Starts sending what is left.
    pub fn stop(&self) {
        self.stop.send_replace(true);
    }

    /// Waits for the thread after [`Self::stop`], and counts what it could not send.
    pub fn wait(self, deadline: Instant) {
        let timeout = deadline.saturating_duration_since(Instant::now());
        if self.running.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
            tracing::warn!("the OTLP collector did not accept the last telemetry in time");
        }
        for (sink, unsent) in self.unsent {
            self.drops.add((sink, reason::SHUTDOWN), unsent.load(Relaxed));
        }
    }
}

/// The errors that start-up would find in each signal's certificates. It connects to nothing.
pub fn check_certificates(settings: &Settings) -> Vec<ExportError> {
    let targets = [&settings.telemetry.traces.otlp, &settings.telemetry.metrics.otlp];
    let mut errors: Vec<_> =
        targets.into_iter().flatten().filter_map(|it| OtlpClient::check(it).err()).collect();
    errors.dedup_by_key(|error| error.to_string());
    errors
}
