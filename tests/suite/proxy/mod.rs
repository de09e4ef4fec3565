//! The guarantees about traffic, checked against the real binary.

mod client_timeouts;
mod diagnostics;
mod disconnects;
mod goaway;
mod http2;
mod http2_frames;
mod limits;
mod pool;
mod randomised;
mod rejections;
mod relay;
mod shutdown;
mod timestamps;
mod tls;
mod transparency;
mod waiting;
