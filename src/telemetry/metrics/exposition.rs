//! Writes metrics in Prometheus's text format, or in OpenMetrics, which adds exemplars.

use std::collections::BTreeMap;
use std::io::{self, Write};

use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{
    Exemplar, HistogramDataPoint, Metric, NumberDataPoint, ResourceMetrics, exemplar,
    number_data_point,
};

use crate::telemetry::names::prometheus_name;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExpositionFormat {
    Prometheus,
    OpenMetrics,
}

pub fn write(
    metrics: &ResourceMetrics,
    format: ExpositionFormat,
    output: &mut dyn Write,
) -> io::Result<()> {
    let mut writer = ExpositionWriter { format, output };
    let mut sorted: Vec<_> = metrics.scope_metrics.iter().flat_map(|it| &it.metrics).collect();
    sorted.sort_by_key(|metric| &metric.name);
    for metric in sorted {
        writer.metric(metric)?;
    }
    let resource = metrics.resource.as_ref().map(|resource| labels(&resource.attributes));
    match format {
        ExpositionFormat::Prometheus => writer.header("target_info", "gauge", "Target metadata")?,
        ExpositionFormat::OpenMetrics => writer.header("target", "info", "Target metadata")?,
    }
    writeln!(output, "target_info{} 1", braced(&resource.unwrap_or_default()))?;
    if format == ExpositionFormat::OpenMetrics {
        writeln!(output, "# EOF")?;
    }
    Ok(())
}

struct ExpositionWriter<'a> {
    format: ExpositionFormat,
    output: &'a mut dyn Write,
}

impl ExpositionWriter<'_> {
    fn metric(&mut self, metric: &Metric) -> io::Result<()> {
        let (name, help) = (prometheus_name(&metric.name, &metric.unit), &metric.description);
        match &metric.data {
            Some(Data::Sum(sum)) if sum.is_monotonic => {
                let total = format!("{name}_total");
                let open_metrics = self.format == ExpositionFormat::OpenMetrics;
                self.header(if open_metrics { &name } else { &total }, "counter", help)?;
                self.numbers(&total, &sum.data_points)
            }
            Some(Data::Sum(sum)) => {
                self.header(&name, "gauge", help)?;
                self.numbers(&name, &sum.data_points)
            }
            Some(Data::Gauge(gauge)) => {
                self.header(&name, "gauge", help)?;
                self.numbers(&name, &gauge.data_points)
            }
            Some(Data::Histogram(histogram)) => {
                self.header(&name, "histogram", help)?;
                let points = histogram.data_points.iter().map(|it| (labels(&it.attributes), it));
                for (labels, point) in BTreeMap::from_iter(points) {
                    self.histogram(&name, &labels, point)?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn header(&mut self, name: &str, kind: &str, help: &str) -> io::Result<()> {
        writeln!(self.output, "# HELP {name} {help}\n# TYPE {name} {kind}")
    }

    fn numbers(&mut self, name: &str, points: &[NumberDataPoint]) -> io::Result<()> {
        let values = points.iter().filter_map(|it| Some((labels(&it.attributes), it.value?)));
        for (labels, value) in BTreeMap::from_iter(values) {
            write!(self.output, "{name}{} ", braced(&labels))?;
            match value {
                number_data_point::Value::AsDouble(value) => writeln!(self.output, "{value}")?,
                number_data_point::Value::AsInt(value) => writeln!(self.output, "{value}")?,
            }
        }
        Ok(())
    }

    fn histogram(
        &mut self,
        name: &str,
        labels: &str,
        point: &HistogramDataPoint,
    ) -> io::Result<()> {
        let prefix =
            format!("{name}_bucket{{{labels}{}le=", if labels.is_empty() { "" } else { "," });
        let mut exemplars = point.exemplars.iter().peekable();
        let mut cumulative = 0;
        for (&boundary, count) in point.explicit_bounds.iter().zip(&point.bucket_counts) {
            cumulative += count;
            write!(self.output, "{prefix}\"{boundary}\"}} {cumulative}")?;
            self.end_bucket(exemplars.next_if(|exemplar| value_of(exemplar) <= boundary))?;
        }
        write!(self.output, "{prefix}\"+Inf\"}} {}", point.count)?;
        self.end_bucket(exemplars.next())?;
        let labels = braced(labels);
        writeln!(self.output, "{name}_sum{labels} {}", point.sum.unwrap_or_default())?;
        writeln!(self.output, "{name}_count{labels} {}", point.count)
    }

    fn end_bucket(&mut self, exemplar: Option<&Exemplar>) -> io::Result<()> {
        if let (Some(exemplar), ExpositionFormat::OpenMetrics) = (exemplar, self.format) {
            let trace_id =
                u128::from_be_bytes(exemplar.trace_id[..].try_into().unwrap_or_default());
            let span_id = u64::from_be_bytes(exemplar.span_id[..].try_into().unwrap_or_default());
            let (value, time) = (value_of(exemplar), exemplar.time_unix_nano as f64 / 1e9);
            write!(
                self.output,
                " # {{trace_id=\"{trace_id:032x}\",span_id=\"{span_id:016x}\"}} {value} {time:.3}"
            )?;
        }
        writeln!(self.output)
    }
}

fn value_of(exemplar: &Exemplar) -> f64 {
    match exemplar.value {
        Some(exemplar::Value::AsDouble(value)) => value,
        Some(exemplar::Value::AsInt(value)) => value as f64,
        None => f64::NAN,
    }
}

fn braced(labels: &str) -> String {
    if labels.is_empty() { String::new() } else { format!("{{{labels}}}") }
}

/// Sorted by name. When two keys translate to one name, the first key keeps it.
fn labels(attributes: &[KeyValue]) -> String {
    let mut pairs: Vec<_> = attributes.iter().map(|pair| (label_name(&pair.key), pair)).collect();
    pairs.sort_by(|a, b| (&a.0, &a.1.key).cmp(&(&b.0, &b.1.key)));
    pairs.dedup_by(|a, b| a.0 == b.0);
    let pairs = pairs.iter().map(|(name, pair)| format!("{name}=\"{}\"", label_value(pair)));
    Vec::from_iter(pairs).join(",")
}

/// Resource attributes can have any key, and one invalid name makes Prometheus reject the page.
fn label_name(key: &str) -> String {
    let name = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    match name.bytes().next() {
        Some(b'_') => format!("key{name}"),
        Some(b'0'..=b'9') | None => format!("key_{name}"),
        Some(_) => name,
    }
}

fn label_value(pair: &KeyValue) -> String {
    match pair.value.as_ref().and_then(|value| value.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) => {
            text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
        }
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        Some(any_value::Value::BoolValue(flag)) => flag.to_string(),
        _ => String::new(),
    }
}
