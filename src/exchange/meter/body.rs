//! Takes a response's body apart: decompresses it, and cuts it into events or reduces it.

use http::HeaderMap;
use http::header::CONTENT_LENGTH;

use super::MeterConfig;
use super::first_value::{FirstValue, StreamFound};
use super::reader::Reader;
use crate::dialect::{RawBody, Request};
use crate::record::{Micros, Note};
use crate::tap::{DecodeError, Decoder, Framer, Framing, MemoryReservation};

/// Inflating and parsing this much takes under a millisecond.
pub(in crate::exchange) const MAX_INFLATED_PER_READ: usize = 128 << 10;

#[derive(Default)]
pub struct Body {
    decoder: Option<Box<Decoder>>,
    content: Content,
}

#[derive(Default)]
struct Content {
    /// `None` before the headers.
    streamed: Option<bool>,
    kind: BodyKind,
}

#[derive(Default)]
enum BodyKind {
    /// Only whitespace has come. The headers or the path suggested this framing.
    Undecided(Option<Framing>),
    Stream(Framer),
    Whole(Box<FirstValue>),
    /// Any byte of it is a reply.
    Opaque,
    #[default]
    Unread,
}

impl Body {
    pub fn new(
        headers: &HeaderMap,
        request: &Request,
        config: &MeterConfig,
        reader: &mut Reader,
    ) -> Self {
        let raw = reader.dialect.raw_body(headers).filter(|_| !reader.is_error_response());
        // Audio of a known length was complete before it was sent.
        if raw == Some(RawBody::Audio) && !headers.contains_key(CONTENT_LENGTH) {
            reader.stream.evidence.ends_unmarked = true;
            let mut body = Self::default();
            body.content.begin_stream(Framing::Audio, config);
            return body;
        }
        if raw.is_some() {
            let content = Content { streamed: Some(false), kind: BodyKind::Opaque };
            return Self { decoder: None, content };
        }
        let by_path = request.default_framing().filter(|_| !reader.is_error_response());
        let framing = by_path
            .filter(|&it| it == Framing::Messages)
            .or(Framing::declared(headers))
            .or(by_path);
        let content =
            Content { streamed: Some(framing.is_some()), kind: BodyKind::Undecided(framing) };
        let mut body = Self { decoder: None, content };
        match Decoder::new(headers, config.event_size) {
            Ok(decoder) => body.decoder = decoder,
            Err(error) => {
                body.content.kind = BodyKind::Unread;
                reader.stream.go_blind(note_for(error));
            }
        }
        body
    }

    #[inline]
    pub fn streamed(&self) -> Option<bool> {
        self.content.streamed
    }

    #[inline]
    pub fn feed(
        &mut self,
        at: Micros,
        bytes: &[u8],
        reader: &mut Reader,
        config: &MeterConfig,
        memory: &mut MemoryReservation,
    ) {
        match self.decoder {
            Some(_) => self.inflate(at, Some(bytes), reader, config, memory),
            None => self.content.feed(at, bytes, reader, config, memory),
        }
    }

    #[inline]
    pub fn is_within_line(&self) -> bool {
        matches!(&self.content.kind, BodyKind::Stream(framer) if framer.is_within_line())
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.decoder.as_ref().is_some_and(|decoder| decoder.is_paused())
    }

    #[inline]
    pub fn decoder_memory(&self) -> usize {
        self.decoder.as_ref().map_or(0, |decoder| decoder.charged())
    }

    /// `at` is the time of the read in which it paused.
    pub fn resume(
        &mut self,
        at: Micros,
        reader: &mut Reader,
        config: &MeterConfig,
        memory: &mut MemoryReservation,
    ) {
        self.inflate(at, None, reader, config, memory);
    }

    /// Inflates the start of a new read, or else the rest of the last one.
    fn inflate(
        &mut self,
        at: Micros,
        read: Option<&[u8]>,
        reader: &mut Reader,
        config: &MeterConfig,
        memory: &mut MemoryReservation,
    ) {
        let Some(decoder) = &mut self.decoder else { return };
        let mut emit = |bytes: &[u8], memory: &mut MemoryReservation| {
            self.content.feed(at, bytes, reader, config, memory);
        };
        let fed = match read {
            Some(bytes) => decoder.feed(bytes, MAX_INFLATED_PER_READ, memory, &mut emit),
            None => decoder.resume(memory, &mut emit),
        };
        if let Err(error) = fed {
            self.close(at, false, reader, config, memory);
            reader.stream.go_blind(note_for(error));
        }
    }

    /// `at` is when the last byte came. Unless the body is `complete`, a torn end is no news.
    pub fn close(
        &mut self,
        at: Micros,
        complete: bool,
        reader: &mut Reader,
        config: &MeterConfig,
        memory: &mut MemoryReservation,
    ) {
        reader.torn = !complete;
        match std::mem::take(&mut self.content.kind) {
            BodyKind::Stream(mut framer) => {
                framer.finish(memory, &mut |frame, memory| reader.frame(at, frame, config, memory));
            }
            BodyKind::Whole(value) => {
                if value.is_complete() {
                    self.content.streamed = Some(false);
                }
                value.close(at, reader, config, memory);
            }
            BodyKind::Undecided(_) | BodyKind::Opaque | BodyKind::Unread => {}
        }
        if let Some(decoder) = self.decoder.take() {
            decoder.release(memory);
        }
    }
}

impl Content {
    #[inline]
    fn feed(
        &mut self,
        at: Micros,
        mut bytes: &[u8],
        reader: &mut Reader,
        config: &MeterConfig,
        memory: &mut MemoryReservation,
    ) {
        if let BodyKind::Opaque = self.kind {
            reader.stream.evidence.opaque_output = true;
        }
        if let BodyKind::Undecided(suggested) = self.kind {
            if suggested != Some(Framing::EventStream) {
                bytes = skip_preamble(bytes);
            }
            let Some(&first) = bytes.first() else { return };
            self.decide(suggested, first, reader, config);
        }
        if let BodyKind::Whole(value) = &mut self.kind {
            let found = value.feed(at, bytes, reader, config, memory);
            let Some(StreamFound { framing, rest }) = found else { return };
            self.begin_stream(framing, config);
            bytes = rest;
        }
        if let BodyKind::Stream(framer) = &mut self.kind {
            framer
                .feed(bytes, memory, &mut |frame, memory| reader.frame(at, frame, config, memory));
        }
    }

    /// Servers and gateways mislabel their replies, so the body itself has the last word.
    #[cold]
    fn decide(
        &mut self,
        suggested: Option<Framing>,
        first: u8,
        reader: &Reader,
        config: &MeterConfig,
    ) {
        let framing = match (first, suggested) {
            (b'[', Some(Framing::Array)) | (_, Some(Framing::Messages)) => suggested,
            (b'{' | b'[' | b'<', _) => None,
            (_, Some(Framing::EventStream)) => suggested,
            // `data:`, `event:` or a comment.
            (b'd' | b'e' | b':', _) if !reader.is_error_response() => Some(Framing::Sse),
            _ => suggested.filter(|&framing| framing == Framing::Sse),
        };
        if let Some(framing) = framing {
            return self.begin_stream(framing, config);
        }
        // An error is plain JSON, under whatever type the server had meant to stream.
        let suggested = suggested.filter(|_| first == b'{' && !reader.is_error_response());
        self.streamed = Some(suggested.is_some());
        self.kind = BodyKind::Whole(Box::new(FirstValue::new(first, suggested, reader, config)));
    }

    fn begin_stream(&mut self, framing: Framing, config: &MeterConfig) {
        self.streamed = Some(true);
        self.kind = BodyKind::Stream(Framer::new(framing, config.event_size));
    }
}

/// Drops whitespace and the bytes of a byte order mark, however the reads cut it.
pub(super) fn skip_preamble(bytes: &[u8]) -> &[u8] {
    let is_preamble = |byte: &&u8| byte.is_ascii_whitespace() || b"\xEF\xBB\xBF".contains(byte);
    &bytes[bytes.iter().take_while(is_preamble).count()..]
}

pub(in crate::exchange) fn note_for(error: DecodeError) -> Note {
    match error {
        DecodeError::Unreadable => Note::UnknownEncoding,
        DecodeError::TooLarge => Note::OversizedEvent,
    }
}
