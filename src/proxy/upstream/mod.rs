//! The upstream's side: connects, pools connections and sends requests.

mod body;
mod client;
mod error;
mod head_boundary;
mod http1;
mod http2;
mod keep_alive;
mod pool;
mod replay;

pub use body::UpstreamBody;
pub use client::{UpstreamClient, UpstreamResponse};
pub use error::UpstreamError;
pub use http1::Http1Connection;
pub use keep_alive::KeepAliveEstimator;
pub use pool::{Http1Pool, ReuseHint};
