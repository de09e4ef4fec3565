//! The metrics of each proxy's own connections.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Histogram, Meter};

use super::{buckets, lean};
use crate::config::Settings;
use crate::proxy::{ConnectionStats, RefusalReason};
use crate::telemetry::names::{BucketSet, MetricDefinition, MetricKind, attribute, metric};

type Counter = fn(&ConnectionStats) -> &AtomicU64;

const COUNTERS: [(MetricDefinition, Counter); 4] = [
    (metric::OPEN_CONNECTIONS, |stats| &stats.open),
    (metric::REJECTED_CONNECTIONS, |stats| &stats.rejected),
    (metric::UPSTREAM_CONNECTIONS_OPENED, |stats| &stats.upstream_opened),
    (metric::UPSTREAM_CONNECTIONS_REUSED, |stats| &stats.upstream_reused),
];

pub struct ConnectionMetrics {
    /// Each proxy's name as an attribute, and its counters.
    proxies: Vec<(KeyValue, Arc<ConnectionStats>)>,
    limit: AtomicU64,
}

impl ConnectionMetrics {
    pub fn new(settings: &Settings, meters: &[Meter]) -> Arc<Self> {
        let proxies = settings.proxies.iter().map(|proxy| {
            let name = KeyValue::new(attribute::PROXY, proxy.name.clone());
            let histograms: Vec<_> = meters.iter().map(|it| connect_time(it, settings)).collect();
            let attributes = [name.clone()];
            let on_connect = move |time: Duration| {
                histograms.iter().for_each(|it| it.record(time.as_secs_f64(), &attributes));
            };
            (name, Arc::new(ConnectionStats::new(on_connect)))
        });
        let limit = AtomicU64::new(settings.limits.connections as u64);
        let metrics = Arc::new(Self { proxies: proxies.collect(), limit });
        meters.iter().for_each(|meter| metrics.register(meter));
        metrics
    }

    pub fn stats(&self, proxy_index: usize) -> Arc<ConnectionStats> {
        self.proxies[proxy_index].1.clone()
    }

    /// The limit in force, which the file descriptor limit can make lower than the configured one.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit as u64, Relaxed);
    }

    fn register(self: &Arc<Self>, meter: &Meter) {
        for (definition, counter) in COUNTERS {
            self.observe(meter, definition, move |this, instrument| {
                for (name, stats) in &this.proxies {
                    instrument.observe(counter(stats).load(Relaxed), std::slice::from_ref(name));
                }
            });
        }
        self.observe(meter, metric::CONNECTION_LIMIT, |this, instrument| {
            instrument.observe(this.limit.load(Relaxed), &[]);
        });
        self.observe(meter, metric::REFUSED_REQUESTS, |this, instrument| {
            for (name, stats) in &this.proxies {
                for reason in RefusalReason::ALL {
                    let attributes =
                        [name.clone(), KeyValue::new(attribute::REASON, reason.name())];
                    instrument.observe(stats.refused(reason).load(Relaxed), &attributes);
                }
            }
        });
    }

    fn observe(
        self: &Arc<Self>,
        meter: &Meter,
        MetricDefinition { name, kind, unit, help }: MetricDefinition,
        read: impl Fn(&Self, &dyn AsyncInstrument<u64>) + Send + Sync + 'static,
    ) {
        // The meter keeps its callbacks, and these stats keep its histograms.
        let metrics = Arc::downgrade(self);
        let callback = move |instrument: &dyn AsyncInstrument<u64>| {
            metrics.upgrade().inspect(|metrics| read(metrics, instrument));
        };
        if kind == MetricKind::Gauge {
            let gauge = meter.u64_observable_gauge(name).with_callback(callback);
            gauge.with_unit(unit).with_description(help).build();
        } else {
            let counter = meter.u64_observable_counter(name).with_callback(callback);
            counter.with_unit(unit).with_description(help).build();
        }
    }
}

fn connect_time(meter: &Meter, settings: &Settings) -> Histogram<f64> {
    let (definition, metrics) = (metric::CONNECT_DURATION, &settings.telemetry.metrics);
    let mut boundaries = buckets::boundaries(BucketSet::Connect, metrics);
    if metrics.lean && !lean::keeps_buckets(definition) {
        boundaries.clear();
    }
    let histogram = meter.f64_histogram(definition.name).with_boundaries(boundaries);
    histogram.with_unit(definition.unit).with_description(definition.help).build()
}
