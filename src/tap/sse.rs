//! Server-sent events, by the WHATWG rules.
//!
//! Three things that servers send are read although the rules would drop them: a last event with
//! no blank line after it, an `error:` field, and bare JSON, which is how Gemini reports an error.

use memchr::{memchr, memchr2};

use super::frame::flush;
use super::{BoundedBuf, Frame, MemoryReservation};

#[derive(Debug)]
pub struct Sse {
    line: LineState,
    kind: EventType,
    after_cr: bool,
    has_data: bool,
    /// The field's name, and then the event's.
    word: NameBuf,
    data: BoundedBuf,
    limit: usize,
}

/// Where in a line the last read ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LineState {
    Start,
    Name,
    /// Just after the colon, where one space is dropped.
    BeforeValue(Field),
    Value(Field),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Field {
    Data,
    Event,
    Other,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum EventType {
    Event,
    Error,
    Ping,
    Stray,
}

impl Sse {
    pub fn new(limit: usize) -> Self {
        Self {
            line: LineState::Start,
            kind: EventType::Event,
            after_cr: false,
            has_data: false,
            word: NameBuf::default(),
            data: BoundedBuf::default(),
            limit,
        }
    }

    #[inline]
    pub fn is_within_line(&self) -> bool {
        self.line != LineState::Start
    }

    #[inline]
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        memory: &mut MemoryReservation,
        emit: &mut impl FnMut(Frame<'_>, &mut MemoryReservation),
    ) {
        while let [first, rest @ ..] = bytes {
            if std::mem::take(&mut self.after_cr) && *first == b'\n' {
                bytes = rest;
                continue;
            }
            let end = memchr2(b'\n', b'\r', bytes);
            let (line, rest) = bytes.split_at(end.unwrap_or(bytes.len()));
            if let Some((data, rest)) = self.whole_event(line, rest) {
                emit(Frame::whole(data, self.limit), memory);
                bytes = rest;
                continue;
            }
            self.extend_line(line, memory, emit);
            let [terminator, rest @ ..] = rest else { return };
            self.end_line(memory, emit);
            self.after_cr = *terminator == b'\r';
            bytes = rest;
        }
    }

    pub fn finish(
        &mut self,
        memory: &mut MemoryReservation,
        emit: &mut impl FnMut(Frame<'_>, &mut MemoryReservation),
    ) {
        self.end_line(memory, emit);
        self.dispatch(memory, emit);
    }

    /// The usual event, one `data` line and a blank one in the same read, needs no copy.
    #[inline]
    fn whole_event<'a>(&self, line: &'a [u8], rest: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        if self.line != LineState::Start || self.kind != EventType::Event || self.has_data {
            return None;
        }
        let value = line.strip_prefix(b"data:")?;
        let data = value.strip_prefix(b" ").unwrap_or(value);
        let rest = rest.strip_prefix(b"\n\n").or_else(|| rest.strip_prefix(b"\r\n\r\n"))?;
        (!data.is_empty()).then_some((data, rest))
    }

    fn extend_line(
        &mut self,
        mut part: &[u8],
        memory: &mut MemoryReservation,
        emit: &mut impl FnMut(Frame<'_>, &mut MemoryReservation),
    ) {
        while let [first, rest @ ..] = part {
            match self.line {
                LineState::Start => self.begin_line(*first, memory, emit),
                LineState::Name => {
                    let Some(colon) = memchr(b':', part) else { return self.word.push(part) };
                    self.word.push(&part[..colon]);
                    self.line = LineState::BeforeValue(self.begin_field(memory));
                    part = &part[colon + 1..];
                }
                LineState::BeforeValue(field) => {
                    self.line = LineState::Value(field);
                    part = if *first == b' ' { rest } else { part };
                }
                LineState::Value(Field::Data) => return self.data.push(part, self.limit, memory),
                LineState::Value(Field::Event) => return self.word.push(part),
                LineState::Value(Field::Other) => return,
            }
        }
    }

    fn begin_line(
        &mut self,
        first: u8,
        memory: &mut MemoryReservation,
        emit: &mut impl FnMut(Frame<'_>, &mut MemoryReservation),
    ) {
        if first == b'{' && !self.has_data {
            (self.kind, self.has_data) = (EventType::Stray, true);
        } else if self.kind == EventType::Stray && !b" \t\"{}[]".contains(&first) {
            self.dispatch(memory, emit);
        }
        self.line = if self.kind == EventType::Stray {
            LineState::Value(Field::Data)
        } else {
            LineState::Name
        };
    }

    fn begin_field(&mut self, memory: &mut MemoryReservation) -> Field {
        match std::mem::take(&mut self.word).bytes() {
            b"data" => {}
            b"error" => self.kind = EventType::Error,
            b"event" => return Field::Event,
            _ => return Field::Other,
        }
        if std::mem::replace(&mut self.has_data, true) {
            self.data.push(b"\n", self.limit, memory);
        }
        Field::Data
    }

    fn end_line(
        &mut self,
        memory: &mut MemoryReservation,
        emit: &mut impl FnMut(Frame<'_>, &mut MemoryReservation),
    ) {
        let field = match std::mem::replace(&mut self.line, LineState::Start) {
            LineState::Start => return self.dispatch(memory, emit),
            LineState::Name => self.begin_field(memory),
            LineState::BeforeValue(field) | LineState::Value(field) => field,
        };
        if field == Field::Event {
            self.kind = match std::mem::take(&mut self.word).bytes().trim_ascii_end() {
                b"error" => EventType::Error,
                b"ping" | b"keepalive" | b"keep-alive" | b"heartbeat" => EventType::Ping,
                _ => EventType::Event,
            };
        }
    }

    fn dispatch(
        &mut self,
        memory: &mut MemoryReservation,
        emit: &mut impl FnMut(Frame<'_>, &mut MemoryReservation),
    ) {
        self.has_data = false;
        let data = &mut self.data;
        match std::mem::replace(&mut self.kind, EventType::Event) {
            EventType::Event => flush(data, |data| Frame::Event(data), memory, emit),
            EventType::Error => flush(data, |data| Frame::Error(data), memory, emit),
            EventType::Stray => flush(data, |data| Frame::Stray(data), memory, emit),
            EventType::Ping => data.release(memory),
        }
    }
}

/// The start of a name, with room for one byte more than the longest that matters.
#[derive(Debug, Default)]
struct NameBuf {
    start: [u8; 11],
    length: u8,
}

impl NameBuf {
    fn push(&mut self, more: &[u8]) {
        let room = &mut self.start[self.length.into()..];
        let taken = room.len().min(more.len());
        room[..taken].copy_from_slice(&more[..taken]);
        self.length += taken as u8;
    }

    fn bytes(&self) -> &[u8] {
        &self.start[..self.length.into()]
    }
}
