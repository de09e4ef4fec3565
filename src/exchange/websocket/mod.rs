//! Follows the Responses API on a WebSocket, and opens one observer for each response.

mod lanes;

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use http::header::{
    AUTHORIZATION, CONTENT_ENCODING, COOKIE, SEC_WEBSOCKET_EXTENSIONS, SEC_WEBSOCKET_PROTOCOL,
};
use http::{request, response};

use self::lanes::Lanes;
use super::inference::{InferenceObserver, contain};
use super::meter::{MAX_CHEAP_EVENT_BYTES, MAX_INFLATED_PER_READ, note_for};
use super::offload::Offloadable;
use super::{EndReason, MeasureContext, Meter, ObserverFactory};
use crate::dialect::{ENVELOPE, Envelope, MessageRole};
use crate::proxy::{ExchangeEnd, Failure, Observer, Side, TunnelObserver};
use crate::record::Note;
use crate::tap::{BoundedBuf, MemoryReservation, MessagePart, MessageReader, Reduced, Reducer};

/// Enough of an oversized message to find its type.
const MESSAGE_START: usize = 256;

pub struct WebSocketObserver {
    from_client: MessageReader,
    from_server: MessageReader,
    messages: Messages,
    memory: MemoryReservation,
    /// The rest of a read that inflated to too much to finish at once.
    paused: Option<(Side, Instant, Vec<u8>)>,
}

/// The messages that are arriving.
struct Messages {
    lanes: Lanes,
    /// A client's message is measured as it passes, and only its end shows if it was a request.
    request: Option<(Reducer, Box<InferenceObserver>)>,
    event: BoundedBuf,
    event_start: Vec<u8>,
}

impl WebSocketObserver {
    /// What is worth keeping of a handshake for as long as the connection lasts.
    pub fn handshake(head: &request::Parts) -> request::Parts {
        let mut kept = http::Request::new(()).into_parts().0;
        (kept.uri, kept.headers) = (head.uri.clone(), head.headers.clone());
        for name in [AUTHORIZATION, COOKIE, SEC_WEBSOCKET_PROTOCOL, CONTENT_ENCODING] {
            kept.headers.remove(name);
        }
        kept
    }

    pub fn new(
        factory: Arc<ObserverFactory>,
        request: request::Parts,
        response: &response::Parts,
    ) -> Self {
        let extensions = response.headers.get_all(SEC_WEBSOCKET_EXTENSIONS);
        let mut agreed = extensions.iter().filter_map(|value| value.to_str().ok());
        let deflate = agreed.any(|list| list.to_ascii_lowercase().contains("permessage-deflate"));
        let memory = factory.shared.config.reserve_memory();
        let lanes = Lanes::new(factory, request, response.clone());
        let (request, event, event_start) = Default::default();
        Self {
            from_client: MessageReader::new(deflate),
            from_server: MessageReader::new(deflate),
            messages: Messages { lanes, request, event, event_start },
            memory,
            paused: None,
        }
    }

    fn read(&mut self, from: Side, at: Instant, bytes: &[u8], budget: usize) {
        let messages = &mut self.messages;
        let reader = match from {
            Side::Client if messages.lanes.requests_lost.is_none() => &mut self.from_client,
            Side::Upstream if messages.lanes.can_read_responses() => &mut self.from_server,
            _ => return,
        };
        let read = contain(|| {
            reader.feed(bytes, budget, &mut self.memory, &mut |part, memory| match from {
                Side::Client => messages.client_part(at, part, memory),
                Side::Upstream => messages.server_part(at, part, memory),
            })
        });
        match read.map_or(Err(Note::TapFailed), |read| read.map_err(note_for)) {
            Ok([]) => {}
            Ok(rest) => self.paused = Some((from, at, rest.to_vec())),
            Err(note) => self.messages.lose(from, at, note, &mut self.memory),
        }
    }
}

impl TunnelObserver for WebSocketObserver {
    fn data(&mut self, from: Side, at: Instant, bytes: &[u8]) {
        self.resume();
        self.read(from, at, bytes, MAX_INFLATED_PER_READ);
    }

    fn read_paused(&mut self) {
        self.messages.lanes.observers().for_each(Observer::read_paused);
    }

    fn read_resumed(&mut self, blocked: Range<Instant>) {
        self.messages.lanes.observers().for_each(|it| it.read_resumed(Some(blocked.clone())));
    }

    fn is_idle(&mut self) -> bool {
        self.messages.lanes.is_empty() && self.messages.request.is_none()
    }

    fn timed_out(&mut self, at: Instant, failure: &Failure) {
        self.resume();
        self.messages.end_request(at, false, &mut self.memory);
        let lanes = &mut self.messages.lanes;
        lanes.factory.warn_of(ExchangeEnd::Failed(failure));
        let endings = Vec::from_iter(lanes.observers().map(|it| it.note_failure(failure)));
        if let Some(&ending) = endings.first() {
            lanes.end_all(at, ending);
        }
    }

    fn closed(&mut self, at: Instant, by: Option<Side>) {
        self.resume();
        self.messages.close(at, by, &mut self.memory);
    }
}

impl Messages {
    fn client_part(&mut self, at: Instant, part: MessagePart<'_>, memory: &mut MemoryReservation) {
        match (part, &mut self.request) {
            (MessagePart::Begin, request) => {
                *request = Some((Reducer::new(&ENVELOPE, 0, 0), self.lanes.new_observer(at)));
            }
            (MessagePart::Data(bytes), Some((envelope, observer))) => {
                envelope.feed(bytes, memory);
                observer.request_data(bytes);
            }
            (MessagePart::End, _) => self.end_request(at, true, memory),
            (MessagePart::Close, _) => self.close(at, Some(Side::Client), memory),
            (MessagePart::Data(_) | MessagePart::Frame(_), _) => {}
        }
    }

    fn end_request(&mut self, at: Instant, is_whole: bool, memory: &mut MemoryReservation) {
        let Some((mut reducer, mut observer)) = self.request.take() else { return };
        if let Reduced::Whole(json) | Reduced::Partial(json) = reducer.result() {
            let json = String::from_utf8_lossy(json);
            let envelope = Envelope::read(&json);
            if envelope.role == MessageRole::Create {
                if is_whole {
                    observer.request_end(Some(at));
                }
                self.lanes.push(at, envelope, observer);
            } else {
                self.lanes.other_client_message();
            }
        }
        reducer.release(memory);
    }

    fn server_part(&mut self, at: Instant, part: MessagePart<'_>, memory: &mut MemoryReservation) {
        match part {
            MessagePart::Begin => self.event_start.clear(),
            // The frame may never end, so the note cannot wait for that.
            MessagePart::Frame(length) if length > self.max_event() as u64 => {
                self.lanes.observers().for_each(|observer| observer.measure(Meter::miss_event));
            }
            MessagePart::Frame(_) => {}
            MessagePart::Data(bytes) => {
                let room = MESSAGE_START - self.event_start.len();
                self.event_start.extend_from_slice(&bytes[..bytes.len().min(room)]);
                self.event.push(bytes, self.max_event(), memory);
            }
            MessagePart::End => {
                let event = self.event.bytes();
                let text = String::from_utf8_lossy(event.unwrap_or(&self.event_start));
                self.lanes.server_message(at, Envelope::read(&text), event);
                self.event.release(memory);
            }
            MessagePart::Close => self.close(at, Some(Side::Upstream), memory),
        }
    }

    fn max_event(&self) -> usize {
        self.lanes.factory.shared.config.event_size
    }

    /// Nothing more can be read of what this side sends.
    fn lose(&mut self, from: Side, at: Instant, note: Note, memory: &mut MemoryReservation) {
        if from == Side::Upstream {
            self.event.release(memory);
            return self.lanes.lose_responses(note);
        }
        self.lanes.requests_lost = Some(note);
        if let Some((_, observer)) = &mut self.request {
            observer.measure(|meter| meter.miss_request_data(note));
        }
        self.end_request(at, false, memory);
    }

    fn close(&mut self, at: Instant, by: Option<Side>, memory: &mut MemoryReservation) {
        self.end_request(at, false, memory);
        let ending = match by {
            Some(Side::Client) => EndReason::ClientLeft,
            Some(Side::Upstream) => EndReason::UpstreamBroke,
            None => EndReason::Aborted,
        };
        self.lanes.end_all(at, ending);
    }
}

impl Offloadable for WebSocketObserver {
    fn context(&self) -> &Arc<MeasureContext> {
        &self.messages.lanes.factory.shared
    }

    fn has_expensive_work(&self) -> bool {
        self.is_paused() || self.messages.event.len() > MAX_CHEAP_EVENT_BYTES
    }

    fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    fn resume(&mut self) {
        if let Some((from, at, rest)) = self.paused.take() {
            self.read(from, at, &rest, usize::MAX);
        }
    }

    fn give_up(&mut self, _skipped_request_bytes: u64) {
        self.paused = None;
        for side in [Side::Client, Side::Upstream] {
            self.messages.lose(side, Instant::now(), Note::OversizedEvent, &mut self.memory);
        }
    }
}
