//! What the tests share: the real binary, and peers that speak raw HTTP/1.

mod peer;
mod process;
pub mod tls;
pub mod websocket;

use std::time::{Duration, Instant};

pub use peer::{Message, Peer, RawServer};
pub use process::{Launch, RELAY_VARIABLE, Streamtap, relay_is_off};

/// Only a test that fails waits this long.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

/// More than a client's kernel takes unread, and less than the proxy's kernel will queue for it.
pub const LARGER_THAN_RECEIVE_BUFFER: usize = 300_000;

/// Polls until `probe` finds something, and panics if it never does.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TEST_TIMEOUT;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub const CHAT_REQUEST: &str =
    r#"{"model":"m","stream":true,"messages":[{"role":"user","content":"Hi"}]}"#;
pub const TOKEN: &str = "data: {\"id\":\"c\",\"model\":\"m\",\"choices\":[{\"index\":0,\"delta\":{\"content\":\"a\"}}]}\n\n";
pub const FINISH: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";
pub const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";
