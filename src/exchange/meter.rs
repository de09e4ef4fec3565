//! Measures one exchange from its bytes and their arrival times.

mod body;
mod config;
mod conversation;
mod credential;
mod first_value;
mod reader;
mod request;
mod session;

use std::sync::Arc;

use http::HeaderMap;
use smol_str::SmolStr;

use self::body::Body;
pub(super) use self::body::{MAX_INFLATED_PER_READ, note_for};
pub use self::config::MeterConfig;
pub(super) use self::config::bare;
use self::conversation::ConversationScan;
use self::reader::Reader;
use self::request::RequestScan;
use crate::dialect::{Dialect, Request};
use crate::digest::ConversationFacts;
pub use crate::measure::EndReason;
use crate::measure::{PauseDetector, Progress};
use crate::record::{Api, Micros, Note, Notes, Record};
use crate::tap::MemoryReservation;
use crate::tokenizer::TokenizerJob;

/// Parsing an event of this size takes under a millisecond, even if it is all numbers.
pub(super) const MAX_CHEAP_EVENT_BYTES: usize = 256 << 10;

/// Joins tap, dialect and measure for one request. It takes its times from the caller, counted
/// from the request's start, and does no I/O.
#[repr(C)] // What every event touches comes first and together: with many streams, caches are cold.
pub struct Meter {
    config: Arc<MeterConfig>,
    memory: MemoryReservation,
    last_data: Option<Micros>,
    decompresses_request: bool,
    body: Body,
    reader: Reader,

    first_data: Option<Micros>,
    /// When the response's head arrived, and its status.
    head: Option<(Micros, u16)>,
    request: Box<Request>,
    request_scan: Option<Box<RequestScan>>,
    conversation: Box<ConversationScan>,
    request_notes: Notes,
}

/// What a finished request still has to hand on.
pub struct FinishOutput {
    /// In microseconds: those that [`Meter::take_full_gap_batch`] has not returned.
    pub gaps: Vec<u32>,
    /// Text for the tokenizer, when its count would improve the record.
    pub job: Option<TokenizerJob>,
}

impl Meter {
    pub fn new(
        config: Arc<MeterConfig>,
        api: Api,
        path: &str,
        request_headers: &HeaderMap,
    ) -> Self {
        let request = Box::new(Request::new(api, config::bare(path), config.label_length));
        let scan = RequestScan::new(&request, request_headers, &config);
        Self {
            memory: config.reserve_memory(),
            last_data: None,
            decompresses_request: scan.as_ref().is_ok_and(|scan| scan.is_compressed()),
            body: Body::default(),
            reader: Reader::new(Dialect::of(api)),
            first_data: None,
            head: None,
            request,
            request_notes: scan.as_ref().err().copied().into_iter().collect(),
            request_scan: scan.ok(),
            conversation: Box::new(ConversationScan::new(api, request_headers, &config)),
            config,
        }
    }

    /// The exchange is one response on a WebSocket. Each `response_data` is then one whole event.
    pub fn use_messages(&mut self) {
        self.request.use_messages();
    }

    /// The transport could not read a part of the request, for the reason that `note` gives.
    pub fn miss_request_data(&mut self, note: Note) {
        self.request_notes.insert(note);
        self.close_request(false);
    }

    /// The transport dropped an event that was too large to hold.
    pub fn miss_event(&mut self) {
        self.reader.stream.miss(Note::OversizedEvent);
    }

    /// This may still come after the response's head.
    pub fn request_data(&mut self, bytes: &[u8]) {
        let Some(scan) = &mut self.request_scan else { return };
        if let Err(note) = scan.feed(bytes, &mut self.conversation, &mut self.memory) {
            self.miss_request_data(note);
        }
    }

    pub fn request_end(&mut self) {
        self.close_request(true);
    }

    /// Only the first call has anything to return.
    pub fn take_conversation(&mut self) -> ConversationFacts {
        self.conversation.take()
    }

    fn close_request(&mut self, complete: bool) {
        let Some(scan) = self.request_scan.take() else { return };
        self.decompresses_request = false;
        let note = scan.finish(complete, &mut self.request, &self.config, &mut self.memory);
        self.request_notes.extend(note);
        self.reader.expect(&self.request, &self.config);
    }

    pub fn response_head(&mut self, at: Micros, status: u16, headers: &HeaderMap) {
        self.head = Some((at, status));
        self.reader.expect(&self.request, &self.config);
        self.reader.head(at, status, headers, &self.config, &mut self.memory);
        self.body = Body::new(headers, &self.request, &self.config, &mut self.reader);
    }

    /// Frames of one read come with the same `at`, which never falls.
    #[inline]
    pub fn response_data(&mut self, at: Micros, bytes: &[u8]) {
        if bytes.is_empty() {
            return;
        }
        self.resume();
        match self.last_data.replace(at) {
            None => self.first_data = Some(at),
            Some(last) if self.body.is_within_line() => {
                self.reader.stream.bursts.resumed_event(at.since(last));
            }
            Some(_) => {}
        }
        self.body.feed(at, bytes, &mut self.reader, &self.config, &mut self.memory);
    }

    /// Whether the next call may cost far more than the number of its bytes suggests.
    #[inline]
    pub fn has_expensive_work(&self) -> bool {
        let buffered = self.memory.held().saturating_sub(self.body.decoder_memory());
        self.decompresses_request || self.is_paused() || buffered > MAX_CHEAP_EVENT_BYTES
    }

    /// Whether `response_data` left part of its work undone, because a read inflated to too much.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.body.is_paused()
    }

    /// Does that work, however long it takes. Any later call about the response does it too.
    #[inline]
    pub fn resume(&mut self) {
        if self.is_paused() {
            let at = self.last_data.unwrap_or_default();
            self.body.resume(at, &mut self.reader, &self.config, &mut self.memory);
        }
    }

    /// The proxy did not read the upstream between these times, because the client did not read.
    pub fn client_blocked(&mut self, from: Micros, to: Micros) {
        self.resume();
        self.reader.stream.client_blocked(from, to);
    }

    #[inline]
    pub fn progress(&self) -> Progress {
        let progress = self.reader.stream.progress();
        let streaming = self.body.streamed().unwrap_or(self.request.stream);
        // A stream that is over with no output, or cannot be read, is not waiting for a token.
        let given_up = progress.finished && progress.first_output.is_none();
        Progress { streaming: streaming && !given_up, ..progress }
    }

    /// Two APIs can share a path, so this may change once a body is seen.
    pub fn api(&self) -> Api {
        self.reader.api()
    }

    pub fn request_model(&self) -> Option<&str> {
        self.request.model.as_deref()
    }

    pub fn response_model(&self) -> Option<&str> {
        self.reader.model.as_deref()
    }

    /// The provider to which a router such as OpenRouter sent the request.
    pub fn provider(&self) -> Option<&SmolStr> {
        self.reader.provider.as_ref()
    }

    /// When the server last showed that it is loading the model or processing the prompt.
    pub fn last_preparation(&self) -> Option<Micros> {
        self.reader.stream.last_preparation()
    }

    /// Gaps for the histograms, in microseconds, once there is a batch of them.
    #[inline]
    pub fn take_full_gap_batch(&mut self) -> Option<Vec<u32>> {
        self.reader.stream.take_full_gap_batch()
    }

    #[inline]
    pub fn pause_detector(&mut self) -> &mut PauseDetector {
        &mut self.reader.stream.pauses
    }

    /// Fills in all of `record` but its identity. An `error` that is already there, the proxy's
    /// own, stays unless the upstream gave one.
    pub fn finish(mut self, at: Micros, ending: EndReason, record: &mut Record) -> FinishOutput {
        self.resume();
        self.close_request(false);
        let Self { config, mut memory, mut reader, mut body, request, .. } = self;
        let last_data = self.last_data.unwrap_or(at);
        body.close(last_data, ending == EndReason::Clean, &mut reader, &config, &mut memory);

        record.streamed = body.streamed().unwrap_or(false);
        record.api = reader.api();
        record.request_stream = Some(request.stream);
        let is_read = self.request_notes.iter().next().is_none();
        let media = self.conversation.media();
        record.features = is_read.then(|| request.features().iter().chain(media.iter()).collect());
        record.request_model = request.model;
        record.context.parameters = request.parameters;
        record.replica = record.replica.take().or(reader.provider);
        record.response_id = reader.id;
        record.response_model = reader.model;
        record.headers_ms = self.head.map(|(at, _)| at);
        record.first_chunk_ms = self.first_data;
        record.duration_ms = at;
        record.notes.extend(self.request_notes.iter());

        let transcript = reader.stream.transcript.take();
        let status = self.head.map(|(_, status)| status);
        let (window, gaps) = reader.stream.conclude(ending, status, &config.measure, record);
        let job = transcript.and_then(|text| TokenizerJob::of(record, *text, window, memory));
        FinishOutput { gaps, job }
    }
}
