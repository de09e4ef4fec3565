//! Chooses how a body is cut into events, and cuts it.

use http::HeaderMap;
use http::header::CONTENT_TYPE;

use super::MemoryReservation;
use super::array::JsonArray;
use super::audio::AudioStream;
use super::eventstream::EventStream;
use super::frame::Frame;
use super::lines::JsonLines;
use super::sse::Sse;

/// `Content-Type` without its parameters, or nothing if there is none.
pub fn media_type(headers: &HeaderMap) -> &[u8] {
    let value = headers.get(CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    value.split(|b| b";,".contains(b)).next().unwrap_or_default().trim_ascii()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Server-sent events.
    Sse,
    /// One JSON value per line.
    Lines,
    /// JSON objects that arrive over time, in one array or simply one after another.
    Array,
    /// AWS's binary event stream.
    EventStream,
    Audio,
    /// The transport has cut the stream already, so that each read is one event.
    Messages,
}

impl Framing {
    /// The framing that `Content-Type` names, if it names a stream.
    pub fn declared(headers: &HeaderMap) -> Option<Self> {
        let media_type = media_type(headers);
        let known = [
            ("text/event-stream", Self::Sse),
            ("application/vnd.amazon.eventstream", Self::EventStream),
            ("application/x-ndjson", Self::Lines),
            ("application/ndjson", Self::Lines),
            ("application/jsonl", Self::Lines),
            ("application/jsonlines", Self::Lines),
            ("application/x-jsonlines", Self::Lines),
            ("application/stream+json", Self::Lines),
        ];
        let named = |(name, _): &(&str, Self)| name.as_bytes().eq_ignore_ascii_case(media_type);
        known.into_iter().find(named).map(|(_, framing)| framing)
    }
}

/// Gives the same frames wherever the reads are cut, and holds nothing between whole events.
#[derive(Debug)]
pub enum Framer {
    Sse(Sse),
    Lines(JsonLines),
    Array(JsonArray),
    EventStream(EventStream),
    Audio(AudioStream),
    Messages,
}

impl Framer {
    /// `limit` is the size of the largest event to read.
    pub fn new(framing: Framing, limit: usize) -> Self {
        match framing {
            Framing::Sse => Self::Sse(Sse::new(limit)),
            Framing::Lines => Self::Lines(JsonLines::new(limit)),
            Framing::Array => Self::Array(JsonArray::new(limit)),
            Framing::EventStream => Self::EventStream(EventStream::new(limit)),
            Framing::Audio => Self::Audio(AudioStream::default()),
            Framing::Messages => Self::Messages,
        }
    }

    #[inline]
    pub fn feed(
        &mut self,
        bytes: &[u8],
        memory: &mut MemoryReservation,
        emit: &mut impl FnMut(Frame<'_>, &mut MemoryReservation),
    ) {
        match self {
            Self::Sse(sse) => sse.feed(bytes, memory, emit),
            Self::Lines(lines) => lines.feed(bytes, memory, emit),
            Self::Array(elements) => elements.feed(bytes, memory, emit),
            Self::EventStream(messages) => messages.feed(bytes, memory, emit),
            Self::Audio(audio) => audio.feed(bytes, memory, emit),
            Self::Messages => emit(Frame::Event(bytes), memory),
        }
    }

    /// Whether the last read ended in the middle of an event's line.
    #[inline]
    pub fn is_within_line(&self) -> bool {
        match self {
            Self::Sse(sse) => sse.is_within_line(),
            Self::Lines(lines) => lines.is_within_line(),
            Self::Array(_) | Self::EventStream(_) | Self::Audio(_) | Self::Messages => false,
        }
    }

    /// Emits a last event that nothing closed.
    pub fn finish(
        &mut self,
        memory: &mut MemoryReservation,
        emit: &mut impl FnMut(Frame<'_>, &mut MemoryReservation),
    ) {
        match self {
            Self::Sse(sse) => sse.finish(memory, emit),
            Self::Lines(lines) => lines.feed(b"\n", memory, emit),
            Self::Array(elements) => elements.finish(memory, emit),
            Self::EventStream(messages) => messages.finish(memory, emit),
            Self::Audio(_) | Self::Messages => {}
        }
    }
}
