use std::time::{Duration, Instant};

use super::*;
use crate::config::{Label, LabelSource};
use crate::live::EngineSilence;
use crate::measure::Progress;
use crate::record::{
    Api, ChangedIn, Finish, Interference, Micros, Note, Outcome, Pauses, Phase, Prefix,
    PrefixVerdict, Record, SpanId, TokenSource, TraceId,
};
use crate::telemetry::fixtures::{completed, failed, settings, sum, values};
use crate::telemetry::names::metric;
use crate::telemetry::sink::{GapBatch, Sink};

const REQUESTS: &str = "streamtap_requests_total";
const GAPS: &str = "streamtap_inter_token_latency_seconds_count";

pub fn start(settings: &Settings) -> MetricsPipeline {
    MetricsPipeline::new(settings, Arc::new(LiveRequests::new(settings)), &Arc::default())
}

fn scrape(settings: &Settings, records: impl IntoIterator<Item = Record>) -> String {
    let mut metrics = start(settings);
    records.into_iter().for_each(|record| metrics.sink.record(&record.into(), &[]));
    metrics.prometheus.render()
}

fn with_team(configured: &[&str]) -> Settings {
    let values = configured.iter().map(ToString::to_string).collect();
    let team = Label {
        name: "team".into(),
        source: LabelSource::Request,
        metrics: true,
        header: "x-team".parse().unwrap(),
        values,
    };
    Settings { labels: vec![team], ..settings() }
}

fn of_team(team: &str, record: Record) -> Record {
    Record { labels: [("team".into(), team.into())].into(), ..record }
}

/// A record that adds to every metric of a completed request.
pub fn with_every_figure() -> Record {
    let mut full = completed("m");
    (full.cached_input_tokens, full.reasoning_tokens) = (Some(8), Some(40));
    (full.server.queue_ms, full.server.prefill_ms) =
        (Some(Micros::from_millis(30)), Some(Micros::from_millis(60)));
    (full.cache_write_tokens, full.finish) = (Some(3), Some(Finish::Length));
    full.notes.insert(Note::Coalesced);
    full.pauses = Some(Pauses { total_ms: Micros::from_millis(750), ..Pauses::default() });
    full.interference = Some(Interference {
        suffered_ms: Micros::from_millis(500),
        caused_ms: Micros::from_millis(250),
        ..Interference::default()
    });
    full.prefix = Some(Prefix {
        reusable_tokens: Some(7),
        missed_tokens: Some(4),
        changed_in: Some(ChangedIn::System),
        ..Prefix::new(PrefixVerdict::PromptChanged)
    });
    crate::diagnosis::settle_alone(&mut full);
    full
}

#[test]
fn every_metric_is_scraped_under_its_documented_name() {
    let full = with_every_figure();
    let mut metrics = start(&settings());
    let thread = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let lag = Arc::new(crate::lag::LagMonitor::new([thread.handle().clone()]));
    metrics.process.observe_forwarding(ForwardingStats { tap_memory: Box::new(|| 5000), lag });
    metrics.connections.stats(0).count_checkout(Some(std::time::Duration::from_millis(2)));
    metrics.sink.record(&full.into(), &[10_000; 63]);
    metrics.sink.record(&failed("m").into(), &[]);
    let left = Record { outcome: Outcome::Cancelled, status: None, error: None, ..failed("m") };
    metrics.sink.record(&left.into(), &[]);
    let text = metrics.prometheus.render();

    let mut scraped: Vec<_> =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    scraped.retain(|&name| name != "target_info");
    let mut named: Vec<_> = metric::ALL.iter().map(|metric| metric.prometheus_name()).collect();
    named.sort();
    assert_eq!(scraped, named);

    for (name, with, expected) in [
        ("gen_ai_server_time_to_first_token_seconds_sum", "prompt_size=\"0-4KiB\"", 0.1),
        ("gen_ai_server_time_to_first_token_seconds_sum", "cache_share=\"25-75%\"", 0.1),
        ("gen_ai_server_time_per_output_token_seconds_sum", "token_source=\"usage\"", 0.01),
        ("gen_ai_server_request_duration_seconds_sum", "error_type=\"404\"", 0.002),
        ("gen_ai_client_token_usage_sum", "type=\"input\"", 12.0),
        ("streamtap_time_to_first_answer_seconds_sum", "response_model=\"m\"", 0.5),
        ("streamtap_reasoning_duration_seconds_sum", "operation_name=\"chat\"", 0.4),
        ("streamtap_inter_token_latency_seconds_bucket", "le=\"0.01\"", 63.0),
        ("streamtap_inter_token_latency_seconds_bucket", "le=\"0.008\"", 0.0),
        ("streamtap_abandoned_wait_seconds_sum", "outcome=\"cancelled\"", 0.002),
        ("streamtap_server_queue_time_seconds_sum", "proxy=\"default\"", 0.03),
        ("streamtap_server_prefill_time_seconds_sum", "provider_name=\"openai\"", 0.06),
        ("streamtap_tokens_total", "type=\"output\"", 64.0),
        ("streamtap_cached_input_tokens_total", "request_model=\"m\"", 8.0),
        ("streamtap_reasoning_tokens_total", "request_model=\"m\"", 40.0),
        ("streamtap_cache_write_tokens_total", "request_model=\"m\"", 3.0),
        ("streamtap_prefix_reusable_tokens_total", "request_model=\"m\"", 7.0),
        ("streamtap_prefix_missed_tokens_total", "prefix_changed_in=\"system\"", 4.0),
        ("streamtap_finishes_total", "streamtap_finish=\"length\"", 1.0),
        ("streamtap_upstream_connect_duration_seconds_sum", "proxy=\"default\"", 0.002),
        ("streamtap_thread_lag_seconds", "thread=\"0\"", 0.0),
        ("streamtap_cached_input_tokens_total", "server_port=\"8000\"", 8.0),
        ("streamtap_paused_time_seconds_total", "request_model=\"m\"", 0.75),
        ("streamtap_interference_suffered_seconds_total", "request_model=\"m\"", 0.5),
        ("streamtap_interference_caused_seconds_total", "request_model=\"m\"", 0.25),
        ("streamtap_notes_total", "note=\"coalesced\"", 1.0),
    ] {
        assert_eq!(values(&text, name, &[with]), [expected], "{name}");
    }
}

#[test]
fn a_cancelled_stream_has_a_ttft_and_no_tpot_and_usage_is_never_of_events() {
    let cancelled = Record {
        outcome: Outcome::Cancelled,
        token_source: Some(TokenSource::Events),
        ..completed("m")
    };
    let text = scrape(&settings(), [cancelled]);
    assert_eq!(sum(&text, "gen_ai_server_time_to_first_token_seconds_count", &[]), 1.0);
    for absent in ["time_per_output_token", "abandoned_wait"] {
        assert!(!text.contains(absent), "{absent}");
    }
    assert!(values(&text, "gen_ai_client_token_usage_count", &["\"output\""]).is_empty());
    assert_eq!(sum(&text, "streamtap_tokens_total", &["\"output\"", "\"events\""]), 64.0);
}

#[test]
fn a_slow_client_keeps_only_its_ttft_and_undistorted_gaps_in_the_latency_histograms() {
    let mut record = completed("m");
    record.notes.insert(Note::SlowClient);
    let mut metrics = start(&settings());
    metrics.sink.record(&record.into(), &[10_000, 2_300_000]);
    let text = metrics.prometheus.render();
    let timed = text.lines().filter_map(|line| line.strip_suffix("_seconds histogram"));
    assert_eq!(
        Vec::from_iter(timed),
        ["# TYPE gen_ai_server_time_to_first_token", "# TYPE streamtap_inter_token_latency"]
    );
    assert_eq!(sum(&text, GAPS, &[]), 2.0);
    assert_eq!(sum(&text, "streamtap_tokens_total", &[]), 76.0);
}

#[test]
fn a_reply_with_two_faults_is_one_broken_reply() {
    let mut broken = completed("bad");
    broken.notes.extend([Note::NoAnswer, Note::Repetition]);
    let text = scrape(&settings(), [broken, completed("good")]);
    assert_eq!(values(&text, "streamtap_broken_replies_total", &["\"bad\""]), [1.0]);
    assert_eq!(values(&text, "streamtap_broken_replies_total", &["\"good\""]), [0.0]);
}

#[test]
fn a_redirect_is_neither_an_error_nor_an_abandoned_wait() {
    let redirect = Record { outcome: Outcome::Redirected, status: Some(307), ..failed("m") };
    let text = scrape(&settings(), [redirect]);
    assert_eq!(sum(&text, REQUESTS, &["\"redirected\""]), 1.0);
    assert!(!text.contains("error_type") && !text.contains("abandoned_wait"), "{text}");
}

#[test]
fn names_in_rejected_requests_are_not_admitted() {
    let refused =
        (0..10_000).map(|number| of_team(&format!("t{number}"), failed(&format!("m{number}"))));
    let text = scrape(
        &with_team(&[]),
        refused.chain([of_team("a", completed("m")), of_team("a", failed("m"))]),
    );
    assert_eq!(
        values(&text, REQUESTS, &["request_model=\"_OTHER\"", "team=\"_OTHER\""]),
        [10_000.0]
    );
    assert_eq!(values(&text, REQUESTS, &["request_model=\"m\"", "team=\"a\""]), [1.0, 1.0]);
    assert_eq!(values(&text, REQUESTS, &[]).len(), 3);
}

#[test]
fn a_hundred_values_are_admitted_beside_the_configured_ones() {
    let mut settings = with_team(&["late"]);
    settings.telemetry.metrics.models = vec!["known".into()];
    let many =
        (0..150).map(|number| of_team(&format!("t{number}"), completed(&format!("m{number}"))));
    let text = scrape(&settings, many.chain([of_team("late", failed("known"))]));
    assert_eq!(values(&text, REQUESTS, &["request_model=\"m", "team=\"t"]).len(), 100);
    assert_eq!(values(&text, REQUESTS, &["response_model=\"_OTHER\"", "team=\"_OTHER\""]), [50.0]);
    assert_eq!(values(&text, REQUESTS, &["request_model=\"known\"", "team=\"late\""]), [1.0]);
}

#[test]
fn combinations_are_capped_and_totals_still_add_up() {
    let mut settings = with_team(&["vip"]);
    let edge = || Some(vec![1.0]);
    settings.telemetry.metrics.buckets =
        config::Buckets { wait: edge(), gap: edge(), duration: edge(), tokens: edge() };
    let records = (0..10_000).map(|number| {
        let response_model = Some(format!("r{}", number / 100).into());
        let team = if number % 10 == 0 { "vip".into() } else { format!("t{}", number % 97) };
        of_team(&team, Record { response_model, ..completed(&format!("m{}", number % 100)) })
    });
    let text = scrape(&settings, records);
    assert!(values(&text, REQUESTS, &[]).len() <= 2200);
    assert_eq!(sum(&text, REQUESTS, &["\"completed\""]), 10_000.0);
    assert_eq!(sum(&text, REQUESTS, &["\"vip\""]), 1000.0);
    assert_eq!(sum(&text, "streamtap_tokens_total", &["\"output\""]), 640_000.0);
    assert!(!text.contains("otel_metric_overflow"));
}

#[test]
fn hostile_and_empty_values_make_no_extra_line_or_duplicate_series() {
    let records = [of_team("", completed("m")), completed("m"), completed("a\"}\n1\\")];
    let text = scrape(&with_team(&[]), records);
    assert_eq!(values(&text, REQUESTS, &["request_model=\"m\""]), [2.0]);
    assert_eq!(values(&text, REQUESTS, &["request_model=\"a\\\"}\u{FFFD}1\\\\\""]), [1.0]);
}

#[test]
fn the_gaps_of_a_models_first_stream_follow_its_outcome() {
    let batch = |model: &str| GapBatch {
        proxy_index: 0,
        api: Api::OpenAiChat,
        request_model: Some(model.into()),
        response_model: Some(model.into()),
        micros: vec![10_000; 100],
    };
    let mut metrics = start(&settings());
    metrics.sink.gaps(&batch("good"));
    metrics.sink.gaps(&batch("bad"));
    metrics.sink.record(&completed("good").into(), &[10_000]);
    metrics.sink.record(&failed("bad").into(), &[]);
    metrics.sink.gaps(&batch("good"));
    let text = metrics.prometheus.render();
    assert_eq!(values(&text, GAPS, &["request_model=\"good\""]), [201.0]);
    assert_eq!(values(&text, GAPS, &["request_model=\"_OTHER\""]), [100.0]);
}

#[test]
fn gauges_show_the_open_requests_and_fall_to_zero() {
    let settings = settings();
    let live = Arc::new(LiveRequests::new(&settings));
    let metrics = MetricsPipeline::new(&settings, live.clone(), &Arc::default());
    let gauges = [
        "streamtap_active_requests",
        "streamtap_stalled_requests",
        "streamtap_oldest_wait_seconds",
    ];
    let assert_idle = || {
        let text = metrics.prometheus.render();
        for read in gauges.map(|name| values(&text, name, &[])) {
            assert!(!read.is_empty() && read.iter().all(|&value| value == 0.0));
        }
    };
    assert_idle();

    let open = |api, seconds_ago, phase, streaming| {
        let start = Instant::now() - Duration::from_secs(seconds_ago);
        let handle = live.open(0, api, TraceId::random(), SpanId::random(), start);
        let output = (phase != Phase::Waiting).then_some(Micros::from_millis(1));
        let (first_output, first_answer, last_output) = (output, output, output);
        handle.set_model("m");
        handle.update(&Progress {
            phase,
            streaming,
            finished: false,
            first_output,
            first_answer,
            last_output,
            silent_since: last_output,
            output_events: 0,
        });
        handle
    };
    let handles = [
        open(Api::OpenAiChat, 5, Phase::Waiting, true),
        open(Api::OpenAiResponses, 100, Phase::Waiting, false),
        open(Api::OpenAiChat, 100, Phase::Answering, true),
    ];
    let text = metrics.prometheus.render();
    assert_eq!(sum(&text, gauges[0], &["\"waiting\""]), 2.0);
    assert_eq!(sum(&text, gauges[0], &["\"answering\""]), 1.0);
    assert_eq!(sum(&text, gauges[1], &[]), 1.0);
    assert!((5.0..100.0).contains(&sum(&text, gauges[2], &[])));
    drop(handles);
    assert_idle();
}

#[test]
fn a_silent_replica_has_a_series_only_until_it_makes_progress() {
    const SILENCE: &str = "streamtap_upstream_silence_seconds";
    let settings = settings();
    let live = Arc::new(LiveRequests::new(&settings));
    let metrics = MetricsPipeline::new(&settings, live.clone(), &Arc::default());
    let silence = Duration::from_millis(2500);
    let replica = Some("gpu-2".into());
    live.health().publish(vec![EngineSilence { upstream: 0, replica, silence, hung: false }]);
    let text = metrics.prometheus.render();
    assert_eq!(values(&text, SILENCE, &["streamtap_replica=\"gpu-2\""]), [2.5]);

    live.health().publish(Vec::new());
    assert_eq!(values(&metrics.prometheus.render(), SILENCE, &[]), [0.0]);
}

#[test]
fn a_scrape_holds_no_control_character_from_a_client_and_no_series_twice() {
    let names = ["a\x1b", "a\r", "a\0", "a\u{9B}", "a\u{202E}"];
    let text = scrape(&with_team(&[]), names.map(|name| of_team(name, completed(name))));
    assert!(text.split('\n').all(|line| crate::text::printable(line) == line));
    let names =
        ["request_model=\"a\u{FFFD}\"", "response_model=\"a\u{FFFD}\"", "team=\"a\u{FFFD}\""];
    assert_eq!(values(&text, REQUESTS, &names), [5.0]);
}

#[test]
fn any_resource_attribute_gets_a_name_that_prometheus_takes() {
    let mut settings = settings();
    let keys = ["3scale.tenant", "__name__", "aws:zone", "aws.zone"];
    settings.telemetry.resource = keys.map(|key| (key.into(), "v".into())).into();
    let text = scrape(&settings, []);
    let expected = r#"target_info{aws_zone="v",key_3scale_tenant="v",key__name__="v",process"#;
    assert!(text.contains(expected), "{text}");
}
