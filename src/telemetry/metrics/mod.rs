//! The metrics, for `/metrics` and for OTLP.
//!
//! By default both read the same aggregates, so each figure is recorded once. Delta temporality and
//! exponential histograms cannot be scraped, so with either, OTLP gets aggregates of its own.

mod buckets;
mod connections;
mod exemplars;
mod exposition;
mod family;
mod lean;
mod observable;
mod process;
mod recorder;
mod series_key;
mod sink;
mod store;
#[cfg(test)]
mod tests;

use std::io::{self, Write};
use std::sync::{Arc, RwLock};
use std::time::SystemTime;

use opentelemetry_sdk::metrics::Temporality;

pub use self::connections::ConnectionMetrics;
pub use self::exemplars::KeptSpans;
pub use self::exposition::ExpositionFormat;
use self::observable::ObservableMetrics;
pub use self::observable::PassthroughCounters;
pub use self::process::{ForwardingStats, ProcessMetrics};
use self::recorder::MetricRecorder;
use self::series_key::SeriesKeyResolver;
use self::sink::MetricsSink;
pub use self::store::MetricStore;
use super::drops::DropCounters;
use crate::config::{self, Settings};
use crate::live::LiveRequests;

pub struct MetricsPipeline {
    pub sink: MetricsSink,
    pub prometheus: PrometheusExporter,
    pub for_otlp: MetricStore,
    pub passthrough: Arc<PassthroughCounters>,
    pub connections: Arc<ConnectionMetrics>,
    pub process: Arc<ProcessMetrics>,
}

impl MetricsPipeline {
    pub fn new(settings: &Settings, live: Arc<LiveRequests>, drops: &Arc<DropCounters>) -> Self {
        let resolver = Arc::new(RwLock::new(SeriesKeyResolver::new(settings)));
        let passthrough = Arc::new(PassthroughCounters::new(settings.proxies.len()));
        let observable =
            ObservableMetrics::new(live, resolver.clone(), drops.clone(), passthrough.clone());
        let process = ProcessMetrics::new();
        let (mut recorders, mut meters) = (Vec::new(), Vec::new());
        let mut new_store = |temporality, exponential| {
            let store = MetricStore::new(temporality, exponential, settings);
            let meter = store.meter();
            observable.register(&meter);
            process.register(&meter);
            recorders.push(MetricRecorder::new(&meter, &store.exemplars, settings));
            meters.push(meter);
            store
        };

        let scraped = new_store(Temporality::Cumulative, false);

        let config::Metrics { otlp, exponential, temporality, .. } = &settings.telemetry.metrics;
        let temporality = match temporality {
            config::Temporality::Cumulative => Temporality::Cumulative,
            config::Temporality::Delta => Temporality::Delta,
            config::Temporality::LowMemory => Temporality::LowMemory,
        };
        let for_otlp = if otlp.is_some() && (*exponential || temporality != Temporality::Cumulative)
        {
            new_store(temporality, *exponential)
        } else {
            scraped.clone()
        };
        Self {
            sink: MetricsSink::new(resolver, recorders),
            prometheus: PrometheusExporter(scraped),
            for_otlp,
            passthrough,
            connections: ConnectionMetrics::new(settings, &meters),
            process,
        }
    }
}

#[derive(Clone)]
pub struct PrometheusExporter(MetricStore);

impl PrometheusExporter {
    pub fn write(&self, format: ExpositionFormat, output: &mut dyn Write) -> io::Result<()> {
        let request = self.0.collect(SystemTime::UNIX_EPOCH..SystemTime::now());
        exposition::write(&request.resource_metrics[0], format, output)
    }

    #[cfg(test)]
    pub fn render(&self) -> String {
        let mut text = Vec::new();
        self.write(ExpositionFormat::Prometheus, &mut text).unwrap();
        String::from_utf8(text).unwrap()
    }
}
