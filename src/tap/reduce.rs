//! Reduces a JSON body of any size, as it passes, to a small one with only the named fields.

use smallvec::SmallVec;

use super::skip::{Skipper, is_scalar_byte, short_key, string_end};
use super::text::whole_start;
use super::{BoundedBuf, MemoryReservation};

/// No field that anyone asks for has a longer name or lies deeper, and no number is longer.
const MAX_KEY: usize = 48;
const MAX_DEPTH: usize = 16;
const MAX_SCALAR: usize = 64;
/// Enough of a model's text to tell that there was some.
const PROSE_SAMPLE: usize = 16;
/// Room for all but the prose. The fields of a reply with a thousand choices fit.
const STRUCTURE_ROOM: usize = 512 << 10;

/// What to keep of a value. An array has the shape of its elements.
#[derive(Debug)]
pub enum Shape {
    /// These members of an object. A string, number or word in its place is kept.
    Fields(&'static [(&'static str, Shape)]),
    /// The members that any of these name.
    Union(&'static [Shape]),
    Whole,
    /// Like `Whole`, but its strings are a model's text, of which there can be much.
    Prose,
    /// An array's length in place of the array, and null in place of anything else.
    Length,
    /// Like `Length`, but an array with numbers in it counts as one.
    Batch,
    /// The start of a string, and a short string in place of a container that has strings in it.
    Sample,
}

impl Shape {
    pub const SCALAR: Self = Self::Fields(&[]);

    fn member(&'static self, key: &[u8]) -> Option<&'static Self> {
        match self {
            Self::Fields(fields) => {
                fields.iter().find(|(name, _)| name.as_bytes() == key).map(|(_, shape)| shape)
            }
            Self::Union(shapes) => shapes.iter().find_map(|shape| shape.member(key)),
            Self::Whole | Self::Prose => (key.len() <= MAX_KEY).then_some(self),
            Self::Length | Self::Batch | Self::Sample => None,
        }
    }
}

/// Sees each string of prose as it passes, unless the result is sure to keep all of it.
pub trait ProseListener {
    fn feed(&mut self, bytes: &[u8]);
    /// The string has ended. If it was cut, `cut_at` is where it begins in the result.
    fn end(&mut self, cut_at: Option<usize>);
}

impl ProseListener for () {
    fn feed(&mut self, _bytes: &[u8]) {}
    fn end(&mut self, _cut_at: Option<usize>) {}
}

/// What came of a body.
#[derive(Debug, PartialEq, Eq)]
pub enum Reduced<'a> {
    Whole(&'a [u8]),
    /// The start of a body that broke off, or stopped being JSON.
    Partial(&'a [u8]),
    Oversized,
}

#[derive(Debug, Clone, Copy)]
enum ParseState {
    Value {
        may_close: bool,
    },
    BeforeKey {
        may_close: bool,
    },
    Key,
    Colon,
    AfterValue,
    /// `start` is where the kept text begins in the output, and `room` how long it may get.
    String {
        start: usize,
        room: usize,
        prose: bool,
    },
    Scalar {
        room: usize,
    },
    SkippedString,
    SkippedContainer {
        skipper: Skipper,
        /// What to write in its place.
        summary: Option<fn(&Skipper) -> String>,
    },
    Broken,
}

#[derive(Debug, Clone, Copy)]
struct Level {
    shape: &'static Shape,
    is_object: bool,
}

#[derive(Debug)]
pub struct Reducer {
    root: &'static Shape,
    state: ParseState,
    escaped: bool,
    levels: SmallVec<[Level; 4]>,
    key: SmallVec<[u8; 64]>,
    out: BoundedBuf,
    max_string: usize,
    prose_room: usize,
    prose_cut: bool,
    samples_other_keys: bool,
}

impl Reducer {
    /// Strings keep enough to decode to `max_string` bytes, and prose all that `prose_room` holds.
    pub fn new(root: &'static Shape, max_string: usize, prose_room: usize) -> Self {
        Self {
            root,
            state: ParseState::Value { may_close: false },
            escaped: false,
            levels: SmallVec::new(),
            key: SmallVec::new(),
            out: BoundedBuf::default(),
            // An escape takes up to six bytes, and names such as an error's type must stay whole.
            max_string: max_string.max(2 * MAX_SCALAR).saturating_mul(6),
            prose_room,
            prose_cut: false,
            samples_other_keys: false,
        }
    }

    /// Also keeps a [sample](Shape::Sample) of each top-level member that the shape does not name.
    pub fn sampling_other_keys(self) -> Self {
        Self { samples_other_keys: true, ..self }
    }

    pub fn feed(&mut self, bytes: &[u8], memory: &mut MemoryReservation) {
        if !self.feed_value(bytes, memory, &mut ()).trim_ascii_start().is_empty() {
            self.state = ParseState::Broken;
        }
    }

    /// Reads up to the end of the first value, or to what breaks it, and returns the rest.
    pub fn feed_value<'a>(
        &mut self,
        mut bytes: &'a [u8],
        memory: &mut MemoryReservation,
        listener: &mut impl ProseListener,
    ) -> &'a [u8] {
        while !bytes.is_empty() && !self.is_complete() && !self.is_broken() {
            let used = self.step(bytes, memory, listener).unwrap_or(bytes.len());
            bytes = &bytes[used..];
        }
        bytes
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.state, ParseState::AfterValue) && self.levels.is_empty()
    }

    /// The body is not JSON.
    pub fn is_broken(&self) -> bool {
        matches!(self.state, ParseState::Broken)
    }

    pub fn result(&self) -> Reduced<'_> {
        match self.out.bytes() {
            None => Reduced::Oversized,
            Some(json) if self.is_complete() => Reduced::Whole(json),
            Some(json) => Reduced::Partial(json),
        }
    }

    /// Some of the model's text is missing from the result.
    pub fn prose_cut(&self) -> bool {
        self.prose_cut
    }

    pub fn release(&mut self, memory: &mut MemoryReservation) {
        self.out.release(memory);
    }

    /// Returns how many bytes it used, or `None` for all of them.
    fn step(
        &mut self,
        bytes: &[u8],
        memory: &mut MemoryReservation,
        listener: &mut impl ProseListener,
    ) -> Option<usize> {
        match self.state {
            ParseState::BeforeKey { .. } if let Some((key, value)) = short_key(bytes) => {
                self.key.clear();
                self.key.extend_from_slice(key);
                self.state = ParseState::Value { may_close: false };
                Some(value)
            }
            ParseState::Key => {
                let end = string_end(bytes, &mut self.escaped);
                let room = MAX_KEY + 1 - self.key.len();
                self.key.extend_from_slice(&bytes[..end.unwrap_or(bytes.len()).min(room)]);
                end.inspect(|_| self.state = ParseState::Colon).map(|end| end + 1)
            }
            ParseState::String { start, room, prose } => {
                let end = string_end(bytes, &mut self.escaped);
                // One byte more than fits shows that the string was cut.
                let left = (start + room + 1).saturating_sub(self.out.len());
                let is_kept_whole = self.out.len() == start && end.is_some_and(|end| end <= room);
                let prose = prose && !is_kept_whole;
                self.write(&bytes[..end.unwrap_or(bytes.len()).min(left)], memory);
                if prose {
                    listener.feed(&bytes[..end.unwrap_or(bytes.len())]);
                }
                let end = end?;
                let overlong = self.out.bytes().filter(|out| out.len() > start + room);
                if prose {
                    listener.end(overlong.map(|_| start));
                }
                if let Some(kept) = overlong {
                    self.out.truncate(start + whole_start(&kept[start..start + room]));
                    self.prose_cut |= prose;
                }
                self.write(b"\"", memory);
                self.state = ParseState::AfterValue;
                Some(end + 1)
            }
            ParseState::Scalar { room } => {
                let end = bytes.iter().position(|&byte| !is_scalar_byte(byte));
                let kept = end.unwrap_or(bytes.len()).min(room);
                self.write(&bytes[..kept], memory);
                self.state = end
                    .map_or(ParseState::Scalar { room: room - kept }, |_| ParseState::AfterValue);
                end
            }
            ParseState::SkippedString => {
                let end = string_end(bytes, &mut self.escaped)?;
                self.state = ParseState::AfterValue;
                Some(end + 1)
            }
            ParseState::SkippedContainer { ref mut skipper, summary } => {
                let length = skipper.feed(bytes)?;
                if let Some(summary) = summary.map(|summary| summary(skipper)) {
                    self.write(summary.as_bytes(), memory);
                }
                self.state = ParseState::AfterValue;
                Some(length)
            }
            ParseState::Broken => None,
            _ if bytes[0].is_ascii_whitespace() => {
                bytes.iter().position(|byte| !byte.is_ascii_whitespace())
            }
            _ => Some(self.between_tokens(bytes[0], memory)),
        }
    }

    #[inline]
    fn between_tokens(&mut self, byte: u8, memory: &mut MemoryReservation) -> usize {
        let in_object = self.levels.last().map(|level| level.is_object);
        self.state = match (self.state, byte, in_object) {
            (
                ParseState::AfterValue | ParseState::BeforeKey { may_close: true },
                b'}',
                Some(true),
            )
            | (ParseState::AfterValue | ParseState::Value { may_close: true }, b']', Some(false)) =>
            {
                self.levels.pop();
                self.write(&[byte], memory);
                ParseState::AfterValue
            }
            (ParseState::AfterValue, b',', Some(true)) => {
                ParseState::BeforeKey { may_close: false }
            }
            (ParseState::AfterValue, b',', Some(false)) | (ParseState::Colon, b':', _) => {
                ParseState::Value { may_close: false }
            }
            (ParseState::BeforeKey { .. }, b'"', _) => {
                self.key.clear();
                ParseState::Key
            }
            (ParseState::Value { .. }, ..) if b"\"{[".contains(&byte) || is_scalar_byte(byte) => {
                self.state = self.begin_value(byte, memory);
                // These two read their own first byte.
                let unread = matches!(
                    self.state,
                    ParseState::Scalar { .. } | ParseState::SkippedContainer { .. }
                );
                return usize::from(!unread);
            }
            _ => ParseState::Broken,
        };
        1
    }

    fn begin_value(&mut self, first: u8, memory: &mut MemoryReservation) -> ParseState {
        let skipped = |summary| match first {
            b'"' => ParseState::SkippedString,
            b'{' | b'[' => ParseState::SkippedContainer { skipper: Skipper::default(), summary },
            _ => ParseState::Scalar { room: 0 },
        };
        let Some(shape) = self.shape_of_value(first) else { return skipped(None) };
        self.write_label(memory);
        match (shape, first) {
            (Shape::Length, b'[') => skipped(Some(|it| it.elements().to_string())),
            (Shape::Batch, b'[') => skipped(Some(|it| it.inputs().to_string())),
            (Shape::Sample, b'{' | b'[') => {
                skipped(Some(|it| if it.has_text() { r#""text""# } else { "null" }.into()))
            }
            (Shape::Length | Shape::Batch, _) => {
                self.write(b"null", memory);
                skipped(None)
            }
            (_, b'{' | b'[') => {
                self.write(&[first], memory);
                self.levels.push(Level { shape, is_object: first == b'{' });
                match first {
                    b'{' => ParseState::BeforeKey { may_close: true },
                    _ => ParseState::Value { may_close: true },
                }
            }
            (_, b'"') => {
                self.write(b"\"", memory);
                let (start, prose) = (self.out.len(), matches!(shape, Shape::Prose));
                let prose_left = self.prose_room.saturating_sub(start).max(PROSE_SAMPLE);
                ParseState::String {
                    start,
                    room: match shape {
                        Shape::Prose => prose_left,
                        Shape::Sample => PROSE_SAMPLE,
                        _ => self.max_string,
                    },
                    prose,
                }
            }
            _ => ParseState::Scalar { room: MAX_SCALAR },
        }
    }

    /// `None` for a value that is not wanted.
    fn shape_of_value(&mut self, first: u8) -> Option<&'static Shape> {
        let Some(&Level { shape, is_object }) = self.levels.last() else { return Some(self.root) };
        // Prose stops short of the limit, to leave room for the counts that follow it.
        let is_prose = matches!(shape, Shape::Prose);
        let crowded = is_prose && self.out.len() > self.prose_room + STRUCTURE_ROOM / 2;
        if crowded || self.levels.len() == MAX_DEPTH {
            self.prose_cut |= is_prose;
            return None;
        }
        match shape {
            _ if is_object => shape.member(&self.key).or_else(|| {
                let is_top = self.levels.iter().filter(|level| level.is_object).count() == 1;
                let wanted = self.samples_other_keys && is_top && self.key.len() <= MAX_KEY;
                wanted.then_some(&Shape::Sample)
            }),
            Shape::Fields(_) | Shape::Union(_) => (first == b'{').then_some(shape),
            _ => Some(shape),
        }
    }

    /// Writes the comma and the key that go before a kept value.
    fn write_label(&mut self, memory: &mut MemoryReservation) {
        let Some(&Level { is_object, .. }) = self.levels.last() else { return };
        if !matches!(self.out.bytes(), Some([.., b'{' | b'['])) {
            self.write(b",", memory);
        }
        if is_object {
            self.write(b"\"", memory);
            self.out.push(&self.key, self.prose_room + STRUCTURE_ROOM, memory);
            self.write(b"\":", memory);
        }
    }

    #[inline]
    fn write(&mut self, bytes: &[u8], memory: &mut MemoryReservation) {
        self.out.push(bytes, self.prose_room + STRUCTURE_ROOM, memory);
    }
}
