//! Plays requests through the pause detector and the pipeline, on a clock that the test moves.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{
    AnalysisPipeline, FinishedRequest, RequestEvent, SilenceTracker, TrackedRequest, UsualGaps,
};
use crate::config::{Proxy, Settings};
use crate::live::{LiveHandle, LiveRequests};
use crate::measure::{PauseDetector, Progress, StreamSignal};
use crate::record::{Api, Micros, Outcome, Record, SpanId};

const BATCH_INTERVAL: Duration = Duration::from_millis(50);
pub const HUNG_AFTER: Duration = Duration::from_secs(120);

pub struct Harness {
    pub pipeline: AnalysisPipeline,
    pub live: Arc<LiveRequests>,
    /// By request, with how long each record was held.
    pub records: HashMap<u64, (Record, Duration)>,
    /// That of the requests to come.
    pub api: Api,
    pub origin: Instant,
    pub now: Duration,
    next_batch: Duration,
    usual_gaps: UsualGaps,
    open: HashMap<u64, PlayedRequest>,
    ends: HashMap<u64, Duration>,
}

struct PlayedRequest {
    start: Duration,
    record: Record,
    live: LiveHandle,
    progress: Progress,
    detector: PauseDetector,
}

impl Harness {
    pub fn new() -> Self {
        let proxies = vec![Proxy::new("localhost:1".parse().unwrap())];
        let live = Arc::new(LiveRequests::new(&Settings { proxies, ..Settings::default() }));
        Self {
            pipeline: AnalysisPipeline::new(
                Vec::new(),
                SilenceTracker::new(HUNG_AFTER, live.health()),
            ),
            live,
            records: HashMap::new(),
            api: Api::OpenAiChat,
            origin: Instant::now(),
            now: Duration::ZERO,
            next_batch: Duration::ZERO,
            usual_gaps: UsualGaps::default(),
            open: HashMap::new(),
            ends: HashMap::new(),
        }
    }

    pub fn wait_until(&mut self, time: Duration) {
        while self.next_batch <= time {
            let now = self.next_batch;
            self.pipeline.advance(self.origin + now, |FinishedRequest { record, .. }| {
                let id = record.span_id.0;
                assert!(self.records.insert(id, (*record, now - self.ends[&id])).is_none());
            });
            self.next_batch += BATCH_INTERVAL;
        }
        self.now = self.now.max(time);
        assert_eq!(self.pipeline.take_panics(), 0);
    }

    pub fn wait(&mut self, millis: u64) {
        self.wait_until(self.now + Duration::from_millis(millis));
    }

    pub fn start(&mut self, id: u64, request_bytes: u64) {
        self.send(id, request_bytes, true);
    }

    /// The server reports that it is loading the model or processing the prompt.
    pub fn prepare(&mut self, id: u64) {
        let request = &self.open[&id];
        request.live.set_last_preparation(Some((self.now - request.start).into()));
    }

    pub fn send(&mut self, id: u64, request_bytes: u64, streaming: bool) {
        let mut record = Record::new(self.api, jiff::Timestamp::UNIX_EPOCH, "".into(), "".into());
        (record.span_id, record.request_bytes) = (SpanId(id), request_bytes);
        (record.request_stream, record.upload_ms) = (Some(streaming), Some(Micros::ZERO));
        let start = self.origin + self.now;
        let live = self.live.open(0, record.api, record.trace_id, record.span_id, start);
        let request =
            TrackedRequest { progress: live.reader(), ..TrackedRequest::new(&record, start) };
        self.pipeline.handle(RequestEvent::Started(Box::new(request)));
        let (progress, detector) = (Progress::UNKNOWN, PauseDetector::default());
        self.open.insert(id, PlayedRequest { start: self.now, record, live, progress, detector });
    }

    pub fn route(&mut self, id: u64, replica: &str) {
        self.pipeline.handle(RequestEvent::Routed(SpanId(id), replica.into()));
    }

    pub fn set_reading(&mut self, id: u64, reading: bool) {
        self.open[&id].live.set_reading(reading);
    }

    /// Returns the time that the stream lost in the gap before this output.
    pub fn output(&mut self, id: u64) -> Micros {
        let request = self.open.get_mut(&id).unwrap();
        let at = Micros::from(self.now - request.start);
        request.detector.output(at, false);
        request.progress.output_events += 1;
        if request.progress.last_output.replace(at).is_none() {
            self.pipeline.handle(RequestEvent::FirstOutput(SpanId(id), self.origin + self.now));
            self.usual_gaps
                .get(())
                .into_iter()
                .for_each(|gap| request.detector.set_engine_gap(gap));
        }
        request.live.update(&request.progress);
        let mut lost = Micros::ZERO;
        while let Some(signal) = request.detector.take_signal() {
            match signal {
                StreamSignal::LongGap(gap) => {
                    lost = gap.lost;
                    self.pipeline.handle(RequestEvent::LongGap(SpanId(id), gap));
                }
                StreamSignal::UsualGap(gap) => self.usual_gaps.update((), gap),
            }
        }
        lost
    }

    /// Plays `count` steps of this length, at the end of which each of `ids` has an output.
    pub fn steps(&mut self, count: usize, millis: u64, ids: &[u64]) {
        for _ in 0..count {
            self.wait(millis);
            for &id in ids {
                self.output(id);
            }
        }
    }

    pub fn finish(&mut self, id: u64, outcome: Outcome) {
        let PlayedRequest { start, mut record, progress, detector, .. } =
            self.open.remove(&id).unwrap();
        let (pauses, usual_gap) = detector.finish(progress.output_events);
        usual_gap.into_iter().for_each(|gap| self.usual_gaps.update((), gap));
        record.pauses = (progress.output_events > 1).then_some(pauses);
        (record.outcome, record.duration_ms) = (outcome, (self.now - start).into());
        self.ends.insert(id, self.now);
        self.pipeline.handle(RequestEvent::Finished(FinishedRequest {
            record: record.into(),
            gaps: Vec::new(),
        }));
    }

    /// Completes every open request, and waits for the records.
    pub fn finish_all(&mut self) {
        let mut ids: Vec<u64> = self.open.keys().copied().collect();
        ids.sort_unstable();
        ids.into_iter().for_each(|id| self.finish(id, Outcome::Completed));
        self.wait(500);
        assert_eq!(self.records.len(), self.ends.len());
    }
}
