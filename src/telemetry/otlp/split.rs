//! Splits a collection of metrics into messages that a collector accepts.

use std::mem::take;

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use prost::Message;

/// Half of the 4 MiB that gRPC servers accept by default, which leaves room for the envelope.
pub const MAX_MESSAGE_BYTES: usize = 2 << 20;

pub fn split(mut request: ExportMetricsServiceRequest) -> Vec<ExportMetricsServiceRequest> {
    let Some(scope) = request.resource_metrics[0].scope_metrics.first_mut() else {
        return Vec::new();
    };
    let metrics = take(&mut scope.metrics).into_iter().flat_map(split_metric).collect();
    let messages = split_by_size(metrics).into_iter().map(|metrics| {
        let mut message = request.clone();
        message.resource_metrics[0].scope_metrics[0].metrics = metrics;
        message
    });
    messages.collect()
}

/// One metric can be too large by itself, so its data points are spread over copies of it.
fn split_metric(mut metric: Metric) -> Vec<Metric> {
    macro_rules! split_points {
        ($variant:ident, $data:ident) => {{
            let parts = split_by_size(take(&mut $data.data_points)).into_iter().map(|points| {
                let mut part = $data.clone();
                part.data_points = points;
                Data::$variant(part)
            });
            parts.collect()
        }};
    }
    let parts: Vec<Data> = match metric.data.take() {
        Some(Data::Gauge(mut data)) => split_points!(Gauge, data),
        Some(Data::Sum(mut data)) => split_points!(Sum, data),
        Some(Data::Histogram(mut data)) => split_points!(Histogram, data),
        Some(Data::ExponentialHistogram(mut data)) => split_points!(ExponentialHistogram, data),
        other => Vec::from_iter(other),
    };
    parts.into_iter().map(|data| Metric { data: Some(data), ..metric.clone() }).collect()
}

fn split_by_size<T: Message>(items: Vec<T>) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    let mut size = 0;
    for item in items {
        let length = item.encoded_len();
        size += length;
        match groups.last_mut().filter(|_| size <= MAX_MESSAGE_BYTES) {
            Some(group) => group.push(item),
            None => {
                groups.push(vec![item]);
                size = length;
            }
        }
    }
    groups
}
