//! Spans and metrics reach a collector over each protocol.

use std::collections::BTreeSet;

use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, Metric};
use streamtap::unstable::telemetry::names::metric;

use super::collector::{Behavior, Collector, PROTOCOLS, attributes};
use super::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";

fn data<'a>(metrics: &'a [Metric], name: &str) -> &'a Data {
    metrics.iter().find(|metric| metric.name == name).unwrap().data.as_ref().unwrap()
}

#[test]
fn each_protocol_delivers_spans_and_metrics_at_shutdown() {
    for protocol in PROTOCOLS {
        let (server, collector) = (model(), Collector::start(protocol, Behavior::Accepts));
        let mut tap =
            launch_with_otlp(&server, &collector.url(), protocol).envs(ONLY_AT_EXIT).start();
        let parent = format!("00-{TRACE}-b7ad6b7169203331-01");
        chat_request(&tap, "m", &[("traceparent", &parent), ("x-request-id", "req-42")]);
        let record = tap.record();
        tap.stop();

        let [span] = &collector.spans()[..] else { panic!("{protocol}: not one span") };
        assert_eq!((&*span.name, &*hex(&span.trace_id)), ("chat m", TRACE));
        assert_eq!(hex(&span.span_id), record["span_id"]);
        assert_eq!(hex(&span.parent_span_id), "b7ad6b7169203331");
        let found = attributes(&span.attributes);
        assert_eq!(found["gen_ai.usage.output_tokens"], 3);
        assert_eq!(found["streamtap.request_id"], "req-42");
        assert_eq!(found["streamtap.instance"], record["instance"]);
        let first_token = span.events[0].time_unix_nano - span.start_time_unix_nano;
        assert_eq!(first_token as f64 / 1e6, record["ttft_ms"]);

        let metrics = collector.metrics();
        let Data::Histogram(ttft) = data(&metrics, "gen_ai.server.time_to_first_token") else {
            panic!()
        };
        assert_eq!(ttft.data_points[0].count, 1, "{protocol}");
    }
}

#[test]
fn series_are_named_the_same_whether_scraped_or_sent() {
    let (server, collector) = (model(), Collector::start("http/protobuf", Behavior::Accepts));
    let mut tap =
        launch_with_otlp(&server, &collector.url(), "http/protobuf").config(TEAMS).start();
    chat_request(&tap, "m", &[("x-team", "a")]);
    tap.record();
    let scraped = tap.admin_get("/metrics").text();
    tap.stop();

    let mut sent = BTreeSet::new();
    for Metric { name, unit, data, .. } in collector.metrics() {
        assert!(metric::ALL.iter().any(|known| known.name == name));
        // Prometheus's translation: the unit unless it is in braces, and `_total` for a counter.
        let (suffix, points): (_, Vec<_>) = match data.unwrap() {
            Data::Gauge(gauge) => {
                ("", gauge.data_points.into_iter().map(|p| p.attributes).collect())
            }
            Data::Sum(sum) => {
                ("_total", sum.data_points.into_iter().map(|p| p.attributes).collect())
            }
            Data::Histogram(all) => {
                ("_count", all.data_points.into_iter().map(|p| p.attributes).collect())
            }
            other => panic!("{other:?}"),
        };
        let unit = match unit.as_str() {
            "s" => "_seconds",
            "By" => "_bytes",
            unit if unit.starts_with('{') => "",
            other => panic!("{other}"),
        };
        let name = format!("{}{unit}{suffix}", name.replace('.', "_"));
        for point in points {
            let label = |(key, value): (&String, &Value)| {
                let quotes = if value.is_string() { "" } else { "\"" };
                format!("{}={quotes}{value}{quotes}", key.replace('.', "_"))
            };
            let labels: BTreeSet<_> =
                attributes(&point).as_object().unwrap().iter().map(label).collect();
            let series = format!("{name}{{{}}}", Vec::from_iter(labels).join(","));
            sent.insert(series.trim_end_matches("{}").to_owned());
        }
    }
    let left_out = ["#", "_bucket{", "_sum{", "target_info"];
    let series = scraped.lines().filter(|line| !left_out.iter().any(|part| line.contains(part)));
    let scraped: BTreeSet<_> =
        series.map(|line| line.rsplit_once(' ').unwrap().0.to_owned()).collect();
    assert!(scraped.len() > 20);
    assert_eq!(Vec::from_iter(scraped.difference(&sent)), [""; 0]);
    // Shutdown adds only its own reasons for a loss.
    assert!(sent.difference(&scraped).all(|series| series.contains("\"shutdown\"")));
}

#[test]
fn the_standard_variables_apply() {
    for protocol in PROTOCOLS {
        let (server, collector) = (model(), Collector::start(protocol, Behavior::Accepts));
        let url = collector.url();
        let variables = [
            ("OTEL_EXPORTER_OTLP_ENDPOINT", url.as_str()),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
            ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20100%2525"),
            ("OTEL_SERVICE_NAME", "edge"),
            ("OTEL_RESOURCE_ATTRIBUTES", "service.name=other,site=a%20b"),
            ("OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "5"),
            ("OTEL_BSP_MAX_QUEUE_SIZE", "many"),
            ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "0"),
        ];
        let mut tap = launch(&server).envs(variables).start();
        chat_request(&tap, "m", &[]);
        tap.stop();

        assert_eq!(collector.spans()[0].attributes.len(), 5);
        let resource = collector.traces()[0].resource_spans[0].resource.clone().unwrap();
        let resource = attributes(&resource.attributes);
        assert_eq!((&resource["service.name"], &resource["site"]), (&json!("edge"), &json!("a b")));
        for call in collector.calls() {
            let sent = Vec::from_iter(call.headers.get_all("authorization"));
            assert_eq!(sent, ["Bearer 100%25"], "{protocol}");
            assert!(call.headers.values().any(|value| value == "gzip"));
        }
        assert!(tap.stderr().contains("OTEL_BSP_MAX_QUEUE_SIZE is ignored"));
    }
}

#[test]
fn a_signal_that_is_turned_off_is_not_sent_and_scraping_goes_on() {
    for (variable, expected) in [
        (("OTEL_TRACES_EXPORTER", "none"), &["/v1/metrics"][..]),
        (("OTEL_METRICS_EXPORTER", "none"), &["/v1/traces"]),
        (("OTEL_SDK_DISABLED", "true"), &[]),
    ] {
        let (server, collector) = (model(), Collector::start("http/protobuf", Behavior::Accepts));
        let url = collector.url();
        let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", url.as_str()), variable];
        let mut tap = launch(&server).envs(variables).envs(ONLY_AT_EXIT).start();
        chat_request(&tap, "m", &[]);
        tap.await_metric("streamtap_requests_total", &[], 1.0);
        tap.stop();
        assert_eq!(Vec::from_iter(collector.calls().into_iter().map(|call| call.path)), expected);
    }
}

#[test]
fn exponential_delta_histograms_leave_the_scrape_its_configured_buckets() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::Accepts));
    let config =
        "[metrics]\nhistograms = 'exponential'\ntemporality = 'delta'\nbuckets.wait = [1, 700]";
    let launch = launch_with_otlp(&server, &collector.url(), "grpc").envs(ONLY_AT_EXIT);
    let mut tap = launch.config(config).start();
    chat_request(&tap, "m", &[]);
    tap.record();
    tap.await_metric("gen_ai_server_time_to_first_token_seconds_bucket", &["le=\"700\""], 1.0);
    tap.stop();

    let metrics = collector.metrics();
    let Data::ExponentialHistogram(ttft) = data(&metrics, "gen_ai.server.time_to_first_token")
    else {
        panic!()
    };
    assert_eq!(ttft.data_points[0].count, 1);
    assert_eq!(ttft.aggregation_temporality(), AggregationTemporality::Delta);
}

#[test]
fn sampling_thins_only_spans_and_keeps_errors() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::Accepts));
    let config = "[traces]\nsample_ratio = 0\nkeep_errors = true\nphase_spans = true";
    let mut tap = launch_with_otlp(&server, &collector.url(), "grpc").config(config).start();
    for model in ["m", "missing", "m"] {
        chat_request(&tap, model, &[]);
    }
    tap.records(3);
    assert_eq!(tap.metric("streamtap_requests_total", &[]), 3.0);
    tap.stop();
    let names = Vec::from_iter(collector.spans().into_iter().map(|span| span.name));
    assert_eq!(names, ["chat missing", "waiting"]);
}
