//! A collector that is down, overloaded or strict loses as little as it can, and harms no request.

use std::collections::BTreeSet;
use std::time::Duration;

use nix::sys::signal::Signal;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point;

use super::collector::{Behavior, Collector, PROTOCOLS, THROTTLE_DELAY, attributes};
use super::*;

fn await_attempts(collector: &Collector, metrics: bool, count: usize) {
    eventually("attempts to export", || {
        let calls = collector.calls();
        (calls.iter().filter(|call| call.is_metrics() == metrics).count() >= count).then_some(())
    });
}

fn distinct_spans(collector: &Collector) -> usize {
    BTreeSet::from_iter(collector.spans().into_iter().map(|span| span.span_id)).len()
}

#[test]
fn spans_wait_out_an_outage_and_arrive_once_each() {
    for protocol in PROTOCOLS {
        let (server, collector) = (model(), Collector::start(protocol, Behavior::Unavailable));
        let mut tap = launch_with_otlp(&server, &collector.url(), protocol).envs(FAST).start();
        for attempts in 1..=5 {
            chat_request(&tap, "m", &[]);
            await_attempts(&collector, false, attempts);
        }
        collector.set_behavior(Behavior::Accepts);
        eventually("the spans", || (collector.spans().len() >= 5).then_some(()));
        tap.stop();

        let mut spans = collector.spans();
        spans.sort_by_key(|span| span.start_time_unix_nano);
        let sent = Vec::from_iter(spans.iter().map(|span| json!(hex(&span.span_id))));
        assert_eq!(sent, Vec::from_iter(tap.records(5).iter().map(|it| it["span_id"].clone())));
        let stderr = tap.stderr();
        assert_eq!(stderr.matches("cannot send spans").count(), 1, "{stderr}");
        assert!(stderr.contains("receiving spans again") && !stderr.contains("for spans"));
    }
}

#[test]
fn a_batch_that_always_fails_or_times_out_costs_only_the_span_at_fault() {
    for behavior in [Behavior::HangsOnPoison, Behavior::FailsOnPoison] {
        let (server, collector) = (model(), Collector::start("grpc", behavior));
        let launch = launch_with_otlp(&server, &collector.url(), "grpc").envs(FAST);
        let launch = launch.env("OTEL_METRICS_EXPORTER", "none");
        let tap = launch.env("OTEL_BSP_EXPORT_TIMEOUT", 200).start();
        let mut others = 0;
        chat_request(&tap, "poison", &[]);
        eventually("the span to be given up", || {
            chat_request(&tap, "m", &[]);
            others += 1;
            (tap.metric(DROPPED, &["spans", "export_failed"]) == 1.0).then_some(())
        });
        eventually("the other spans", || (distinct_spans(&collector) == others).then_some(()));
    }
}

#[test]
fn a_failing_batch_is_halved_even_when_no_other_follows() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::FailsOnPoison));
    let launch = launch_with_otlp(&server, &collector.url(), "grpc").envs(ONLY_AT_EXIT);
    let tap = launch.env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 4).start();
    ["m", "poison", "m", "m"].into_iter().for_each(|model| chat_request(&tap, model, &[]));
    eventually("the other spans", || (distinct_spans(&collector) == 3).then_some(()));
}

#[test]
fn a_batch_that_hangs_is_passed_before_its_timeout() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::HangsOnPoison));
    let launch = launch_with_otlp(&server, &collector.url(), "grpc").envs(FAST);
    let tap = launch.env("OTEL_EXPORTER_OTLP_TIMEOUT", 3_600_000).start();
    chat_request(&tap, "poison", &[]);
    await_attempts(&collector, false, 1);
    chat_request(&tap, "m", &[]);
    assert_eq!(eventually("the later span", || collector.spans().pop()).name, "chat m");
}

#[test]
fn batches_are_halved_until_a_slow_collector_can_take_them() {
    let collector = Collector::start("http/protobuf", Behavior::HangsOnLargeBatches);
    let server = model();
    let launch = launch_with_otlp(&server, &collector.url(), "http/protobuf").envs(ONLY_AT_EXIT);
    let tap = launch.env("OTEL_BSP_EXPORT_TIMEOUT", 300).args(&["--quiet"]).start();
    (0..128).for_each(|_| chat_request(&tap, "m", &[]));
    eventually("every span", || (distinct_spans(&collector) == 128).then_some(()));
    assert_eq!(tap.metric(DROPPED, &["spans"]), 0.0);
}

#[test]
fn a_collector_may_answer_gzip_with_gzip() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::RejectsOneSpan));
    let launch = launch_with_otlp(&server, &collector.url(), "grpc").envs(FAST);
    let tap = launch.env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip").start();
    chat_request(&tap, "m", &[]);
    tap.await_metric(DROPPED, &["spans", "rejected"], 1.0);
    await_attempts(&collector, true, 3);
    assert_eq!(tap.metric(DROPPED, &["metrics"]), 0.0);
}

#[test]
fn the_final_flush_waits_for_a_collector_that_restarts() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::Accepts));
    let mut tap = launch_with_otlp(&server, &collector.url(), "grpc").envs(FAST).start();
    chat_request(&tap, "m", &[]);
    eventually("the first span", || collector.spans().pop());
    collector.set_behavior(Behavior::Unavailable);
    chat_request(&tap, "m", &[]);
    tap.signal(Signal::SIGTERM);
    await_attempts(&collector, false, 7);
    collector.set_behavior(Behavior::Accepts);
    assert!(tap.wait().success());
    assert_eq!(collector.spans().len(), 2);
}

#[test]
fn the_default_queue_holds_two_minutes_of_a_hundred_requests_a_second() {
    let collector = Collector::start("grpc", Behavior::Unavailable);
    let server = Simulator::start(|_| Script::json(200, &json!({}))).unwrap();
    let launch = launch_with_otlp(&server, &collector.url(), "grpc");
    let launch = launch.args(&["--quiet", "--log", "off"]);
    let tap = launch.config("[limits]\nconnections = 100").start();
    let mut client = tap.connect();
    for thousands in 1..=12 {
        for _ in 0..1000 {
            client.post("/v1/embeddings", "{}");
            client.response();
        }
        tap.await_metric("streamtap_requests_total", &[], f64::from(thousands * 1000));
    }
    collector.set_behavior(Behavior::Accepts);
    // Decoding every call again at each poll would be slow, so first wait for enough of them.
    await_attempts(&collector, false, 12_000 / 512);
    eventually("every span", || (collector.spans().len() >= 12_000).then_some(()));
    assert_eq!(tap.metric(DROPPED, &["spans"]), 0.0);
}

#[test]
fn the_delay_that_a_collector_asks_for_is_kept() {
    for protocol in ["grpc", "http/protobuf"] {
        let (server, collector) = (model(), Collector::start(protocol, Behavior::Throttles));
        let tap = launch_with_otlp(&server, &collector.url(), protocol).envs(FAST).start();
        chat_request(&tap, "m", &[]);
        for metrics in [false, true] {
            await_attempts(&collector, metrics, 2);
            let calls = collector.calls().into_iter().filter(|call| call.is_metrics() == metrics);
            let times: Vec<_> = calls.map(|call| call.at).collect();
            let pause: Duration = times[1] - times[0];
            assert!(pause >= THROTTLE_DELAY, "{protocol}: {pause:?}");
        }
    }
}

#[test]
fn deltas_from_an_outage_arrive_after_it() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::Unavailable));
    let launch = launch_with_otlp(&server, &collector.url(), "grpc").envs(FAST);
    let mut tap = launch.config("[metrics]\ntemporality = 'delta'").start();
    for attempts in 1..=4 {
        chat_request(&tap, "m", &[]);
        await_attempts(&collector, true, attempts);
    }
    collector.set_behavior(Behavior::Accepts);
    chat_request(&tap, "m", &[]);
    tap.records(5);
    tap.stop();

    let metrics = collector.metric_messages().into_iter().flatten();
    let requests = metrics.filter(|metric| metric.name == "streamtap.requests").map(|metric| {
        let Some(Data::Sum(sum)) = metric.data else { panic!() };
        let Some(number_data_point::Value::AsInt(count)) = sum.data_points[0].value else {
            panic!()
        };
        count
    });
    assert_eq!(requests.sum::<i64>(), 5);
}

#[test]
fn metrics_and_spans_over_the_grpc_size_limit_are_split() {
    let (server, collector) = (model(), Collector::start("grpc", Behavior::Accepts));
    let labels = String::from_iter((0..12).map(|index| format!("l{index} = 'x-team'\n")));
    let config = format!("[limits]\nlabel_length = 4096\n[labels]\n{labels}");
    let launch = launch_with_otlp(&server, &collector.url(), "grpc").envs(ONLY_AT_EXIT);
    let mut tap = launch.args(&["--quiet"]).config(&config).start();
    // Each value takes 48 KB in a span or a series, so one metric alone is over the limit.
    for team in 0..100 {
        chat_request(&tap, "m", &[("x-team", &format!("{team:04000}"))]);
    }
    tap.await_metric("gen_ai_server_request_duration_seconds_count", &[], 100.0);
    tap.stop();

    assert_eq!(collector.spans().len(), 100, "{}", tap.stderr());
    let mut teams = Vec::new();
    for metric in collector.metric_messages().into_iter().flatten() {
        if let ("gen_ai.server.time_to_first_token", Some(Data::Histogram(ttft))) =
            (&*metric.name, metric.data)
        {
            let points = ttft.data_points.iter().map(|point| attributes(&point.attributes));
            teams.extend(points.map(|found| found["streamtap.label.l0"].to_string()));
        }
    }
    assert_eq!((teams.len(), BTreeSet::from_iter(&teams).len()), (100, 100), "{}", tap.stderr());
}

#[test]
fn a_bad_request_is_dropped_and_its_message_is_shown_clipped_and_without_credentials() {
    for protocol in PROTOCOLS {
        let (server, collector) = (model(), Collector::start(protocol, Behavior::BadRequest));
        let launch = launch_with_otlp(&server, &collector.url(), protocol).envs(FAST);
        let mut tap =
            launch.env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20SECRET").start();
        chat_request(&tap, "m", &[]);
        tap.await_metric(DROPPED, &["spans", "export_failed"], 1.0);
        tap.stop();
        assert_eq!(collector.calls().iter().filter(|call| !call.is_metrics()).count(), 1);
        let stderr = tap.stderr();
        let warning = stderr.lines().find(|line| line.contains("cannot send spans")).unwrap();
        assert!(warning.contains("no tenant for") && warning.len() < 700, "{warning}");
        assert!(!stderr.contains("SECRET"), "{stderr}");
    }
}

#[test]
fn a_partial_success_shows_its_message_and_counts_what_was_rejected() {
    for protocol in PROTOCOLS {
        for (behavior, message, rejected) in [
            (Behavior::RejectsOneSpan, "rejected some spans: span too old", Some(1.0)),
            (Behavior::AcceptsWithWarning, "spans with a warning: deprecated attribute", None),
        ] {
            let (server, collector) = (model(), Collector::start(protocol, behavior));
            let tap = launch_with_otlp(&server, &collector.url(), protocol).envs(FAST).start();
            chat_request(&tap, "m", &[]);
            tap.await_stderr(message);
            assert_eq!(tap.try_metric(DROPPED, &["spans", "rejected"]), rejected);
        }
    }
}

#[test]
fn a_backend_that_takes_only_traces_gets_one_hint() {
    for protocol in ["grpc", "http/protobuf"] {
        let (server, collector) =
            (model(), Collector::start(protocol, Behavior::AcceptsOnlyTraces));
        let mut tap = launch_with_otlp(&server, &collector.url(), protocol).envs(FAST).start();
        tap.await_metric(DROPPED, &["unsupported"], 1.0);
        chat_request(&tap, "m", &[]);
        tap.stop();
        assert_eq!(collector.spans().len(), 1);
        let stderr = tap.stderr();
        assert_eq!(stderr.matches("OTEL_METRICS_EXPORTER=none").count(), 1, "{stderr}");
        assert!(!stderr.contains("warning"), "{stderr}");
    }
}

#[test]
fn a_collector_that_is_down_is_named_with_the_cause() {
    // Bound but not listening, so that the port refuses and no other test can take it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    for protocol in ["grpc", "http/protobuf"] {
        let server = model();
        let mut tap = launch_with_otlp(&server, &url, protocol).start();
        chat_request(&tap, "m", &[]);
        tap.stop();
        let stderr = tap.stderr();
        let warning = stderr.lines().find(|line| line.contains("cannot send spans")).unwrap();
        assert!(warning.contains(&url), "{warning}");
        // Elsewhere such a port is silent.
        assert!(warning.contains("refused") || !cfg!(target_os = "linux"), "{warning}");
    }
}

#[test]
fn a_collector_that_hangs_holds_up_no_request_no_other_sink_and_no_exit() {
    let (server, collector) = (model(), Collector::start("http/protobuf", Behavior::Hangs));
    let variables = [("OTEL_BSP_MAX_QUEUE_SIZE", "2"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")];
    let launch = launch_with_otlp(&server, &collector.url(), "http/protobuf");
    let mut tap = launch.envs(FAST).envs(variables).start();
    chat_request(&tap, "m", &[]);
    eventually("the first spans", || collector.calls().into_iter().find(|call| !call.is_metrics()));
    for _ in 0..9 {
        chat_request(&tap, "m", &[]);
    }
    tap.records(10);
    tap.await_metric(DROPPED, &["spans", "queue_full"], 8.0);
    tap.stop();
    let lost = ["2 for spans (shutdown)", "1 for metrics (shutdown)"];
    assert!(lost.iter().all(|loss| tap.stderr().contains(loss)), "{}", tap.stderr());
}
