//! Exemplars lead from a histogram to a span that was exported, and to no other.

use std::collections::BTreeSet;

use opentelemetry_proto::tonic::metrics::v1::metric::Data;

use super::collector::{Behavior, Collector, PROTOCOLS};
use super::*;
use crate::support::{RawServer, STREAM_HEAD, TOKEN};

const KEPT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const HISTOGRAMS: [&str; 3] = [
    "gen_ai.server.time_to_first_token",
    "streamtap.inter_token_latency",
    "gen_ai.server.request.duration",
];

fn open_metrics(tap: &Streamtap) -> String {
    let mut client = Peer::connect(tap.admin);
    client.send("GET /metrics HTTP/1.1\r\nHost: test\r\n");
    client.send("Accept: application/openmetrics-text;version=1.0.0,text/plain;q=0.5\r\n\r\n");
    let page = client.response().text();
    assert!(page.ends_with("\n# EOF\n"), "{page}");
    page
}

fn exemplar_span_ids(page: &str) -> BTreeSet<String> {
    page.split("span_id=\"").skip(1).map(|rest| rest[..16].into()).collect()
}

/// Each token reaches the client before the next is sent, so that they cannot share a read.
fn stream_with_a_gap(tap: &Streamtap, server: &RawServer, headers: &[(&str, &str)]) {
    let (mut client, mut upstream) = (start_chat(tap, "m", headers), server.accept());
    upstream.request();
    upstream.send(STREAM_HEAD.replace("OK\r\n", "OK\r\nConnection: close\r\n"));
    client.head();
    (0..2).for_each(|_| upstream.pass(TOKEN, &mut client));
    upstream.finish_stream(&mut client);
}

#[test]
fn each_histogram_names_the_kept_span_over_otlp_and_in_open_metrics() {
    for (protocol, histograms) in PROTOCOLS.into_iter().zip(["exponential", "buckets", "buckets"]) {
        let (server, collector) = (RawServer::new(), Collector::start(protocol, Behavior::Accepts));
        let config = format!("traces.sample_ratio = 0\nmetrics.histograms = '{histograms}'");
        let launch = Launch::new(server.addr).envs(ONLY_AT_EXIT).config(&config);
        let otlp = ["--otlp-endpoint", &collector.url(), "--otlp-protocol", protocol];
        let mut tap = launch.args(&otlp).start();
        stream_with_a_gap(&tap, &server, &[("traceparent", KEPT)]);
        let record = tap.record();
        stream_with_a_gap(&tap, &server, &[]);
        tap.records(2);
        let page = open_metrics(&tap);
        assert!(!tap.admin_get("/metrics").text().contains("trace_id"));
        tap.stop();

        let (trace_id, span_id) = (&record["trace_id"], &record["span_id"]);
        assert_eq!(json!(exemplar_span_ids(&page)), json!([span_id]));
        let millis = [&record["ttft_ms"], &record["itl_ms"]["max"], &record["duration_ms"]];
        for (name, millis) in HISTOGRAMS.into_iter().zip(millis) {
            let prefix = format!("{}_seconds_bucket", name.replace('.', "_"));
            let buckets: Vec<_> = page.lines().filter(|line| line.starts_with(&prefix)).collect();
            let at = buckets.iter().position(|line| line.contains(" # ")).unwrap();
            let labels = format!(" # {{trace_id={trace_id},span_id={span_id}}} ");
            let value = buckets[at].split_once(&labels).unwrap().1.split(' ').next().unwrap();
            let value: f64 = value.parse().unwrap();
            assert!((value * 1e3 - millis.as_f64().unwrap()).abs() < 1e-6, "{name}");
            let bounds = buckets.iter().map(|line| line.split("le=\"").nth(1).unwrap());
            let mut bounds = bounds.map(|rest| rest.split('"').next().unwrap().parse().unwrap());
            assert_eq!(bounds.position(|bound: f64| value <= bound), Some(at), "{name}");

            let metric = collector.metrics().into_iter().find(|metric| metric.name == name);
            let exemplars = match metric.unwrap().data.unwrap() {
                Data::Histogram(mut data) => data.data_points.remove(0).exemplars,
                Data::ExponentialHistogram(mut data) => data.data_points.remove(0).exemplars,
                other => panic!("{other:?}"),
            };
            let ids = exemplars.iter().map(|it| [hex(&it.trace_id), hex(&it.span_id)]);
            assert_eq!(json!(Vec::from_iter(ids)), json!([[trace_id, span_id]]), "{name}");
        }
    }
}

#[test]
fn there_are_no_exemplars_when_spans_are_not_exported() {
    let server = model();
    let tap = launch(&server).start();
    chat_request(&tap, "m", &[("traceparent", KEPT)]);
    tap.record();
    assert_eq!(exemplar_span_ids(&open_metrics(&tap)), BTreeSet::new());
}

#[test]
fn the_standard_variable_turns_exemplars_off() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::Accepts));
    let launch = launch_with_otlp(&server, &collector.url(), "grpc").envs(FAST);
    let tap = launch.env("OTEL_METRICS_EXEMPLAR_FILTER", "always_off").start();
    chat_request(&tap, "m", &[]);
    eventually("the span", || collector.spans().pop());
    assert_eq!(exemplar_span_ids(&open_metrics(&tap)), BTreeSet::new());
}

#[test]
fn a_span_that_found_the_queue_full_is_not_an_exemplar() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::Unavailable));
    let launch = launch_with_otlp(&server, &collector.url(), "grpc").envs(FAST);
    let tap = launch.env("OTEL_BSP_MAX_QUEUE_SIZE", 2).start();
    chat_request(&tap, "sent", &[]);
    eventually("the first span", || collector.calls().into_iter().find(|call| !call.is_metrics()));
    chat_request(&tap, "queued-behind", &[]);
    tap.records(2);
    chat_request(&tap, "dropped", &[]);
    let records = tap.records(3);
    let kept = records[..2].iter().map(|record| record["span_id"].as_str().unwrap().into());
    assert_eq!(exemplar_span_ids(&open_metrics(&tap)), kept.collect());
}
