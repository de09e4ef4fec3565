//! What each API's events mean: bytes in, neutral signals out. Nothing here knows the time.
//!
//! A reader is a pure function of one event, and what it makes of a text depends only on whether
//! the text is empty. [`Template`](crate::tap::Template) and [`CachedEvent`] rely on both. What
//! depends on earlier events is left to the [`EventFilter`].

mod anthropic;
mod bedrock_converse;
mod bedrock_invoke;
mod cached;
mod chat;
mod cohere;
mod completions;
mod error;
mod event;
mod fields;
mod filter;
mod finish;
mod foreign;
mod gemini;
mod images;
mod interactions;
mod llamacpp;
mod markers;
mod ollama;
mod openai_usage;
mod output_kind;
mod path;
mod pooling;
mod probe;
mod prompt;
mod request;
mod responses;
mod responses_websocket;
mod sglang;
mod speech;
mod tgi;
mod transcription;
mod triton;
mod usage;
mod vllm;

use std::cmp::Reverse;
use std::sync::LazyLock;

use ahash::AHashMap;
use http::HeaderMap;

pub use cached::CachedEvent;
pub use error::{ERROR_BODY, identifier, read_error_body, read_error_headers};
pub use event::{Banner, Delta, Event, OutputPart};
use event::{ItemEvent, ToolCall};
pub use filter::{Caching, EventFilter};
pub use finish::{classify_finish, is_failure, is_pause};
pub use foreign::foreign_keys;
pub use markers::{REASONING_TAGS, TOOL_CALL_MARKERS};
pub use output_kind::{FieldRoles, OutputKind};
pub use path::is_known_not_to_be_inference;
pub use probe::RequestProbe;
pub use prompt::PromptReader;
#[cfg(test)]
pub use prompt::read_whole_prompt;
pub use request::{Request, model_name};
pub use responses_websocket::{ENVELOPE, Envelope, MessageRole};
pub use usage::Usage;

use crate::record::{Api, Modality};
use crate::tap::{Json, Shape, media_type};

/// Reads one JSON object: an event, or a whole reply.
type ReadEvent = for<'a> fn(&mut Json<'a>, &mut Event<'a>);
/// Takes an event out of the envelope that it is sent in.
type Unwrap = fn(&[u8]) -> Option<Vec<u8>>;

pub struct Dialect {
    pub api: Api,
    /// The endings of the paths that speak it.
    paths: &'static [&'static str],
    /// A further condition on those paths. Meeting one wins over another API's equal ending.
    accepts: Option<fn(&str) -> bool>,
    read: ReadEvent,
    /// What `read` needs of a reply that is not streamed.
    pub reply: &'static Shape,
    /// Takes the counts and times that some servers put in the response's headers.
    pub read_headers: fn(&HeaderMap, &mut Event<'_>),
    pub unwrap: Option<Unwrap>,
    /// By media type, in lower case: the replies that are not JSON by design.
    raw_body: fn(&str) -> Option<RawBody>,
    /// A stream has a finish reason or a closing event, and so one without was cut short.
    pub marks_end: bool,
    /// Other APIs that are served at these paths, each with the keys that only its replies have.
    twins: &'static [(Api, &'static [&'static str])],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RawBody {
    /// There is nothing in it to read.
    Opaque,
    /// It can be timed as it arrives.
    Audio,
}

/// Every API, in the order of [`Api::ALL`].
static TABLE: [Dialect; Api::ALL.len()] = [
    chat::DIALECT,
    completions::DIALECT,
    responses::DIALECT,
    anthropic::DIALECT,
    gemini::DIALECT,
    ollama::CHAT,
    ollama::GENERATE,
    llamacpp::DIALECT,
    sglang::DIALECT,
    tgi::DIALECT,
    pooling::EMBEDDINGS,
    pooling::RERANK,
    pooling::POOLING,
    bedrock_converse::DIALECT,
    bedrock_invoke::DIALECT,
    interactions::DIALECT,
    cohere::DIALECT,
    triton::DIALECT,
    vllm::DIALECT,
    transcription::DIALECT,
    speech::DIALECT,
    images::DIALECT,
];

/// The endings of all paths by their last bytes, each before those that it wins over.
static ENDINGS: LazyLock<AHashMap<[u8; 4], Vec<PathEnding>>> = LazyLock::new(|| {
    let all = TABLE.iter().flat_map(|it| it.paths.iter().map(move |&ending| (ending, it)));
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|(ending, it)| Reverse((ending.len(), it.accepts.is_some(), it.api)));
    let mut by_end = AHashMap::<_, Vec<_>>::new();
    for (ending, dialect) in all {
        let end = ending.as_bytes().last_chunk().expect("no ending is shorter");
        by_end.entry(*end).or_default().push((ending, dialect));
    }
    by_end
});

type PathEnding = (&'static str, &'static Dialect);

impl Dialect {
    const fn new(api: Api, read: ReadEvent, reply: &'static Shape) -> Self {
        Self {
            api,
            paths: &[],
            accepts: None,
            read,
            reply,
            read_headers: |_, _| {},
            unwrap: None,
            raw_body: |_| None,
            marks_end: true,
            twins: &[],
        }
    }

    pub fn of(api: Api) -> &'static Self {
        &TABLE[api as usize]
    }

    /// The API with the longest ending that `path` has.
    pub fn at(path: &str) -> Option<Api> {
        let endings = ENDINGS.get(path.as_bytes().last_chunk()?)?;
        let (_, dialect) = endings.iter().find(|(ending, dialect)| {
            path.ends_with(ending) && dialect.accepts.is_none_or(|accepts| accepts(path))
        })?;
        Some(dialect.api).filter(|_| !is_known_not_to_be_inference(path))
    }

    /// Tells apart the APIs that share a path, by a reply or its first event.
    pub fn refine(&'static self, reply: &str) -> &'static Self {
        if self.twins.is_empty() {
            return self;
        }
        let mut found = None;
        Json::new(reply).each(|json| {
            json.object(|_, key| {
                let twin = self.twins.iter().find(|(_, keys)| keys.contains(&key));
                // A reply with choices is OpenAI's, whatever else it has.
                if key == "choices" || found.is_none() {
                    found = twin.map(|&(api, _)| api).or((key == "choices").then_some(self.api));
                }
            });
        });
        found.map_or(self, Self::of)
    }

    /// Fills `event`. Returns false if the JSON was broken, and then `event` means nothing.
    pub fn read<'a>(&self, json: &mut Json<'a>, event: &mut Event<'a>) -> bool {
        match json.peek() {
            // OpenAI's closing event, which gateways add to the other APIs too.
            Some(b'[') if !event.whole && json.source().trim_ascii() == "[DONE]" => {
                event.last = true;
                return true;
            }
            Some(b'{') => (self.read)(json, event),
            Some(b'[') => self.read_batch(json, event),
            // Some gateways send `null` to keep a connection alive.
            _ => return json.raw() == "null" && json.ended_well(),
        }
        json.ended_well()
    }

    /// The native endpoints answer a list of prompts with a list of replies, one for each choice.
    fn read_batch<'a>(&self, json: &mut Json<'a>, event: &mut Event<'a>) {
        let (mut total, mut position) = (Usage::default(), 0);
        json.each(|json| {
            let known = event.deltas.len();
            (self.read)(json, event);
            for delta in &mut event.deltas[known..] {
                (delta.choice, delta.running) = (position, None);
            }
            total.add(&std::mem::take(&mut event.usage), position % event.choices_per_prompt == 0);
            position = position.saturating_add(1);
        });
        (event.usage, event.usage_is_per_choice) = (total, false);
        // Text Embeddings Inference answers with a bare array of vectors or scores.
        event.opaque_output |= self.api.modality() == Modality::Vectors;
    }

    /// `None` for a reply that is JSON, or a stream of it.
    pub fn raw_body(&self, headers: &HeaderMap) -> Option<RawBody> {
        (self.raw_body)(&str::from_utf8(media_type(headers)).ok()?.to_ascii_lowercase())
    }
}

fn header_number<T: std::str::FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    headers.get(name)?.to_str().ok()?.trim().parse().ok()
}
