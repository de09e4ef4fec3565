//! From body bytes to the record, with given timestamps but for one test over sockets.

mod batches;
mod bedrock;
mod blind_spots;
mod broken;
mod definitions;
mod dialects;
mod figures;
mod fixtures;
mod held_back;
mod limits;
mod media;
mod outcomes;
mod pitfalls;
mod properties;
mod providers;
mod recordings;
mod sockets;
mod tokenizer;
mod websocket_frames;

use std::io::Write;
use std::sync::Arc;

use http::{HeaderMap, Method};
use proptest::test_runner::{Config as ProptestConfig, RngSeed};
use serde_json::{Value, json};
use streamtap::unstable::config::Settings;
use streamtap::unstable::exchange::{EndReason, FinishOutput, Meter, MeterConfig};
use streamtap::unstable::record::{Micros, Note, Record, SpanId, TraceId};

const CHAT: &str = "/v1/chat/completions";
const SSE: &str = "text/event-stream";
const DONE: &str = "data: [DONE]\n\n";
const JSON: &str = "application/json";
const NDJSON: &str = "application/x-ndjson";

/// One scripted exchange. Times are in milliseconds.
struct Run {
    meter: Meter,
    now: u64,
    batched: Vec<u32>,
}

impl Run {
    fn request(settings: &Settings, path: &str, body: &str) -> Self {
        Self::under(Arc::new(MeterConfig::new(settings)), path, body)
    }

    fn under(config: Arc<MeterConfig>, path: &str, body: &str) -> Self {
        let api = config.api(&Method::POST, path).expect("an inference path");
        let mut meter = Meter::new(config, api, path, &HeaderMap::new());
        meter.request_data(body.as_bytes());
        meter.request_end();
        Self { meter, now: 0, batched: Vec::new() }
    }

    fn new(path: &str, content_type: &str) -> Self {
        Self::request(&Settings::default(), path, "{}").head(200, &[("content-type", content_type)])
    }

    fn chat() -> Self {
        Self::new(CHAT, SSE)
    }

    fn head(mut self, status: u16, headers: &[(&str, &str)]) -> Self {
        self.meter.response_head(Micros::from_millis(1), status, &header_map(headers));
        self
    }

    fn bytes(mut self, at: u64, bytes: impl AsRef<[u8]>) -> Self {
        self.now = at;
        self.meter.response_data(Micros::from_millis(at), bytes.as_ref());
        self.batched.extend(self.meter.take_full_gap_batch().unwrap_or_default());
        self
    }

    fn event(self, at: u64, data: Value) -> Self {
        self.bytes(at, sse(&data))
    }

    fn delta(self, at: u64, delta: Value) -> Self {
        self.event(at, chunk(delta))
    }

    fn texts(self, times: impl IntoIterator<Item = u64>) -> Self {
        times.into_iter().fold(self, |run, at| run.delta(at, json!({"content": "a"})))
    }

    fn finish_reason(self, reason: &str) -> Self {
        let at = self.now;
        self.event(at, json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}))
    }

    fn usage(self, usage: Value) -> Self {
        let at = self.now;
        self.event(at, json!({"choices": [], "usage": usage}))
    }

    /// The output's gaps are all that reach the histograms, the batches included.
    fn finish(self, at: u64, ending: EndReason) -> (Record, FinishOutput) {
        let mut record =
            Record::new(self.meter.api(), jiff::Timestamp::UNIX_EPOCH, "i".into(), "p".into());
        (record.trace_id, record.span_id) = (TraceId(1), SpanId(1));
        let mut output = self.meter.finish(Micros::from_millis(at), ending, &mut record);
        output.gaps.splice(..0, self.batched);
        (record, output)
    }

    fn end(self) -> Record {
        let at = self.now;
        self.finish(at, EndReason::Clean).0
    }
}

/// The record of a stream whose events come 10 ms apart.
fn stream(path: &str, events: &[Value]) -> Record {
    let timed = (10..).step_by(10).zip(events);
    timed.fold(Run::new(path, SSE), |run, (at, event)| run.bytes(at, sse(event))).end()
}

/// The seed is fixed, so that a failure repeats.
fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

/// The record of a reply that is not streamed.
fn reply(path: &str, body: impl ToString) -> Record {
    reply_after(|| Run::new(path, JSON), body)
}

/// A short reply is reduced only if it comes in several reads, which must change nothing.
fn reply_after(head: impl Fn() -> Run, body: impl ToString) -> Record {
    let body = body.to_string();
    let record = head().bytes(9, &body).end();
    assert_eq!(head().bytes(9, &body[..1]).bytes(9, &body[1..]).end(), record);
    record
}

fn broken_notes(record: &Record) -> Vec<&'static str> {
    record.notes.iter().filter(|note| Note::BROKEN.contains(note)).map(Note::name).collect()
}

fn header_map(headers: &[(&str, &str)]) -> HeaderMap {
    headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn chunk(delta: Value) -> Value {
    json!({"id": "c1", "model": "m", "choices": [{"index": 0, "delta": delta}]})
}

fn sse(data: &Value) -> String {
    format!("data: {data}\n\n")
}

/// Compresses `parts` as one body, flushed after each, and returns what each flush gave.
fn compress(encoding: &str, parts: &[&[u8]]) -> Vec<Vec<u8>> {
    use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
    struct Pipe(std::sync::mpsc::SyncSender<Vec<u8>>);
    impl Write for Pipe {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.try_send(bytes.to_vec()).expect("room in the pipe");
            Ok(bytes.len())
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let (sender, written) = std::sync::mpsc::sync_channel(4096);
    let (pipe, level) = (Pipe(sender), flate2::Compression::default());
    let mut encoder: Box<dyn Write> = match encoding {
        "gzip" => Box::new(GzEncoder::new(pipe, level)),
        "deflate" => Box::new(ZlibEncoder::new(pipe, level)),
        "raw deflate" => Box::new(DeflateEncoder::new(pipe, level)),
        "br" => Box::new(brotli::CompressorWriter::new(pipe, 4096, 1, 22)),
        _ => Box::new(zstd::Encoder::new(pipe, 1).unwrap().auto_finish()),
    };
    let mut flushed = Vec::new();
    for part in parts {
        encoder.write_all(part).and_then(|()| encoder.flush()).unwrap();
        flushed.push(written.try_iter().flatten().collect());
    }
    drop(encoder);
    flushed.push(written.try_iter().flatten().collect());
    flushed
}

/// Checks the named keys of the record as it is stored. `a/b` names a nested key.
#[track_caller]
fn check(record: &Record, expected: Value) {
    let stored = serde_json::to_value(record).unwrap();
    for (key, want) in expected.as_object().unwrap() {
        let got =
            stored.pointer(&format!("/{key}")).unwrap_or_else(|| panic!("no {key}: {stored}"));
        let same = got == want || (got.is_number() && got.as_f64() == want.as_f64());
        assert!(same, "{key} is {got}, not {want}, in {stored}");
    }
}
