//! The types and constants that the client's side and the upstream's side both use.

pub mod client;
pub mod constants;
pub mod context;
pub mod failure;
pub mod headers;
pub mod idle_timeout;
pub mod limiter;
pub mod location;
pub mod observer;
pub mod pacer;
pub mod request_body;
pub mod stats;
