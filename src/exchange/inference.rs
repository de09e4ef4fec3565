//! Follows one inference request, and yields its record however it ends.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{request, response};

use super::offload::Offloadable;
use super::{EndReason, FinishOutput, MeasureContext, Meter, ObserverFactory};
use crate::analysis::TrackedRequest;
use crate::live::LiveHandle;
use crate::measure::{Progress, StreamSignal};
use crate::proxy::{ExchangeEnd, Failure, FailureKind, Observer};
use crate::record::{ErrorInfo, Micros, Note, Record, Transport};
use crate::telemetry::GapBatch;

pub struct InferenceObserver {
    /// Gone after a panic, or after giving up. The bytes go on without it.
    meter: Option<Meter>,
    start: Instant,
    live: LiveHandle,
    offered_to_analysis: bool,
    has_output: bool,
    factory: Arc<ObserverFactory>,
    /// Boxed, since no event touches it.
    record: Box<Record>,
}

impl InferenceObserver {
    pub fn new(
        factory: Arc<ObserverFactory>,
        mut record: Record,
        head: &request::Parts,
        start: Instant,
    ) -> Self {
        let shared = &factory.shared;
        let live = shared.live.open(
            factory.proxy_index,
            record.api,
            record.trace_id,
            record.span_id,
            start,
        );
        record.in_flight = live.in_flight;
        let meter = contain(|| {
            Meter::new(shared.config.clone(), record.api, head.uri.path(), &head.headers)
        });
        Self {
            meter,
            start,
            live,
            offered_to_analysis: false,
            has_output: false,
            factory,
            record: Box::new(record),
        }
    }

    /// Makes this one response on a WebSocket, which is given its events one by one.
    pub fn use_websocket(&mut self) {
        self.record.transport = Some(Transport::WebSocket);
        self.measure(Meter::use_messages);
    }

    /// The record will have no figures but its duration, for the reason that `note` gives.
    pub fn stop_measuring(&mut self, note: Note) {
        if let Some(meter) = self.meter.take() {
            self.record.request_model = meter.request_model().map(Into::into);
            self.record.notes.insert(note);
            self.live.update(&Progress::UNKNOWN);
        }
    }

    /// Returns how the request is to be concluded.
    pub fn note_failure(&mut self, failure: &Failure) -> EndReason {
        let kind = Some(failure.kind.error_type().to_owned());
        self.record.error = Some(ErrorInfo { kind, code: Some(failure.code.to_owned()) });
        ending_of(failure.kind)
    }

    pub fn conclude(mut self: Box<Self>, at: Instant, ending: EndReason) {
        self.start_analysis();
        self.live.close();
        let factory = self.factory.clone();
        let (record, output) = self.finish(at, ending);
        factory.deliver(record, output);
    }

    fn finish(
        self: Box<Self>,
        at: Instant,
        ending: EndReason,
    ) -> (Box<Record>, Option<FinishOutput>) {
        let at = self.since_start(at);
        let Self { meter, mut record, .. } = *self;
        if ending == EndReason::UpstreamBroke && record.error.is_none() {
            let kind = Some(FailureKind::Truncated.error_type().to_owned());
            record.error = Some(ErrorInfo { kind, code: Some("websocket_closed".into()) });
        }
        let output = meter.and_then(|meter| contain(|| meter.finish(at, ending, &mut record)));
        if output.is_none() {
            finish_unmeasured(&mut record, at, ending);
        }
        (record, output)
    }

    #[inline]
    fn after_response_data(&mut self) {
        if !self.has_output {
            self.report_first_output();
        }
        while let Some(signal) =
            self.meter.as_mut().and_then(|it| it.pause_detector().take_signal())
        {
            self.report(signal);
        }
    }

    fn since_start(&self, at: Instant) -> Micros {
        at.saturating_duration_since(self.start).into()
    }

    /// Runs when the upload ends, or at the first output or the end if one of those comes first.
    fn start_analysis(&mut self) {
        if std::mem::replace(&mut self.offered_to_analysis, true) {
            return;
        }
        let mut request = Box::new(TrackedRequest::new(&self.record, self.start));
        request.engine.upstream = self.factory.upstream_index;
        request.progress = self.live.reader();
        // This reads what is left of the request's body.
        self.measure(|meter| request.conversation = meter.take_conversation());
        if let Some(meter) = &self.meter {
            request.api = meter.api();
            request.model = meter.request_model().map(Into::into);
            request.streaming = meter.progress().streaming;
        }
        self.record.context.tracked = self.factory.shared.analysis.started(request);
    }

    fn report_replica(&mut self) {
        let Some(replica) = self.record.replica.clone() else { return };
        self.start_analysis();
        if self.record.context.tracked {
            self.factory.shared.analysis.routed(self.record.span_id, &replica);
        }
    }

    #[inline(never)]
    fn report_first_output(&mut self) {
        let Some(meter) = &self.meter else { return };
        let Some(at) = meter.progress().first_output else {
            return self.live.set_last_preparation(meter.last_preparation());
        };
        if let Some(provider) = meter.provider().filter(|_| self.record.replica.is_none()) {
            self.record.replica = Some(provider.clone());
            self.report_replica();
        }
        self.has_output = true;
        self.start_analysis();
        if let Some(meter) = &mut self.meter
            && let Some(gap) = self
                .factory
                .shared
                .analysis
                .usual_gaps()
                .get(self.factory.pace_key(&self.record, meter.request_model()))
        {
            meter.pause_detector().set_engine_gap(gap);
        }
        if self.record.context.tracked {
            self.factory.shared.analysis.first_output(self.record.span_id, self.start + at);
        }
    }

    #[inline(never)]
    fn report(&self, signal: StreamSignal) {
        let analysis = &self.factory.shared.analysis;
        match signal {
            StreamSignal::LongGap(gap) if self.record.context.tracked => {
                analysis.long_gap(self.record.span_id, gap)
            }
            StreamSignal::LongGap(_) => {}
            StreamSignal::UsualGap(gap) => {
                let model = self.meter.as_ref().and_then(Meter::request_model);
                analysis.usual_gaps().update(self.factory.pace_key(&self.record, model), gap);
            }
        }
    }

    /// Runs one step of the meter, and shows its progress in the live list.
    pub(super) fn measure(&mut self, step: impl FnOnce(&mut Meter)) {
        let Some(meter) = &mut self.meter else { return };
        let stepped = contain(|| {
            step(meter);
            self.live.update(&meter.progress());
            while let Some(micros) = meter.take_full_gap_batch() {
                self.factory.shared.exporter.gaps(GapBatch {
                    proxy_index: self.factory.proxy_index,
                    api: meter.api(),
                    request_model: meter.request_model().map(Into::into),
                    response_model: meter.response_model().map(Into::into),
                    micros,
                });
            }
        });
        if stepped.is_none() {
            self.meter = None;
            self.live.update(&Progress::UNKNOWN);
        }
    }
}

impl Offloadable for InferenceObserver {
    fn context(&self) -> &Arc<MeasureContext> {
        &self.factory.shared
    }

    #[inline]
    fn has_expensive_work(&self) -> bool {
        self.meter.as_ref().is_some_and(Meter::has_expensive_work)
    }

    fn is_paused(&self) -> bool {
        self.meter.as_ref().is_some_and(Meter::is_paused)
    }

    fn resume(&mut self) {
        if self.is_paused() {
            self.measure(Meter::resume);
            self.after_response_data();
        }
    }

    fn give_up(&mut self, skipped_request_bytes: u64) {
        self.record.request_bytes += skipped_request_bytes;
        self.stop_measuring(Note::OversizedEvent);
    }
}

impl Observer for InferenceObserver {
    fn admitted(&mut self, at: Instant) {
        self.record.context.held = Some(self.since_start(at));
    }

    fn upstream_connected(&mut self, duration: Duration) {
        // A request that is sent again can open a second connection.
        let earlier = self.record.connect_ms.unwrap_or_default();
        self.record.connect_ms = Some(earlier + duration.into());
    }

    fn request_data(&mut self, bytes: &[u8]) {
        self.record.request_bytes += bytes.len() as u64;
        self.measure(|meter| meter.request_data(bytes));
    }

    fn request_end(&mut self, sent: Option<Instant>) {
        self.record.upload_ms = sent.map(|at| self.since_start(at));
        self.measure(Meter::request_end);
        if let Some(model) = self.meter.as_ref().and_then(Meter::request_model) {
            self.live.set_model(model);
        }
        self.start_analysis();
    }

    fn response_head(&mut self, at: Instant, head: &response::Parts) {
        let (at, status) = (self.since_start(at), head.status.as_u16());
        self.record.status = Some(status);
        self.record.headers_ms = Some(at);
        self.factory.read_response_headers(&mut self.record, &head.headers);
        self.report_replica();
        // On a WebSocket, the handshake's 101 is the status of every response.
        let status = if self.record.transport == Some(Transport::WebSocket) { 200 } else { status };
        self.measure(|meter| meter.response_head(at, status, &head.headers));
    }

    fn response_data(&mut self, at: Instant, bytes: &[u8]) {
        let at = self.since_start(at);
        self.measure(|meter| meter.response_data(at, bytes));
        self.after_response_data();
    }

    fn read_paused(&mut self) {
        self.live.set_reading(false);
    }

    fn read_resumed(&mut self, blocked: Option<Range<Instant>>) {
        if let Some(blocked) = blocked {
            let (from, to) = (self.since_start(blocked.start), self.since_start(blocked.end));
            self.measure(|meter| meter.client_blocked(from, to));
        }
        self.live.set_reading(true);
    }

    fn end(mut self: Box<Self>, at: Instant, end: ExchangeEnd) {
        self.factory.warn_of(end);
        self.record.status = self.record.status.or(end.own_status());
        let ending = match end {
            ExchangeEnd::Clean => EndReason::Clean,
            ExchangeEnd::Dropped { by_proxy: false } => EndReason::ClientLeft,
            ExchangeEnd::Dropped { by_proxy: true } => EndReason::Aborted,
            ExchangeEnd::Failed(failure) => self.note_failure(failure),
        };
        self.conclude(at, ending);
    }
}

pub fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    // What panicked is dropped and never used again, so no broken state is seen.
    catch_unwind(AssertUnwindSafe(work)).ok()
}

fn ending_of(failure: FailureKind) -> EndReason {
    match failure {
        FailureKind::Unreachable => EndReason::Unreachable,
        FailureKind::Truncated => EndReason::UpstreamBroke,
        FailureKind::Timeout => EndReason::Timeout,
        FailureKind::Rejected => EndReason::Rejected,
        FailureKind::ClientTimeout => EndReason::ClientLeft,
    }
}

/// What can be said of a request without its meter.
fn finish_unmeasured(record: &mut Record, at: Micros, ending: EndReason) {
    // A meter that was given up has left its own note.
    if ![Note::OversizedEvent, Note::UnknownEncoding].iter().any(|&it| record.notes.contains(it)) {
        record.notes.insert(Note::TapFailed);
    }
    record.duration_ms = at;
    // Without headers from the upstream, the status is the proxy's own.
    record.outcome = ending.outcome(record.status.filter(|_| record.headers_ms.is_some()));
}
