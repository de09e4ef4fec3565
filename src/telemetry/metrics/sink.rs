//! Feeds records and gaps to each meter's instruments.

use std::sync::{Arc, PoisonError, RwLock};

use super::exemplars::KeptSpans;
use super::recorder::{KeyedRecord, MetricRecorder};
use super::series_key::{SeriesKey, SeriesKeyResolver};
use crate::record::Record;
use crate::telemetry::names::sink;
use crate::telemetry::sink::{GapBatch, Sink};

/// About a megabyte, at a few hundred gaps a batch.
const MAX_PENDING_BATCHES: usize = 1024;

pub struct MetricsSink {
    /// The gauges read it too.
    resolver: Arc<RwLock<SeriesKeyResolver>>,
    recorders: Vec<MetricRecorder>,
    kept_spans: KeptSpans,
    /// Gaps of models with no finished request yet. They wait until the model is admitted or not,
    /// or else a model's first long stream would be counted under `_OTHER`.
    pending: Vec<GapBatch>,
}

impl MetricsSink {
    pub fn new(resolver: Arc<RwLock<SeriesKeyResolver>>, recorders: Vec<MetricRecorder>) -> Self {
        Self { resolver, recorders, kept_spans: KeptSpans::default(), pending: Vec::new() }
    }

    pub fn kept_spans(&self) -> KeptSpans {
        self.kept_spans.clone()
    }
}

impl Sink for MetricsSink {
    fn name(&self) -> &'static str {
        sink::METRICS
    }

    fn record(&mut self, record: &Arc<Record>, gaps: &[u32]) {
        let span_kept = self.kept_spans.remove(record.span_id);
        self.resolver.write().unwrap_or_else(PoisonError::into_inner).admit(record);
        let resolver = &*self.resolver.read().unwrap_or_else(PoisonError::into_inner);
        let models = [record.request_model.as_deref(), record.response_model.as_deref()];
        let plain = &resolver.series_key(record.context.proxy_index, record.api, models);
        let labelled = &SeriesKey { labels: resolver.labels(record), ..plain.clone() };
        for recorder in &mut self.recorders {
            recorder.record(&KeyedRecord { record, span_kept, resolver, plain, labelled });
            recorder.gaps(resolver, plain, gaps);
        }
        // The request's model can be read late, so an early batch may lack it.
        let settled = |batch: &mut GapBatch| {
            batch.request_model.is_none() || batch.request_model == record.request_model
        };
        for batch in self.pending.extract_if(.., settled) {
            record_batch(&mut self.recorders, resolver, &batch);
        }
    }

    fn gaps(&mut self, batch: &GapBatch) {
        let resolver = &*self.resolver.read().unwrap_or_else(PoisonError::into_inner);
        let undecided =
            resolver.could_admit([batch.request_model.as_deref(), batch.response_model.as_deref()]);
        if undecided && self.pending.len() < MAX_PENDING_BATCHES {
            self.pending.push(batch.clone());
        } else {
            record_batch(&mut self.recorders, resolver, batch);
        }
    }
}

fn record_batch(recorders: &mut [MetricRecorder], resolver: &SeriesKeyResolver, batch: &GapBatch) {
    let models = [batch.request_model.as_deref(), batch.response_model.as_deref()];
    let key = resolver.series_key(batch.proxy_index, batch.api, models);
    for recorder in recorders {
        recorder.gaps(resolver, &key, &batch.micros);
    }
}
