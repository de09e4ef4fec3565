//! Sends finished records to the sinks. None of this runs on a forwarding thread.
//!
//! ```text
//! forwarding threads -> queue -> export thread -+-> queue -> log thread
//!                                               +-> metrics  -> /metrics, OTLP thread
//!                                               +-> queue -> OTLP thread
//!                                               +-> queue -> stderr thread
//! ```
//!
//! The export thread does no I/O, so a sink that is blocked fills only its own queue.

mod cache_hints;
mod console;
mod conventions;
mod drops;
mod error;
mod exporter;
#[cfg(test)]
mod fixtures;
mod hints;
mod ledger;
mod metrics;
pub mod names;
mod otlp;
mod request_log;
mod sink;
mod spans;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::console::ConsoleSink;
use self::drops::DropCounters;
pub use self::error::ExportError;
pub use self::exporter::Exporter;
pub use self::hints::HintSink;
pub use self::metrics::ExpositionFormat;
pub use self::metrics::ForwardingStats;
use self::metrics::{ConnectionMetrics, MetricsPipeline, ProcessMetrics, PrometheusExporter};
use self::otlp::OtlpExporter;
pub use self::otlp::check_certificates;
use self::request_log::RequestLog;
pub use self::sink::{GapBatch, Sink};
pub use self::spans::sampled;
use crate::config::Settings;
use crate::live::LiveRequests;
use crate::logging;

/// Queue capacity beyond one record per connection, for HTTP/2 and for low connection limits.
const SPARE_RECORDS: usize = 2048;

/// How long a scrape waits for the records that are still queued. Prometheus allows it 10 s.
const SCRAPE_FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// The running sinks.
pub struct Export {
    exporter: Exporter,
    prometheus: PrometheusExporter,
    connections: Arc<ConnectionMetrics>,
    process: Arc<ProcessMetrics>,
    log: Option<RequestLog>,
    otlp: Option<OtlpExporter>,
    drops: Arc<DropCounters>,
}

impl Export {
    /// Must be called outside any tokio runtime.
    pub fn start(
        settings: &Settings,
        live: Arc<LiveRequests>,
        extra: Vec<Box<dyn Sink>>,
    ) -> Result<Self, ExportError> {
        let telemetry = &settings.telemetry;
        let drops = Arc::<DropCounters>::default();
        // When the drain time runs out, every open stream ends at once.
        let capacity = settings.limits.connections.saturating_add(SPARE_RECORDS);

        let MetricsPipeline { sink, prometheus, for_otlp, passthrough, connections, process } =
            MetricsPipeline::new(settings, live.clone(), &drops);
        let (otlp, spans) =
            OtlpExporter::start(settings, for_otlp, sink.kept_spans(), capacity, &drops)?;
        let log = telemetry.log.as_ref().map(|log| RequestLog::start(log, capacity, drops.clone()));
        let log = log.transpose()?;

        let mut sinks: Vec<Box<dyn Sink>> = Vec::new();
        sinks.extend(log.clone().map(|log| Box::new(log) as _));
        // Spans come before metrics, whose exemplars name only the spans that were queued.
        sinks.extend(spans.map(|spans| Box::new(spans) as _));
        sinks.push(Box::new(sink));
        sinks.push(Box::new(ledger::LedgerSink(live)));
        if telemetry.console.prints_requests() {
            sinks.push(Box::new(ConsoleSink::new(settings, drops.clone())));
        }
        sinks.extend(extra);

        let exporter = Exporter::start(sinks, capacity, drops.clone(), passthrough)?;
        Ok(Self { exporter, connections, process, prometheus, log, otlp, drops })
    }

    pub fn exporter(&self) -> Exporter {
        self.exporter.clone()
    }

    pub fn observe_forwarding(&self, stats: ForwardingStats) {
        self.process.observe_forwarding(stats);
    }

    pub fn connections(&self) -> &ConnectionMetrics {
        &self.connections
    }

    pub fn scraper(&self) -> Scraper {
        Scraper { exporter: self.exporter(), prometheus: self.prometheus.clone() }
    }

    /// Reopens the request log, as `logrotate` expects after SIGHUP.
    pub fn reopen_log(&self) {
        if let Some(log) = &self.log {
            log.reopen();
        }
    }

    /// Flushes every sink, and returns within about `timeout` even if one is blocked.
    pub fn shutdown(self, timeout: Duration) {
        let start = Instant::now();
        let share = |part: f64| start + timeout.mul_f64(part);
        self.exporter.close(share(0.7));
        // The last spans and metrics go out while the log is written.
        let otlp = self.otlp.inspect(OtlpExporter::stop);
        if let Some(log) = &self.log {
            log.close(share(0.9));
        }
        if let Some(otlp) = otlp {
            otlp.wait(share(0.9));
        }
        self.drops.log_totals();
        logging::flush(timeout.mul_f64(0.1));
    }
}

/// Renders `/metrics`.
#[derive(Clone)]
pub struct Scraper {
    exporter: Exporter,
    prometheus: PrometheusExporter,
}

impl Scraper {
    /// Writes metrics that include every request which has ended. It may block briefly.
    pub fn write(&self, format: ExpositionFormat, output: &mut dyn Write) -> io::Result<()> {
        self.exporter.flush(Instant::now() + SCRAPE_FLUSH_TIMEOUT);
        self.prometheus.write(format, output)
    }

    #[cfg(test)]
    pub fn render(&self) -> String {
        self.exporter.flush(Instant::now() + SCRAPE_FLUSH_TIMEOUT);
        self.prometheus.render()
    }
}
