//! The two paths that a response's body can take to the client.
//!
//! [`Relay`] copies a chunked HTTP/1.1 body between the two sockets. Every other body is a
//! [`ResponseBody`], which hyper reads and writes. Both report to the same [`Exchange`].
//! What they assume of hyper is listed, and tested, in [`hyper_assumptions`].

mod body;
mod exchange;
mod executor;
mod handoff;
mod hyper_assumptions;
pub mod poll_epoch;
mod relay;
mod source;
mod write_tracker;

pub use body::ResponseBody;
pub use exchange::Exchange;
pub use executor::StreamExecutor;
pub use handoff::Handoff;
pub use relay::{ChunkedReader, Relay, RelayEnd, chunked};
pub use source::BodySource;
pub use write_tracker::TrackedBuf;
