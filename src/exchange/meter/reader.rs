//! Reads a response's events with its dialect, and passes them on to be measured.

use http::{HeaderMap, StatusCode};
use smol_str::SmolStr;

use super::MeterConfig;
use crate::dialect::{
    CachedEvent, Caching, Dialect, ERROR_BODY, Event, EventFilter, OutputKind, OutputPart, Request,
    foreign_keys, identifier, model_name, read_error_body, read_error_headers,
};
use crate::measure::{StreamState, TextScans, Transcript};
use crate::record::{Api, ErrorInfo, Micros, Modality, Note};
use crate::secrets::mask;
use crate::tap::{Frame, Json, MemoryReservation, Reduced, Reducer, Template, Text};

#[repr(C)] // What every event touches comes first and together: with many streams, caches are cold.
pub struct Reader {
    /// The meaning of an event that fits the template.
    cached: CachedEvent,
    template: Template,
    pub stream: StreamState,
    pub dialect: &'static Dialect,
    state: ReaderState,
    /// The transport broke off, so the last event is bound to be unreadable.
    pub torn: bool,
    pub asked_for_stream: bool,
    /// The request named a model that has a tokenizer.
    tokenizer_asked: bool,
    /// The status says that the work is yet to be done.
    accepted: bool,
    filter: EventFilter,
    pub id: Option<SmolStr>,
    pub model: Option<SmolStr>,
    pub provider: Option<SmolStr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ReaderState {
    BeforeEvents,
    BeforeOutput,
    Output,
    /// The status is not a success, so the body can only tell why.
    ErrorResponse,
}

impl Reader {
    pub fn new(dialect: &'static Dialect) -> Self {
        Self {
            cached: CachedEvent::default(),
            template: Template::default(),
            stream: StreamState::default(),
            dialect,
            state: ReaderState::BeforeEvents,
            torn: false,
            asked_for_stream: false,
            tokenizer_asked: false,
            accepted: false,
            filter: EventFilter::default(),
            id: None,
            model: None,
            provider: None,
        }
    }

    pub fn api(&self) -> Api {
        self.dialect.api
    }

    pub fn is_error_response(&self) -> bool {
        self.state == ReaderState::ErrorResponse
    }

    /// Takes note of what is known of the request so far.
    pub fn expect(&mut self, request: &Request, config: &MeterConfig) {
        self.stream.prompts = request.prompts;
        self.stream.choices_per_prompt = request.choices_per_prompt();
        self.stream.offers_tools = request.offers_tools;
        self.stream.modality = request.api.modality();
        self.asked_for_stream = request.stream;
        self.tokenizer_asked = config.has_tokenizer(request.model.as_deref());
        if self.state == ReaderState::BeforeEvents {
            self.dialect = Dialect::of(request.api);
        }
    }

    pub fn head(
        &mut self,
        at: Micros,
        status: u16,
        headers: &HeaderMap,
        config: &MeterConfig,
        memory: &mut MemoryReservation,
    ) {
        if !(200..300).contains(&status) {
            self.state = ReaderState::ErrorResponse;
            if let Some(error) = read_error_headers(headers) {
                self.stream.error(at, error, &config.measure);
            }
            return;
        }
        self.accepted = status == StatusCode::ACCEPTED;
        let mut event = Event::new(&config.fields, true);
        (self.dialect.read_headers)(headers, &mut event);
        self.stream.event(at, &event, &config.measure, memory);
    }

    #[inline]
    pub fn frame(
        &mut self,
        at: Micros,
        frame: Frame<'_>,
        config: &MeterConfig,
        memory: &mut MemoryReservation,
    ) {
        if let Frame::Event(bytes) = frame
            && let Some(fit) = self.template.fit(bytes)
        {
            if let Some(event) = self.cached.counted_event(&fit, &config.fields) {
                return self.stream.event(at, &event, &config.measure, memory);
            }
            let part = OutputPart { kind: self.cached.kind, text: fit.text };
            return self.stream.part(at, self.cached.choice, part, &config.measure, memory);
        }
        self.parse(at, frame, config, memory);
    }

    /// The reducer for a reply that is not streamed.
    pub fn reducer(&self, config: &MeterConfig) -> Reducer {
        if self.is_error_response() {
            return Reducer::new(&ERROR_BODY, config.label_length, 0);
        }
        let wants_text = config.has_any_tokenizer() && self.api().modality() == Modality::Text;
        let prose_room = if wants_text { Transcript::MAX_BYTES } else { 0 };
        Reducer::new(self.dialect.reply, config.label_length, prose_room).sampling_other_keys()
    }

    /// Whether a JSON value is an event rather than a whole reply. In some APIs a whole reply
    /// looks like the last event, and counts as one only `among_lines`.
    pub fn is_event(&self, value: &[u8], among_lines: bool, config: &MeterConfig) -> bool {
        let (source, mut event) =
            (String::from_utf8_lossy(value), Event::new(&config.fields, false));
        source.starts_with('{')
            && self.dialect.refine(&source).read(&mut Json::new(&source), &mut event)
            && event.recognized
            && (among_lines || !event.has_finish())
    }

    pub fn whole(
        &mut self,
        at: Micros,
        reply: &Reducer,
        mut scans: Box<TextScans>,
        config: &MeterConfig,
        memory: &mut MemoryReservation,
    ) {
        match reply.result() {
            Reduced::Whole(json) | Reduced::Partial(json) if self.is_error_response() => {
                self.error_body(at, json, config);
            }
            Reduced::Whole(json) => {
                let payload = if reply.prose_cut() { Payload::Sampled } else { Payload::Whole };
                scans.locate(json);
                self.stream.evidence.unchecked = scans.overflowed();
                self.stream.scans = Some(scans);
                if self.read(at, json, payload, config, memory) {
                    self.stream.last_event(at, &config.measure);
                }
            }
            Reduced::Partial(_) => self.unparsed(),
            Reduced::Oversized => self.stream.miss(Note::OversizedEvent),
        }
    }

    #[inline(never)]
    fn parse(
        &mut self,
        at: Micros,
        frame: Frame<'_>,
        config: &MeterConfig,
        memory: &mut MemoryReservation,
    ) {
        let error_in = |bytes| read_error_body(&String::from_utf8_lossy(bytes));
        match frame {
            Frame::Oversized => self.stream.miss(Note::OversizedEvent),
            Frame::Event(bytes) | Frame::Stray(bytes) if self.is_error_response() => {
                self.error_body(at, bytes, config);
            }
            Frame::Error(bytes) => {
                self.stream.error(at, error_in(bytes).unwrap_or_default(), &config.measure);
            }
            // Clients drop this, unless they look for an error in it.
            Frame::Stray(bytes) => {
                let (text, mut event) =
                    (String::from_utf8_lossy(bytes), Event::new(&config.fields, false));
                let readable = self.dialect.read(&mut Json::new(&text), &mut event);
                match event.error.take().filter(|_| readable) {
                    Some(error) => self.stream.error(at, error, &config.measure),
                    None => self.unparsed(),
                }
            }
            Frame::Event(bytes) if bytes.trim_ascii().is_empty() => {}
            Frame::Event(bytes) => {
                let inner = self.dialect.unwrap.and_then(|unwrap| unwrap(bytes));
                self.read(at, inner.as_deref().unwrap_or(bytes), Payload::Event, config, memory);
            }
            Frame::Exception(name) => {
                let error = ErrorInfo { kind: identifier(Text(name)), code: None };
                self.stream.error(at, error, &config.measure);
            }
            Frame::Corrupt => self.unparsed(),
            Frame::Unframeable => self.stream.go_blind(Note::UnparsedEvent),
            Frame::Audio => {
                let part = OutputPart { kind: OutputKind::Media, text: Text("audio") };
                self.stream.part(at, 0, part, &config.measure, memory);
            }
        }
    }

    fn error_body(&mut self, at: Micros, body: &[u8], config: &MeterConfig) {
        if let Some(error) = read_error_body(&String::from_utf8_lossy(body)) {
            self.stream.error(at, error, &config.measure);
        }
    }

    pub fn unparsed(&mut self) {
        if !self.torn {
            self.stream.miss_malformed();
        }
    }

    /// Returns whether `bytes` could be read.
    fn read(
        &mut self,
        at: Micros,
        bytes: &[u8],
        payload: Payload,
        config: &MeterConfig,
        memory: &mut MemoryReservation,
    ) -> bool {
        let Ok(source) = str::from_utf8(bytes) else {
            self.unparsed();
            return false;
        };
        if self.state == ReaderState::BeforeEvents {
            self.dialect = self.dialect.refine(source);
            self.stream.evidence.ends_unmarked = !self.dialect.marks_end;
        }
        let mut json = Json::new(source);
        let mut event = Event::new(&config.fields, payload != Payload::Event);
        event.choices_per_prompt = self.stream.choices_per_prompt;
        let readable = self.dialect.read(&mut json, &mut event);
        if self.state != ReaderState::Output && (readable || payload == Payload::Event) {
            self.note_shape(source, readable && (event.recognized || event.has_output()));
        }
        if !readable {
            self.unparsed();
            return false;
        }
        if self.id.is_none() {
            self.id = event.id.map(|id| mask(&id.clipped(config.label_length)).into());
        }
        if self.model.is_none() {
            self.model = event.model.map(|model| model_name(&model.decode(), config.label_length));
        }
        if self.provider.is_none() && self.state != ReaderState::Output {
            self.provider =
                event.provider.map(|name| mask(&name.clipped(config.label_length)).into());
        }
        let caching = match payload {
            Payload::Event => self.filter.apply(self.dialect.api, &mut event),
            Payload::Whole | Payload::Sampled => Caching::Forbidden,
        };
        if self.state != ReaderState::Output {
            self.await_output(&event, payload, config);
        }
        event.background |= self.accepted && event.whole && !event.has_output();
        if self.stream.evidence.unchecked {
            // The closing tag may be in the part that was cut off.
            let parts = event.deltas.iter_mut().flat_map(|delta| &mut delta.parts);
            parts
                .filter(|part| part.kind == OutputKind::Content)
                .for_each(|part| part.kind = OutputKind::Answer);
        }
        match caching {
            Caching::Allowed => {
                let (running_count, varying) = (event.running_count, json.varying());
                self.cached
                    .take(&event, |text| self.template.learn(source, text, running_count, varying));
            }
            Caching::Forbidden => {}
            Caching::Invalidated => self.template = Template::default(),
        }
        self.stream.event(at, &event, &config.measure, memory);
        true
    }

    fn note_shape(&mut self, source: &str, recognized: bool) {
        if recognized {
            self.stream.evidence.recognized_event();
        } else if let Some(keys) = foreign_keys(source) {
            self.stream.evidence.foreign_event(keys);
        }
    }

    /// By the first output the model is known, and with it whether a tokenizer wants the text.
    fn await_output(&mut self, event: &Event<'_>, payload: Payload, config: &MeterConfig) {
        let has_output = event.has_output();
        self.state = if has_output { ReaderState::Output } else { ReaderState::BeforeOutput };
        let wanted = self.tokenizer_asked || config.has_tokenizer(self.model.as_deref());
        let is_text = self.stream.modality == Modality::Text;
        if has_output && wanted && is_text && payload != Payload::Sampled {
            self.stream.transcript = Some(Box::default());
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Payload {
    Event,
    /// A whole reply with only the fields that its dialect reads.
    Whole,
    /// A whole reply with only the start of each text.
    Sampled,
}
