//! Exemplars, which link a histogram's bucket to a trace. The SDK does not collect them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use ahash::AHashSet;
use opentelemetry::KeyValue;
use opentelemetry_proto::tonic::common::v1 as proto;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{Exemplar, Metric, exemplar};
use prost::Message;

use crate::record::{Record, SpanId, TraceId};

/// The spans that were just queued for export. The span sink adds them and the metrics sink, which
/// runs next, removes them, so that no exemplar names a span that was sampled out or dropped.
#[derive(Clone, Default)]
pub struct KeptSpans(Arc<Mutex<AHashSet<SpanId>>>);

impl KeptSpans {
    pub fn insert(&self, span_id: SpanId) {
        lock(&self.0).insert(span_id);
    }

    pub fn remove(&self, span_id: SpanId) -> bool {
        lock(&self.0).remove(&span_id)
    }
}

/// The latest exemplar in each bucket of one series, so that common values never evict a rare one.
pub struct ExemplarReservoir {
    boundaries: Arc<[f64]>,
    by_bucket: Mutex<BTreeMap<usize, StoredExemplar>>,
}

struct StoredExemplar {
    value: f64,
    time: SystemTime,
    trace_id: TraceId,
    span_id: SpanId,
}

impl ExemplarReservoir {
    pub fn offer(&self, value: f64, &Record { trace_id, span_id, .. }: &Record) {
        let bucket = self.boundaries.partition_point(|&boundary| boundary < value);
        let mut by_bucket = lock(&self.by_bucket);
        by_bucket
            .insert(bucket, StoredExemplar { value, time: SystemTime::now(), trace_id, span_id });
    }

    fn collect(&self, period: &Range<SystemTime>) -> Vec<Exemplar> {
        let to_proto = |stored: &StoredExemplar| Exemplar {
            filtered_attributes: Vec::new(),
            time_unix_nano: stored
                .time
                .duration_since(SystemTime::UNIX_EPOCH)
                .map_or(0, |time| time.as_nanos() as u64),
            span_id: stored.span_id.0.to_be_bytes().into(),
            trace_id: stored.trace_id.0.to_be_bytes().into(),
            value: Some(exemplar::Value::AsDouble(stored.value)),
        };
        let by_bucket = lock(&self.by_bucket);
        by_bucket.values().filter(|stored| period.contains(&stored.time)).map(to_proto).collect()
    }
}

/// The reservoirs of one meter, by series. It is bounded by the limit on series.
#[derive(Clone, Default)]
pub struct ExemplarStore(Arc<Mutex<HashMap<Vec<u8>, Arc<ExemplarReservoir>>>>);

impl ExemplarStore {
    pub fn reservoir(
        &self,
        metric: &str,
        attributes: &[KeyValue],
        boundaries: Arc<[f64]>,
    ) -> Arc<ExemplarReservoir> {
        let id = series_id(metric, &Vec::from_iter(attributes.iter().map(Into::into)));
        let new = || Arc::new(ExemplarReservoir { boundaries, by_bucket: Mutex::default() });
        lock(&self.0).entry(id).or_insert_with(new).clone()
    }

    /// Adds the exemplars from `period` to the metric's data points, in the order of their values.
    pub fn attach(&self, metric: &mut Metric, period: &Range<SystemTime>) {
        let collect = |attributes: &[proto::KeyValue]| {
            let id = series_id(&metric.name, attributes);
            lock(&self.0).get(&id).map(|reservoir| reservoir.collect(period)).unwrap_or_default()
        };
        match &mut metric.data {
            Some(Data::Histogram(histogram)) => {
                for point in &mut histogram.data_points {
                    point.exemplars = collect(&point.attributes);
                }
            }
            Some(Data::ExponentialHistogram(histogram)) => {
                for point in &mut histogram.data_points {
                    point.exemplars = collect(&point.attributes);
                }
            }
            _ => {}
        }
    }
}

/// Identifies a series whatever the order of its attributes, which the SDK does not keep.
fn series_id(metric: &str, attributes: &[proto::KeyValue]) -> Vec<u8> {
    let mut parts: Vec<_> =
        attributes.iter().map(Message::encode_length_delimited_to_vec).collect();
    parts.sort();
    parts.push(metric.into());
    parts.concat()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
