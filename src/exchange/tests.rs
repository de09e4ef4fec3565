//! The observer as the proxy calls it, with a worker that the test can hold up.

use std::io::Write;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use flate2::write::GzEncoder;

use super::inference::InferenceObserver;
use super::worker::MAX_QUEUED_JOBS;
use super::{MeasureContext, MeterConfig, MeterWorker, ObserverFactory};
use crate::analysis::AnalysisHandle;
use crate::config::{Proxy, Settings};
use crate::live::LiveRequests;
use crate::proxy::{ExchangeEnd, MakeObserver, Observer};
use crate::record::{Api, Micros, Note, Outcome, Record};
use crate::simulate::Chat;
use crate::telemetry::{Export, Sink};

const TIMEOUT: Duration = Duration::from_secs(60);
const GZIP: &[(&str, &str)] = &[("content-encoding", "gzip")];

struct ChannelSink(SyncSender<Record>);

impl Sink for ChannelSink {
    fn name(&self) -> &'static str {
        "test"
    }

    fn record(&mut self, record: &Arc<Record>, _gaps: &[u32]) {
        self.0.send(Record::clone(record)).unwrap();
    }
}

struct ObserverFixture {
    context: Arc<MeasureContext>,
    export: Export,
    records: Receiver<Record>,
    start: Instant,
}

impl ObserverFixture {
    fn new(mut settings: Settings) -> Self {
        settings.proxies = vec![Proxy::new("localhost:1".parse().unwrap())];
        settings.telemetry.console.quiet = true;
        let (live, (sender, records)) = (Arc::new(LiveRequests::new(&settings)), sync_channel(2));
        let export =
            Export::start(&settings, live.clone(), vec![Box::new(ChannelSink(sender))]).unwrap();
        let context = MeasureContext {
            config: Arc::new(MeterConfig::new(&settings)),
            live: live.clone(),
            exporter: export.exporter(),
            analysis: AnalysisHandle::spawn(&settings, &live, export.exporter()).unwrap(),
            tokenizer: None,
            meter_worker: MeterWorker::start().unwrap(),
            settings,
        };
        Self { context: Arc::new(context), export, records, start: Instant::now() }
    }

    fn at(&self, millis: u64) -> Instant {
        self.start + Duration::from_millis(millis)
    }

    /// Keeps the worker busy until the result is dropped.
    fn hold_worker(&self) -> SyncSender<()> {
        let (hold, held) = sync_channel(0);
        self.context.meter_worker.submit(Box::new(move |_| held.iter().for_each(drop)));
        hold.send(()).unwrap();
        hold
    }

    fn request(&self, headers: &[(&str, &str)], body: &[u8]) -> Box<dyn Observer> {
        let request = http::Request::post("/v1/chat/completions");
        let request = headers.iter().fold(request, |it, (name, value)| it.header(*name, *value));
        let mut head = request.body(()).unwrap().into_parts().0;
        let mut observer =
            ObserverFactory::new(self.context.clone(), 0).begin(&mut head, self.start);
        observer.request_data(body);
        observer.request_end(Some(self.start));
        observer
    }

    /// Sends each read 10 ms after the last.
    fn respond(&self, observer: &mut dyn Observer, headers: &[(&str, &str)], reads: &[&[u8]]) {
        let response = http::Response::builder().header("content-type", "text/event-stream");
        let response = headers.iter().fold(response, |it, (name, value)| it.header(*name, *value));
        observer.response_head(self.start, &response.body(()).unwrap().into_parts().0);
        for (index, read) in (1..).zip(reads) {
            observer.response_data(self.at(index * 10), read);
        }
    }

    /// How many output events the meter has parsed so far.
    fn parsed_events(&self) -> u64 {
        self.context.live.snapshot(self.start)[0].progress.output_events
    }

    fn record(self) -> Record {
        self.context.meter_worker.drain(TIMEOUT * 2);
        self.context.analysis.flush(TIMEOUT);
        self.export.shutdown(TIMEOUT);
        assert_eq!(self.context.live.snapshot(self.start), []);
        assert_eq!(self.context.config.memory_in_use(), 0);
        let [record] = self.records.try_iter().collect::<Vec<_>>().try_into().unwrap();
        record
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn gzip_request(prompt_bytes: usize) -> Vec<u8> {
    let prompt = "a".repeat(prompt_bytes);
    gzip(format!(r#"{{"messages":[{{"content":"{prompt}"}}],"model":"m"}}"#).as_bytes())
}

fn reply() -> [bytes::Bytes; 3] {
    let chat = Chat::new("m");
    [chat.content("a"), chat.content("b"), chat.finish("stop")]
}

fn notes(record: &Record) -> Vec<Note> {
    record.notes.iter().collect()
}

#[test]
fn after_a_panic_in_the_probe_an_unmeasured_request_goes_on() {
    let fixture = ObserverFixture::new(Settings::default());
    let head = http::Request::post("/ask").body(()).unwrap().into_parts().0;
    let factory = ObserverFactory::new(fixture.context.clone(), 0);
    let mut observer = super::passthrough::PassthroughObserver::new(factory, &head);

    assert_eq!(observer.probe(|_, _| 1), Some(1));
    assert_eq!(observer.probe::<()>(|_, _| panic!("a bug in the probe")), None);
    assert_eq!(observer.probe(|_, _| 1), None, "what panicked is not used again");
    observer.request_data(br#"{"model": "m"}"#);
    observer.response_head(fixture.start, &http::Response::new(()).into_parts().0);
    Box::new(observer).end(fixture.at(7), ExchangeEnd::Clean);
    assert!(fixture.context.live.unmeasured.snapshot().is_empty());
}

#[test]
fn after_a_panic_in_the_meter_the_exchange_goes_on_and_its_record_says_so() {
    let fixture = ObserverFixture::new(Settings::default());
    let record = Record::new(Api::OpenAiChat, jiff::Timestamp::now(), "i".into(), "p".into());
    let head = http::Request::new(()).into_parts().0;
    let factory = ObserverFactory::new(fixture.context.clone(), 0);
    let mut observer = InferenceObserver::new(factory, record, &head, fixture.start);

    fixture.respond(&mut observer, &[], &[]);
    observer.measure(|_| panic!("a bug in the tap"));
    observer.response_data(fixture.start, b"data: {}\n\n");
    Box::new(observer).end(fixture.at(7), ExchangeEnd::Clean);

    let record = fixture.record();
    assert_eq!((record.outcome, record.status), (Outcome::Completed, Some(200)));
    assert_eq!((record.duration_ms, record.ttft_ms), (Micros::from_millis(7), None));
    assert_eq!(notes(&record), [Note::TapFailed]);
}

#[test]
fn a_short_reply_closes_its_request_at_once_and_is_recorded_in_full() {
    let fixture = ObserverFixture::new(Settings::default());
    let mut observer = fixture.request(&[], br#"{"model":"m"}"#);
    let reply = br#"{"choices":[{"message":{"content":"a"}}],"usage":{"completion_tokens":3}}"#;
    observer.response_head(fixture.start, &http::Response::new(()).into_parts().0);
    observer.response_data(fixture.at(5), reply);
    observer.end(fixture.at(7), ExchangeEnd::Clean);
    assert_eq!(fixture.context.live.snapshot(fixture.start), []);

    let record = fixture.record();
    assert_eq!((record.outcome, record.output_tokens), (Outcome::Completed, Some(3)));
    assert_eq!((record.duration_ms, record.model()), (Micros::from_millis(7), Some("m")));
}

#[test]
fn only_the_worker_decompresses_a_request_and_it_stops_at_a_budget() {
    for (prompt_bytes, model, expected_notes) in
        [(1 << 20, Some("m"), &[][..]), (16 << 20, None, &[Note::OversizedEvent])]
    {
        let (fixture, body) =
            (ObserverFixture::new(Settings::default()), gzip_request(prompt_bytes));
        let hold = fixture.hold_worker();
        let mut observer = fixture.request(GZIP, &body);
        fixture.respond(&mut *observer, &[], &reply().each_ref().map(|event| &event[..]));
        // A decompressor that has run holds more than this.
        assert!(fixture.context.config.memory_in_use() <= body.len());
        observer.end(fixture.at(50), ExchangeEnd::Clean);
        assert_eq!(fixture.parsed_events(), 0);
        drop(hold);

        let record = fixture.record();
        assert_eq!((record.request_model.as_deref(), &notes(&record)[..]), (model, expected_notes));
        assert_eq!((record.outcome, record.request_bytes), (Outcome::Completed, body.len() as u64));
        let times = [record.ttft_ms, record.last_output_ms, Some(record.duration_ms)];
        assert_eq!(times, [10, 20, 50].map(|millis| Some(Micros::from_millis(millis))));
    }
}

#[test]
fn a_compressed_response_is_inflated_in_place_only_up_to_a_budget() {
    const EVENTS: usize = 10_000;
    let fixture = ObserverFixture::new(Settings::default());
    let [token, _, finish] = reply();
    let hold = fixture.hold_worker();
    let mut observer = fixture.request(&[], b"{}");
    fixture.respond(&mut *observer, GZIP, &[&gzip(&token.repeat(EVENTS)), &gzip(&finish)]);
    let parsed_bytes = fixture.parsed_events() as usize * token.len();
    assert!((1..256 << 10).contains(&parsed_bytes), "{parsed_bytes}");
    observer.end(fixture.at(50), ExchangeEnd::Clean);
    drop(hold);

    let record = fixture.record();
    assert_eq!((record.outcome, record.output_events), (Outcome::Completed, Some(EVENTS as u64)));
    assert_eq!(record.last_output_ms, Some(Micros::from_millis(10)));
}

#[test]
fn the_worker_parses_a_large_event_and_then_hands_the_request_back() {
    let fixture = ObserverFixture::new(Settings::default());
    let [token, _, finish] = reply();
    let large = Chat::new("m").content(&"ab".repeat(512 << 10));
    let hold = fixture.hold_worker();
    let mut observer = fixture.request(&[], b"{}");
    fixture.respond(&mut *observer, &[], &large.chunks(64 << 10).collect::<Vec<_>>());
    assert_eq!(fixture.parsed_events(), 0);
    drop(hold);

    let hold = fixture.hold_worker();
    assert_eq!(fixture.parsed_events(), 1);
    observer.response_data(fixture.at(500), &[token, finish].concat());
    assert_eq!(fixture.parsed_events(), 2);
    observer.end(fixture.at(500), ExchangeEnd::Clean);
    drop(hold);
    assert_eq!(fixture.record().output_events, Some(2));
}

#[test]
fn measuring_gives_up_with_a_note_when_the_worker_is_too_far_behind() {
    for (memory, other_jobs) in [(1000, 0), (1 << 20, MAX_QUEUED_JOBS)] {
        let mut settings = Settings::default();
        settings.limits.tap_memory_per_stream = memory;
        let (fixture, body) = (ObserverFixture::new(settings), gzip_request(1 << 20));
        let hold = fixture.hold_worker();
        (0..other_jobs).for_each(|_| fixture.context.meter_worker.submit(Box::new(|_| {})));
        let mut observer = fixture.request(GZIP, &body);
        fixture.respond(&mut *observer, &[], &[b"{}"]);
        observer.end(fixture.at(50), ExchangeEnd::Dropped { by_proxy: false });
        drop(hold);

        let record = fixture.record();
        assert_eq!((record.outcome, record.status), (Outcome::Cancelled, Some(200)));
        assert_eq!(notes(&record), [Note::OversizedEvent]);
        assert_eq!(record.request_bytes, body.len() as u64);
    }
}
