//! Requests go through the real prompt reader, to an engine whose counts the test gives.

mod blame;
mod prefixes;
mod sessions;

use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::dialect::read_whole_prompt;
use crate::record::{Api, Micros, Prefix, SessionSource};

/// Words that no other seed repeats.
fn prose(seed: u64, bytes: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let letter = |_| if random.u8(..6) == 0 { ' ' } else { random.lowercase() };
    (0..bytes).map(letter).collect()
}

fn message(role: &str, content: &str) -> Value {
    json!({ "role": role, "content": content })
}

/// The body of a conversation's `turn`, counted from 1. Every message has 400 bytes.
fn chat(system: &str, conversation: u64, turn: u64) -> Value {
    let history = (0..2 * turn - 1).map(|at| {
        message(
            if at % 2 == 0 { "user" } else { "assistant" },
            &prose(conversation * 1000 + at, 400),
        )
    });
    let messages: Vec<_> = std::iter::once(message("system", system)).chain(history).collect();
    json!({ "model": "m", "messages": messages })
}

fn tokens_in(body: &Value) -> u64 {
    body.to_string().len() as u64 / 4
}

struct Call {
    api: Api,
    body: Value,
    cached: Option<u64>,
    input: Option<u64>,
    replica: &'static str,
    claim: Option<SessionClaim>,
    fails: bool,
    upstream: usize,
    credential: u32,
    edit: Box<dyn FnOnce(&mut Record)>,
}

fn call(body: Value) -> Call {
    let input = Some(tokens_in(&body));
    Call {
        api: Api::OpenAiChat,
        body,
        cached: None,
        input,
        replica: "a",
        claim: None,
        fails: false,
        upstream: 0,
        credential: 0,
        edit: Box::new(|_| {}),
    }
}

impl Call {
    fn cached(self, tokens: u64) -> Self {
        Self { cached: Some(tokens), ..self }
    }

    fn edited(self, edit: impl FnOnce(&mut Record) + 'static) -> Self {
        Self { edit: Box::new(edit), ..self }
    }

    fn written(self, tokens: u64) -> Self {
        self.edited(move |record| record.cache_write_tokens = Some(tokens))
    }

    fn on(self, replica: &'static str) -> Self {
        Self { replica, ..self }
    }

    fn in_session(self, id: &str) -> Self {
        let source = SessionSource::Header;
        let claim =
            SessionClaim { id: id.into(), source, thread: None, main_line_has_tools: false };
        Self { claim: Some(claim), ..self }
    }
}

/// A request takes one second, and the next begins two seconds after it.
struct Traffic {
    analyzer: ConversationAnalyzer,
    now: Instant,
}

impl Traffic {
    fn new() -> Self {
        Self::with(&Settings::default())
    }

    fn with(settings: &Settings) -> Self {
        Self { analyzer: ConversationAnalyzer::new(settings), now: Instant::now() }
    }

    fn start(&mut self, call: Call) -> (TrackedRequest, Record) {
        let mut record = Record::new(call.api, jiff::Timestamp::UNIX_EPOCH, "i".into(), "p".into());
        record.request_model = call.body["model"].as_str().map(Into::into);
        record.duration_ms = Micros::from_millis(1000);
        record.outcome = if call.fails { Outcome::HttpError } else { Outcome::Completed };
        if !call.fails {
            (record.input_tokens, record.cached_input_tokens) = (call.input, call.cached);
            record.response_id = Some(format!("id_{}", record.span_id).into());
        }
        (call.edit)(&mut record);
        let mut request = TrackedRequest::new(&record, self.now);
        request.engine.upstream = call.upstream;
        request.conversation = read_whole_prompt(call.api, call.body.to_string().as_bytes());
        request.conversation.session = call.claim.or(request.conversation.session);
        request.conversation.credential = call.credential;
        self.analyzer.started(&mut request);
        request.engine.replica = Some(call.replica.into());
        (request, record)
    }

    fn output(&mut self, request: &mut TrackedRequest) {
        request.first_output = Some(request.start + Duration::from_millis(500));
        self.analyzer.first_output(request);
    }

    fn finish(&mut self, (mut request, mut record): (TrackedRequest, Record)) -> Record {
        if record.outcome == Outcome::Completed && request.first_output.is_none() {
            self.output(&mut request);
        }
        self.analyzer.finished(&request, &mut record);
        self.now += Duration::from_secs(3);
        record
    }

    fn send(&mut self, call: Call) -> Record {
        let open = self.start(call);
        self.finish(open)
    }

    fn prefix(&mut self, call: Call) -> Prefix {
        self.send(call).prefix.unwrap()
    }
}
