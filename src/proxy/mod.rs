//! The reverse proxy: it forwards traffic unchanged, and shows the bytes to an observer.
//!
//! Each module imports only those below it:
//!
//! | Module | Job |
//! |---|---|
//! | `downstream` | Accepts client connections and serves HTTP on them. |
//! | `forward` | Takes one request from its headers to its response's headers. |
//! | `response` | The two paths of a response's body: through hyper, or through the relay. |
//! | `upstream` | Connects to the upstream, pools connections and sends requests. |
//! | `common` | The types and constants that all of them use. |
//!
//! A request stays on the thread that its client's connection was given. With HTTP/1 on both
//! sides, the task that reads an event also writes it.

mod common;
mod downstream;
mod forward;
mod response;
mod tunnel;
mod upstream;

pub use common::context::{Certificates, ProxyContext};
pub use common::failure::{Failure, FailureKind};
pub use common::limiter::ConnectionLimiter;
pub use common::observer::{ExchangeEnd, MakeObserver, Observer, Side, TunnelObserver};
pub use common::stats::{ConnectionStats, RefusalReason};
pub use downstream::accept;
pub use response::chunked;
