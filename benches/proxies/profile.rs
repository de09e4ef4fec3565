//! The shape of a load, and the bytes that it sends.

use serde_json::json;
use streamtap::unstable::simulate::Chat;

pub const MODEL: &str = "Qwen/Qwen3-30B-A3B-Instruct";
const WORDS: [&str; 7] = [" the", " quick", " measurement", ",", " of", " tokens", ".\n"];
/// Each request's number replaces this, so that every prompt has an ending of its own. The server
/// knows a request by it, since a gateway passes on no headers.
const NUMBER: &str = "##########";
const BEFORE_NUMBER: &str = "No. ";
const HEAD: &str = "HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nServer: bench\r\n";

pub const END_OF_CHUNKS: &[u8] = b"0\r\n\r\n";
pub const END_OF_WHOLE_REPLY: &[u8] = b"}}";
/// Only token events have it, so counting it counts them.
pub const TOKEN_MARKER: &[u8] = b"\"delta\":{\"";

#[derive(Clone, Copy)]
pub struct LoadProfile {
    pub streams: usize,
    pub events_per_second: u32,
    /// Events sent back to back, as a server does for the streams of one batch.
    pub burst: u32,
    pub tokens: usize,
    pub prompt_bytes: usize,
    pub protocol: ClientProtocol,
    pub reply: Reply,
    pub arrival: Arrival,
    pub is_throttled: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientProtocol {
    Http1,
    Http1OverTls,
    /// In cleartext, with a hundred streams on each connection.
    Http2,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    Stream,
    /// At once and not streamed. Each reply then counts as one event, timed from its request.
    Whole,
    /// The server reads each request and sends nothing, not even headers.
    Never,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    /// Streams begin and end at different times.
    Spread,
    /// All streams end, and begin again, within one round of tokens.
    InStep,
    /// All connections are opened at once.
    AtOnce,
}

pub struct Payloads {
    body: Vec<u8>,
    number_at: usize,
    pub stream_head: Vec<u8>,
    /// The first token is reasoning, so that the record's reasoning time is exactly one gap.
    pub reasoning: Vec<u8>,
    pub answers: Vec<Vec<u8>>,
    pub ending: Vec<u8>,
    pub whole_reply: Vec<u8>,
}

fn chunk(data: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}

pub fn request_number(end_of_body: &[u8]) -> Option<usize> {
    let start = memchr::memmem::rfind(end_of_body, BEFORE_NUMBER.as_bytes())? + BEFORE_NUMBER.len();
    str::from_utf8(end_of_body.get(start..start + NUMBER.len())?).ok()?.parse().ok()
}

impl Payloads {
    pub fn new(profile: LoadProfile) -> Self {
        let id = format!("chatcmpl-{:032x}", fastrand::u128(..));
        let chat = Chat::new(MODEL).with_id(id.clone());
        let line =
            "Say \"why\" the sky is blue, in plain words, and then say it again at length.\n";
        let prompt = line.repeat(profile.prompt_bytes / (line.len() + 3)) + BEFORE_NUMBER + NUMBER;
        let messages = json!([{"role": "user", "content": prompt}]);
        let body =
            json!({"messages": messages, "model": MODEL, "stream": profile.reply != Reply::Whole});
        let body = body.to_string();

        let prompt_tokens = profile.prompt_bytes as u64 / 4;
        let last =
            [chat.finish("stop"), chat.usage(prompt_tokens, profile.tokens as u64), Chat::DONE];
        let message = json!({"role": "assistant", "content": WORDS.concat()});
        let whole = json!({
            "id": id, "object": "chat.completion", "created": 1_767_225_600, "model": MODEL,
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": WORDS.len()},
        });
        let (whole, length) = (whole.to_string(), whole.to_string().len());
        let streaming =
            "Content-Type: text/event-stream; charset=utf-8\r\nTransfer-Encoding: chunked";
        Self {
            number_at: body.find(NUMBER).unwrap(),
            body: body.into(),
            stream_head: format!("{HEAD}{streaming}\r\n\r\n").into(),
            reasoning: chunk(&chat.reasoning("Hm")),
            answers: WORDS.map(|word| chunk(&chat.content(word))).into(),
            ending: [last.map(|event| chunk(&event)).concat(), END_OF_CHUNKS.into()].concat(),
            whole_reply: format!(
                "{HEAD}Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{whole}"
            )
            .into(),
        }
    }

    pub fn body(&mut self, number: usize) -> &[u8] {
        let digits = format!("{number:010}");
        self.body[self.number_at..][..NUMBER.len()].copy_from_slice(digits.as_bytes());
        &self.body
    }
}
