use std::collections::BTreeMap;

use opentelemetry_proto::tonic::common::v1::AnyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;

use super::*;
use crate::record::{Finish, Interval, Outcome, Parent, TokenSource};
use crate::telemetry::fixtures::{completed, failed, settings};

fn build_with(settings: &Settings, limits: SpanLimits, record: Record) -> Vec<Span> {
    SpanBuilder::new(settings, limits).spans(&record).map(Span::from).collect()
}

fn build(record: Record) -> Span {
    build_with(&settings(), SpanLimits::new(|_| None), record).remove(0)
}

fn text(any: &AnyValue) -> String {
    match any.value.as_ref().unwrap() {
        Value::StringValue(text) => text.clone(),
        Value::BoolValue(flag) => flag.to_string(),
        Value::IntValue(number) => number.to_string(),
        Value::DoubleValue(number) => number.to_string(),
        Value::ArrayValue(array) => format!("{:?}", Vec::from_iter(array.values.iter().map(text))),
        other => panic!("{other:?}"),
    }
}

fn attributes(span: &Span) -> BTreeMap<&str, String> {
    let pairs = span.attributes.iter().map(|it| (&*it.key, text(it.value.as_ref().unwrap())));
    let by_key: BTreeMap<_, _> = pairs.collect();
    assert_eq!(by_key.len(), span.attributes.len(), "a key is repeated");
    by_key
}

fn millis_into(span: &Span, unix_nanos: u64) -> u64 {
    (unix_nanos - span.start_time_unix_nano) / 1_000_000
}

#[test]
fn a_span_has_the_records_ids_times_and_figures() {
    let mut record = completed("m");
    let trace_state = Some("vendor=1".into());
    record.context.parent =
        Some(Parent { span_id: SpanId(7), sampled: true, random: true, trace_state });
    record.worst_stall =
        Some(Interval { at: Micros::from_millis(200), length: Micros::from_millis(250) });
    (record.finish, record.cache_write_tokens) = (Some(Finish::Stop), Some(3));
    record.labels.insert("team".into(), "search".into());
    let span = build(record.clone());

    assert_eq!((&*span.name, span.kind()), ("chat m", SpanKind::Client));
    assert_eq!(span.trace_id, record.trace_id.0.to_be_bytes());
    assert_eq!(span.span_id, record.span_id.0.to_be_bytes());
    assert_eq!(span.trace_state, "vendor=1");
    assert_eq!(span.flags & 0xFF, 3);
    assert_eq!(span.parent_span_id, 7u64.to_be_bytes());
    assert_eq!(millis_into(&span, span.end_time_unix_nano), 731);
    let events = span.events.iter().map(|at| (&*at.name, millis_into(&span, at.time_unix_nano)));
    assert_eq!(
        Vec::from_iter(events),
        [("first_token", 100), ("stall", 200), ("first_answer", 500)]
    );

    let attributes = attributes(&span);
    for (key, value) in [
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.request.stream", "true"),
        ("gen_ai.response.finish_reasons", "[\"stop\"]"),
        ("gen_ai.usage.input_tokens", "12"),
        ("gen_ai.usage.output_tokens", "64"),
        ("langfuse.observation.completion_start_time", "2026-01-02T03:04:05.778901Z"),
        ("gen_ai.usage.cache_creation.input_tokens", "3"),
        ("streamtap.finish", "stop"),
        ("server.port", "8000"),
        ("streamtap.instance", "pod-1"),
        ("streamtap.label.team", "search"),
        ("streamtap.time_per_output_token", "0.01"),
        ("streamtap.time_to_first_answer", "0.5"),
        ("streamtap.time_to_first_token", "0.1"),
    ] {
        assert_eq!(attributes[key], value, "{key}");
    }
}

#[test]
fn what_was_not_observed_has_no_attribute_or_event() {
    let span = build(failed("m"));
    assert!(span.events.is_empty());
    let unobserved = |key: &&str| key.contains("token") || key.contains("time");
    assert_eq!(attributes(&span).into_keys().find(unobserved), None);
}

#[test]
fn every_outcome_but_three_is_an_error() {
    for &outcome in Outcome::ALL {
        let span = build(Record { outcome, ..failed("m") });
        let expected = match outcome {
            Outcome::Completed | Outcome::Cancelled | Outcome::Redirected => None,
            Outcome::HttpError => Some("404"),
            _ => Some(outcome.name()),
        };
        assert_eq!(attributes(&span).get("error.type").map(String::as_str), expected);
        assert_eq!(span.status.is_some_and(|status| status.code != 0), expected.is_some());
    }
}

#[test]
fn a_count_of_events_is_not_usage() {
    let span = build(Record { token_source: Some(TokenSource::Events), ..completed("m") });
    assert!(!attributes(&span).contains_key("gen_ai.usage.output_tokens"));
    assert_eq!(attributes(&span)["streamtap.output_tokens"], "64");
}

#[test]
fn timing_only_leaves_nothing_that_marks_a_model_call() {
    let mut settings = settings();
    settings.telemetry.traces.timing_only = true;
    let record =
        Record { reasoning_tokens: Some(40), cache_write_tokens: Some(3), ..completed("m") };
    let spans = build_with(&settings, SpanLimits::new(|_| None), record);
    let attributes = attributes(&spans[0]);
    let harmless = ["streamtap.", "server.", "url.", "http."];
    assert!(attributes.keys().all(|key| harmless.iter().any(|prefix| key.starts_with(prefix))));
    assert_eq!(attributes["streamtap.time_to_first_token"], "0.1");
    assert_eq!(attributes["streamtap.request_model"], "m");
    assert_eq!(attributes["streamtap.cache_write_tokens"], "3");
}

#[test]
fn phase_spans_cover_the_phases_that_were_seen() {
    let mut settings = settings();
    settings.telemetry.traces.phase_spans = true;
    let phases = |record| {
        let spans = build_with(&settings, SpanLimits::new(|_| None), record);
        let describe = |span: &Span| {
            assert_eq!(span.parent_span_id, spans[0].span_id);
            let [from, to] = [span.start_time_unix_nano, span.end_time_unix_nano]
                .map(|time| millis_into(&spans[0], time));
            format!("{} {from}-{to}", span.name)
        };
        Vec::from_iter(spans[1..].iter().map(describe)).join(", ")
    };
    assert_eq!(phases(completed("m")), "waiting 0-100, reasoning 100-500, answering 500-731");
    assert_eq!(
        phases(Record { first_answer_ms: None, ..completed("m") }),
        "waiting 0-100, reasoning 100-731"
    );
    assert_eq!(phases(failed("m")), "waiting 0-2");
    assert_eq!(phases(Record { request_stream: Some(false), ..failed("m") }), "");
}

#[test]
fn the_standard_limits_apply() {
    let limits = SpanLimits::new(|name| match name {
        "OTEL_ATTRIBUTE_COUNT_LIMIT" => Some(4),
        "OTEL_SPAN_EVENT_COUNT_LIMIT" => Some(1),
        "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT" => Some(2),
        _ => None,
    });
    let span = build_with(&settings(), limits, completed("通义千问")).remove(0);
    let whole = build(completed("m")).attributes.len();
    assert_eq!((span.attributes.len(), span.dropped_attributes_count as usize), (4, whole - 4));
    assert_eq!((span.events.len(), span.dropped_events_count), (1, 1));
    assert_eq!(attributes(&span)["gen_ai.request.model"], "通义");
}
