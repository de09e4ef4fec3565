//! Decompresses a copy of a body and cuts it into events. It does not know what they mean.

mod array;
mod audio;
mod canonical;
mod decode;
mod eventstream;
mod frame;
mod framing;
mod json;
mod lines;
mod memory;
mod multipart;
mod reduce;
mod skip;
mod sse;
mod template;
mod text;
mod validate;
mod walk;
mod websocket;

pub use canonical::{count_escapes, decode_canonical};
pub use decode::{DecodeError, Decoder};
pub use frame::Frame;
pub use framing::{Framer, Framing, media_type};
pub use json::Json;
pub use memory::{BoundedBuf, MemoryBudget, MemoryReservation};
pub use multipart::FormScanner;
pub use reduce::{ProseListener, Reduced, Reducer, Shape};
pub use template::{RunningCount, Template, TemplateMatch};
pub use text::{Text, TextAssembler};
pub use validate::JsonValidator;
pub use walk::{JsonKind, JsonVisitor, JsonWalker};
pub use websocket::{MessagePart, MessageReader};
