//! Observable metrics, whose values are read at each scrape or export.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Instant;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter};

use super::series_key::{SeriesKey, SeriesKeyResolver};
use crate::diagnosis::FindingKind;
use crate::live::LiveRequests;
use crate::record::{Api, Micros, Phase};
use crate::telemetry::drops::DropCounters;
use crate::telemetry::names::{MetricDefinition, MetricKind, STATUS_CLASSES, attribute, metric};
use crate::text::printable;

/// Requests that are not inference, by proxy and class of status. Their paths are not kept.
pub struct PassthroughCounters(Vec<[AtomicU64; STATUS_CLASSES.len()]>);

impl PassthroughCounters {
    pub fn new(proxies: usize) -> Self {
        Self((0..proxies).map(|_| Default::default()).collect())
    }

    pub fn count(&self, proxy_index: usize, status: Option<u16>) {
        // HTTP says to treat a status from 600 up as a server error.
        let class = status.map_or(0, |status| usize::from(status / 100).clamp(1, 5));
        if let Some(counts) = self.0.get(proxy_index) {
            counts[class].fetch_add(1, Relaxed);
        }
    }
}

pub struct ObservableMetrics {
    live: Arc<LiveRequests>,
    resolver: Arc<RwLock<SeriesKeyResolver>>,
    drops: Arc<DropCounters>,
    passthrough: Arc<PassthroughCounters>,
    /// Every key that was ever seen open, so that its gauges fall to 0 and do not vanish.
    seen: Mutex<HashMap<SeriesKey, Vec<KeyValue>>>,
}

#[derive(Default)]
struct OpenRequestStats {
    by_phase: [u32; Phase::ALL.len()],
    stalled: u32,
    oldest_wait: Micros,
}

type AsyncObserver<'a> = &'a dyn AsyncInstrument<f64>;

/// Has `callback` report a gauge's or a counter's values at each scrape or export.
pub fn register_callback(
    meter: &Meter,
    MetricDefinition { name, unit, help, kind }: MetricDefinition,
    callback: impl Fn(AsyncObserver) + Send + Sync + 'static,
) {
    // The meter keeps the callback; the instrument itself has no further use.
    if kind == MetricKind::Gauge {
        let gauge = meter.f64_observable_gauge(name).with_callback(callback);
        gauge.with_unit(unit).with_description(help).build();
    } else {
        let counter = meter.f64_observable_counter(name).with_callback(callback);
        counter.with_unit(unit).with_description(help).build();
    }
}

impl ObservableMetrics {
    pub fn new(
        live: Arc<LiveRequests>,
        resolver: Arc<RwLock<SeriesKeyResolver>>,
        drops: Arc<DropCounters>,
        passthrough: Arc<PassthroughCounters>,
    ) -> Arc<Self> {
        Arc::new(Self { live, resolver, drops, passthrough, seen: Mutex::default() })
    }

    pub fn register(self: &Arc<Self>, meter: &Meter) {
        self.add(meter, metric::DROPPED, Self::dropped);
        self.add(meter, metric::PASSTHROUGH, Self::passthrough_requests);
        self.add(meter, metric::UPSTREAM_SILENCE, Self::upstream_silence);
        self.add(meter, metric::LOST_TIME, Self::lost_time);
        self.add(meter, metric::ACTIVE_REQUESTS, |this, observer| {
            for (attributes, stats) in this.open_requests() {
                for (phase, count) in Phase::ALL.iter().zip(stats.by_phase) {
                    let phase = [KeyValue::new(attribute::PHASE, phase.name())];
                    observer.observe(count.into(), &[&attributes[..], &phase].concat());
                }
            }
        });
        self.add(meter, metric::STALLED_REQUESTS, |this, observer| {
            for (attributes, stats) in this.open_requests() {
                observer.observe(stats.stalled.into(), &attributes);
            }
        });
        self.add(meter, metric::OLDEST_WAIT, |this, observer| {
            for (attributes, stats) in this.open_requests() {
                observer.observe(stats.oldest_wait.seconds(), &attributes);
            }
        });
    }

    fn add(
        self: &Arc<Self>,
        meter: &Meter,
        metric: MetricDefinition,
        observe: fn(&Self, AsyncObserver),
    ) {
        let this = self.clone();
        register_callback(meter, metric, move |observer| observe(&this, observer));
    }

    fn dropped(&self, observer: AsyncObserver) {
        for ((sink, reason), count) in self.drops.totals() {
            let attributes =
                [KeyValue::new(attribute::SINK, sink), KeyValue::new(attribute::REASON, reason)];
            observer.observe(count as f64, &attributes);
        }
    }

    fn passthrough_requests(&self, observer: AsyncObserver) {
        let resolver = self.resolver.read().unwrap_or_else(PoisonError::into_inner);
        for (proxy, counts) in resolver.proxies.iter().zip(&self.passthrough.0) {
            for (class, count) in STATUS_CLASSES.into_iter().zip(counts) {
                let attributes = [
                    KeyValue::new(attribute::PROXY, proxy.name.clone()),
                    KeyValue::new(attribute::STATUS_CLASS, class),
                ];
                observer.observe(count.load(Relaxed) as f64, &attributes);
            }
        }
    }

    /// Every cause has a series from the start, so that Prometheus sees its first loss as a rise.
    fn lost_time(&self, observer: AsyncObserver) {
        let lost = self.live.ledger.lost_time(Instant::now(), self.live.is_idle());
        let resolver = self.resolver.read().unwrap_or_else(PoisonError::into_inner);
        for (proxy_index, proxy) in resolver.proxies.iter().enumerate() {
            for &kind in FindingKind::ALL {
                let attributes = [
                    KeyValue::new(attribute::PROXY, proxy.name.clone()),
                    KeyValue::new(attribute::CAUSE, kind.name()),
                ];
                observer
                    .observe(lost.get(&(proxy_index, kind)).copied().unwrap_or(0.0), &attributes);
            }
        }
    }

    fn upstream_silence(&self, observer: AsyncObserver) {
        let health = self.live.health();
        let resolver = self.resolver.read().unwrap_or_else(PoisonError::into_inner);
        for (proxy_index, proxy) in resolver.proxies.iter().enumerate() {
            for engine in health.of_proxy(proxy_index) {
                let mut attributes = vec![KeyValue::new(attribute::PROXY, proxy.name.clone())];
                let replica = engine.replica.map(|name| printable(&name).into_owned());
                attributes.extend(replica.map(|name| KeyValue::new(attribute::REPLICA, name)));
                observer.observe(engine.silence.as_secs_f64(), &attributes);
            }
        }
    }

    fn open_requests(&self) -> Vec<(Vec<KeyValue>, OpenRequestStats)> {
        let open = self.live.snapshot(Instant::now());
        let resolver = self.resolver.read().unwrap_or_else(PoisonError::into_inner);
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let mut key_of = |proxy_index, api, model| {
            let mut key = resolver.series_key(proxy_index, api, [model, None]);
            if !seen.contains_key(&key) {
                // Two APIs can have the same attributes, and a gauge keeps only its last value.
                let attributes = resolver.attributes(&key);
                match seen.iter().find(|(_, known)| **known == attributes) {
                    Some((duplicate, _)) => key = duplicate.clone(),
                    None => drop(seen.insert(key.clone(), attributes)),
                }
            }
            key
        };

        // Each proxy has gauges before its first request.
        for proxy_index in 0..resolver.proxies.len() {
            key_of(proxy_index, Api::OpenAiChat, None);
        }
        let mut states = HashMap::<SeriesKey, OpenRequestStats>::new();
        for request in &open {
            let key = key_of(request.proxy_index, request.api, request.model.as_deref());
            let stats = states.entry(key).or_default();
            stats.by_phase[request.progress.phase as usize] += 1;
            stats.stalled += u32::from(request.stalled);
            let progress = request.progress;
            if progress.streaming && progress.phase == Phase::Waiting && !progress.finished {
                stats.oldest_wait = stats.oldest_wait.max(request.age);
            }
        }
        let mut state = |key| states.remove(key).unwrap_or_default();
        seen.iter().map(|(key, attributes)| (attributes.clone(), state(key))).collect()
    }
}
