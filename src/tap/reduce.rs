//! Reduces a JSON body of any size, as it passes, to a small one with only the named fields.

use smallvec::SmallVec;

use super::skip::Skipper;
use super::text::whole_start;
use super::{BoundedBuf, JsonKind, JsonVisitor, JsonWalker, MemoryReservation};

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

/// Sees the whole of each string of prose that is too long for the result.
pub trait ProseListener {
    fn feed(&mut self, bytes: &[u8]);
    /// The string has ended. `start` is where it begins in the result.
    fn end(&mut self, start: usize);
}

impl ProseListener for () {
    fn feed(&mut self, _bytes: &[u8]) {}
    fn end(&mut self, _start: usize) {}
}

/// What came of a body.
#[derive(Debug, PartialEq, Eq)]
pub enum Reduced<'a> {
    Whole(&'a [u8]),
    /// The start of a body that broke off, or stopped being JSON.
    Partial(&'a [u8]),
    Oversized,
}

/// The value that is being read, unless that is a container which was entered.
#[derive(Debug, Clone, Copy)]
enum Leaf {
    /// `start` is where the kept text begins in the output, and `room` how long it may get.
    String {
        start: usize,
        room: usize,
        is_prose: bool,
    },
    Scalar {
        room: usize,
    },
    /// A skipped container, and what to write in its place.
    Summarized(fn(&Skipper) -> String),
}

#[derive(Debug, Clone, Copy)]
struct Level {
    shape: &'static Shape,
    is_object: bool,
}

#[derive(Debug)]
pub struct Reducer {
    walker: JsonWalker,
    reduction: Reduction,
}

#[derive(Debug)]
struct Reduction {
    root: &'static Shape,
    levels: SmallVec<[Level; 4]>,
    leaf: Option<Leaf>,
    out: BoundedBuf,
    max_string: usize,
    prose_room: usize,
    prose_cut: bool,
    samples_other_keys: bool,
}

impl Reducer {
    /// Strings keep enough to decode to `max_string` bytes, and prose all that `prose_room` holds.
    pub fn new(root: &'static Shape, max_string: usize, prose_room: usize) -> Self {
        let reduction = Reduction {
            root,
            levels: SmallVec::new(),
            leaf: None,
            out: BoundedBuf::default(),
            // An escape takes up to six bytes, and names such as an error's type must stay whole.
            max_string: max_string.max(2 * MAX_SCALAR).saturating_mul(6),
            prose_room,
            prose_cut: false,
            samples_other_keys: false,
        };
        Self { walker: JsonWalker::default(), reduction }
    }

    /// Also keeps a [sample](Shape::Sample) of each top-level member that the shape does not name.
    pub fn sampling_other_keys(mut self) -> Self {
        self.reduction.samples_other_keys = true;
        self
    }

    pub fn feed(&mut self, bytes: &[u8], memory: &mut MemoryReservation) {
        self.walker.feed(bytes, &mut Writer { to: &mut self.reduction, memory, listener: &mut () });
    }

    /// Reads up to the end of the first value, or to what breaks it, and returns the rest.
    pub fn feed_value<'a>(
        &mut self,
        bytes: &'a [u8],
        memory: &mut MemoryReservation,
        listener: &mut impl ProseListener,
    ) -> &'a [u8] {
        self.walker.feed_value(bytes, &mut Writer { to: &mut self.reduction, memory, listener })
    }

    pub fn is_complete(&self) -> bool {
        self.walker.is_complete()
    }

    /// The body is not JSON.
    pub fn is_broken(&self) -> bool {
        self.walker.is_broken()
    }

    pub fn result(&self) -> Reduced<'_> {
        match self.reduction.out.bytes() {
            None => Reduced::Oversized,
            Some(json) if self.is_complete() => Reduced::Whole(json),
            Some(json) => Reduced::Partial(json),
        }
    }

    /// Some of the model's text is missing from the result.
    pub fn prose_cut(&self) -> bool {
        self.reduction.prose_cut
    }

    pub fn release(&mut self, memory: &mut MemoryReservation) {
        self.reduction.out.release(memory);
    }
}

impl Reduction {
    /// `None` for a value that is not wanted.
    fn shape_of_value(&mut self, key: &[u8], kind: JsonKind) -> Option<&'static Shape> {
        let Some(&Level { shape, is_object }) = self.levels.last() else { return Some(self.root) };
        // Prose stops short of the limit, to leave room for the counts that follow it.
        let is_prose = matches!(shape, Shape::Prose);
        let crowded = is_prose && self.out.len() > self.prose_room + STRUCTURE_ROOM / 2;
        if crowded || self.levels.len() == MAX_DEPTH {
            self.prose_cut |= is_prose;
            return None;
        }
        match shape {
            _ if is_object => shape.member(key).or_else(|| {
                let is_top = self.levels.iter().filter(|level| level.is_object).count() == 1;
                (self.samples_other_keys && is_top && key.len() <= MAX_KEY)
                    .then_some(&Shape::Sample)
            }),
            Shape::Fields(_) | Shape::Union(_) => (kind == JsonKind::Object).then_some(shape),
            _ => Some(shape),
        }
    }

    fn begin_string(&self, shape: &Shape) -> Leaf {
        let start = self.out.len();
        let room = match shape {
            Shape::Prose => self.prose_room.saturating_sub(start).max(PROSE_SAMPLE),
            Shape::Sample => PROSE_SAMPLE,
            _ => self.max_string,
        };
        Leaf::String { start, room, is_prose: matches!(shape, Shape::Prose) }
    }
}

struct Writer<'a, L> {
    to: &'a mut Reduction,
    memory: &'a mut MemoryReservation,
    listener: &'a mut L,
}

impl<L> Writer<'_, L> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.to.out.push(bytes, self.to.prose_room + STRUCTURE_ROOM, self.memory);
    }

    /// Writes the comma and the key that go before a kept value.
    fn write_label(&mut self, key: &[u8]) {
        let Some(&Level { is_object, .. }) = self.to.levels.last() else { return };
        if !matches!(self.to.out.bytes(), Some([.., b'{' | b'['])) {
            self.write(b",");
        }
        if is_object {
            [b"\"", key, b"\":"].into_iter().for_each(|part| self.write(part));
        }
    }
}

impl<L: ProseListener> JsonVisitor for Writer<'_, L> {
    fn enter(&mut self, key: &[u8], kind: JsonKind) -> bool {
        use JsonKind::{Array, Null, Object, Scalar};
        let Some(shape) = self.to.shape_of_value(key, kind) else { return false };
        self.write_label(key);
        let leaf = match (shape, kind) {
            (Shape::Length, Array) => Leaf::Summarized(|it| it.elements().to_string()),
            (Shape::Batch, Array) => Leaf::Summarized(|it| it.inputs().to_string()),
            (Shape::Sample, Object | Array) => {
                Leaf::Summarized(|it| if it.has_text() { r#""text""# } else { "null" }.into())
            }
            (Shape::Length | Shape::Batch, _) => {
                self.write(b"null");
                return false;
            }
            (_, Object | Array) => {
                self.write(if kind == Object { b"{" } else { b"[" });
                self.to.levels.push(Level { shape, is_object: kind == Object });
                return true;
            }
            (_, JsonKind::String) => {
                self.write(b"\"");
                self.to.begin_string(shape)
            }
            (_, Null | Scalar) => Leaf::Scalar { room: MAX_SCALAR },
        };
        self.to.leaf = Some(leaf);
        !matches!(leaf, Leaf::Summarized(_))
    }

    fn text(&mut self, bytes: &[u8]) {
        let kept = match &mut self.to.leaf {
            &mut Some(Leaf::String { start, room, is_prose }) => {
                // One byte more than fits shows that the string was cut.
                let left = (start + room + 1).saturating_sub(self.to.out.len());
                if is_prose && bytes.len() >= left {
                    // The listener has seen nothing of a string that fitted until now.
                    let earlier = self.to.out.bytes().filter(|_| left > 0);
                    earlier.inspect(|out| self.listener.feed(&out[start..]));
                    self.listener.feed(bytes);
                }
                bytes.len().min(left)
            }
            Some(Leaf::Scalar { room }) => {
                let kept = bytes.len().min(*room);
                *room -= kept;
                kept
            }
            Some(Leaf::Summarized(_)) | None => 0,
        };
        self.write(&bytes[..kept]);
    }

    fn leave(&mut self) {
        match self.to.leaf.take() {
            Some(Leaf::String { start, room, is_prose }) => {
                if let Some(out) = self.to.out.bytes().filter(|out| out.len() > start + room) {
                    self.to.out.truncate(start + whole_start(&out[start..start + room]));
                    if is_prose {
                        self.listener.end(start);
                        self.to.prose_cut = true;
                    }
                }
                self.write(b"\"");
            }
            Some(Leaf::Scalar { .. } | Leaf::Summarized(_)) => {}
            None => {
                let is_object = self.to.levels.pop().is_some_and(|level| level.is_object);
                self.write(if is_object { b"}" } else { b"]" });
            }
        }
    }

    fn skipped(&mut self, skipper: &Skipper) {
        if let Some(Leaf::Summarized(summary)) = self.to.leaf.take() {
            self.write(summary(skipper).as_bytes());
        }
    }
}
