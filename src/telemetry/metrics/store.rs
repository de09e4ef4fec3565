//! One meter provider's aggregated values, and the way to read them.

use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use opentelemetry::metrics::{Meter, MeterProvider};
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::metrics::{
    Aggregation, Instrument, InstrumentKind, ManualReader, Pipeline, SdkMeterProvider, Stream,
    Temporality,
};

use super::exemplars::ExemplarStore;
use super::family::series_limit;
use crate::config::Settings;
use crate::telemetry::conventions;

/// The size and scale that the OpenTelemetry specification gives as defaults.
const EXPONENTIAL: Aggregation =
    Aggregation::Base2ExponentialHistogram { max_size: 160, max_scale: 20, record_min_max: true };

#[derive(Clone)]
pub struct MetricStore {
    provider: SdkMeterProvider,
    reader: SharedReader,
    pub(super) exemplars: ExemplarStore,
}

impl MetricStore {
    pub fn new(temporality: Temporality, exponential: bool, settings: &Settings) -> Self {
        // Above what `MetricFamily` allows. The SDK reserves its tables up front, so no higher.
        let cardinality = 3 * series_limit(settings);
        let view = move |instrument: &Instrument| {
            let mut stream = Stream::builder().with_cardinality_limit(cardinality);
            if exponential && instrument.kind() == InstrumentKind::Histogram {
                stream = stream.with_aggregation(EXPONENTIAL);
            }
            stream.build().ok()
        };
        let reader = ManualReader::builder().with_temporality(temporality).build();
        let reader = SharedReader(Arc::new(reader));
        let provider = SdkMeterProvider::builder()
            .with_resource(conventions::resource(settings))
            .with_reader(reader.clone())
            .with_view(view)
            .build();
        Self { provider, reader, exemplars: ExemplarStore::default() }
    }

    pub fn meter(&self) -> Meter {
        self.provider.meter_with_scope(conventions::scope())
    }

    /// The current values, with the exemplars that were recorded in the given period.
    pub fn collect(&self, exemplar_period: Range<SystemTime>) -> ExportMetricsServiceRequest {
        let mut metrics = ResourceMetrics::default();
        // It fails only after the provider's shutdown, and `self` holds the provider.
        self.reader.collect(&mut metrics).ok();
        let mut request = ExportMetricsServiceRequest::from(&metrics);
        let scopes = request.resource_metrics.iter_mut().flat_map(|it| &mut it.scope_metrics);
        for metric in scopes.flat_map(|scope| &mut scope.metrics) {
            self.exemplars.attach(metric, &exemplar_period);
        }
        request
    }
}

/// A provider takes its reader by value. This leaves a handle outside to collect with.
#[derive(Debug, Clone)]
struct SharedReader(Arc<ManualReader>);

impl MetricReader for SharedReader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, metrics: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(metrics)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}
