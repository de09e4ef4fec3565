//! Settings and records for the sinks' unit tests.

use crate::config::{Proxy, Settings};
use crate::record::{Api, ErrorInfo, GapSummary, Micros, Outcome, Phase, Record, TokenSource};

pub fn settings() -> Settings {
    let proxies = vec![Proxy::new("localhost:8000".parse().unwrap())];
    Settings { instance: "pod-1".into(), proxies, ..Settings::default() }
}

fn request(model: &str) -> Record {
    let start = "2026-01-02T03:04:05.678901Z".parse().unwrap();
    let mut record = Record::new(Api::OpenAiChat, start, "pod-1".into(), "default".into());
    record.path = "/v1/chat/completions".into();
    record.request_model = Some(model.into());
    record.request_bytes = 96;
    record.request_stream = Some(true);
    record
}

/// 64 tokens, 40 of them reasoning: the first at 100 ms, then one every 10 ms.
pub fn completed(model: &str) -> Record {
    let at = |millis| Some(Micros::from_millis(millis));
    let gap = Micros::from_millis(10);
    let max_at = Micros::from_millis(100);
    Record {
        status: Some(200),
        streamed: true,
        response_model: Some(model.into()),
        response_id: Some("chatcmpl-1".into()),
        outcome: Outcome::Completed,
        ended_in: Phase::Answering,
        finish_reasons: ["stop".into()].into(),
        upload_ms: at(1),
        headers_ms: at(2),
        first_chunk_ms: at(3),
        ttft_ms: at(100),
        first_answer_ms: at(500),
        last_output_ms: at(730),
        duration_ms: Micros::from_millis(731),
        reasoning_ms: at(400),
        tpot_ms: Some(gap),
        itl_ms: Some(GapSummary { count: 63, mean: gap, p50: gap, p99: gap, max: gap, max_at }),
        output_events: Some(64),
        reasoning_events: Some(40),
        input_tokens: Some(12),
        output_tokens: Some(64),
        token_source: Some(TokenSource::Usage),
        ..request(model)
    }
}

pub fn failed(model: &str) -> Record {
    Record {
        status: Some(404),
        outcome: Outcome::HttpError,
        error: Some(ErrorInfo { kind: Some("NotFoundError".into()), code: Some("404".into()) }),
        duration_ms: Micros::from_millis(2),
        ..request(model)
    }
}

/// The values of a metric's series in Prometheus text, for those whose labels hold all of `with`.
pub fn values(text: &str, name: &str, with: &[&str]) -> Vec<f64> {
    let matches = |line: &&str| {
        line.strip_prefix(name).is_some_and(|rest| rest.starts_with('{'))
            && with.iter().all(|part| line.contains(part))
    };
    let value = |line: &str| line.rsplit(' ').next().unwrap().parse().unwrap();
    text.lines().filter(matches).map(value).collect()
}

pub fn sum(text: &str, name: &str, with: &[&str]) -> f64 {
    values(text, name, with).iter().sum()
}
