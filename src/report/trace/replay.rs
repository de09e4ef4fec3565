//! The requests of a replay, with their lengths, times and shared prefixes.
//!
//! A log is in the order of ending and a trace in the order of arrival, so every request is held
//! in memory, as a few numbers.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};

use crate::diagnosis::{PrefixTree, PromptId};
use crate::record::{Finish, Micros, Modality, Note, Outcome, Record, SpanId};
use crate::stats::{finish, is_exact};
use crate::text::clip;

/// About 2 GB of memory.
pub const MAX_REQUESTS: usize = 10_000_000;
/// Requests that the filters leave out are kept up to this number, since they can link the
/// prefixes of selected ones.
const MAX_UNSELECTED: usize = 1_000_000;
/// Above any model's context. A larger count is corrupt, and would fill the disk with ids.
const MAX_TOKENS: u64 = 1 << 24;
const MAX_MODELS: usize = 1000;
const MAX_MODEL_NAME_BYTES: usize = 256;
/// How many earlier requests are searched for one that could have supplied a cached prefix.
const MAX_CANDIDATES: usize = 256;
/// The usual figure for English text, for logs with no token count at all.
const DEFAULT_BYTES_PER_TOKEN: f64 = 4.0;

/// Why a request is not in the trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Omission {
    NoGeneration,
    NotAccepted,
    ImplausibleLength,
    OverLimit,
}

/// What was estimated about a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Estimation {
    InputFromBytes,
    OutputCountedByProxy,
    OutputFromMean,
    NoOutput,
    PrefixFromCachedCount,
    PrefixUnknown,
}

pub struct TraceRequest {
    /// In microseconds since 1970.
    pub start: i64,
    pub duration: Micros,
    pub ttft: Option<Micros>,
    pub think_time: Option<Micros>,
    /// Equal for the requests of one session, and never written out.
    pub session: u64,
    pub model: usize,
    /// Both are 0 until an estimate takes the place of a missing count.
    pub input: u32,
    pub output: u32,
    pub streamed: bool,
    pub finish: Option<Finish>,
    selected: bool,
    span_id: SpanId,
    /// The earlier request that it shares a prefix with, or else its session's previous turn.
    parent: Option<SpanId>,
    /// `None` when the prompt was not analysed.
    shared: Option<u32>,
    cached: u32,
    request_bytes: u32,
}

#[derive(Default)]
pub struct Model {
    pub name: String,
    pub requests: u64,
    /// Sums over the requests that have the count, from which the others' are estimated.
    input_tokens: f64,
    input_bytes: f64,
    output_tokens: f64,
    outputs: f64,
}

#[derive(Default)]
pub struct ReplayBuilder {
    replay: Replay,
    model_indexes: HashMap<String, usize>,
    unselected: usize,
    hasher: RandomState,
}

#[derive(Default)]
pub struct Replay {
    pub block_size: u32,
    /// What the gaps between arrivals are divided by.
    pub speed: f64,
    pub models: Vec<Model>,
    pub omissions: BTreeMap<Omission, u64>,
    pub estimations: BTreeMap<Estimation, u64>,
    pub tree: PrefixTree,
    /// The input tokens that are shared with an earlier prompt, before rounding to blocks.
    pub shared_tokens: u64,
    requests: Vec<TraceRequest>,
    prompts: Vec<PromptId>,
}

fn omission(record: &Record) -> Option<Omission> {
    let refused = matches!(
        record.outcome,
        Outcome::HttpError | Outcome::Rejected | Outcome::Unreachable | Outcome::Redirected
    );
    if record.api.modality() != Modality::Text || record.notes.contains(Note::Background) {
        Some(Omission::NoGeneration)
    } else if refused {
        Some(Omission::NotAccepted)
    } else {
        let longest = record.input_tokens.max(record.output_tokens);
        (longest > Some(MAX_TOKENS)).then_some(Omission::ImplausibleLength)
    }
}

fn tokens(count: u64) -> u32 {
    count.min(MAX_TOKENS) as u32
}

fn estimations(record: &Record) -> impl Iterator<Item = Estimation> {
    let input = record.input_tokens.unwrap_or(0) == 0;
    let output = match record.output_tokens {
        None if record.outcome == Outcome::Completed => Some(Estimation::OutputFromMean),
        None | Some(0) => Some(Estimation::NoOutput),
        Some(_) if record.token_source.is_none_or(is_exact) => None,
        Some(_) => Some(Estimation::OutputCountedByProxy),
    };
    let prefix = match (shared_tokens(record), record.cached_input_tokens) {
        (Some(_), _) => None,
        (None, Some(_)) => Some(Estimation::PrefixFromCachedCount),
        (None, None) => Some(Estimation::PrefixUnknown),
    };
    [input.then_some(Estimation::InputFromBytes), output, prefix].into_iter().flatten()
}

/// `None` when the record does not say how much of its prompt was seen before.
fn shared_tokens(record: &Record) -> Option<u64> {
    let prefix = record.prefix.as_ref()?;
    prefix.longest_shared().map(|(_, tokens)| tokens).or(prefix.reusable_tokens.map(|_| 0))
}

impl ReplayBuilder {
    pub fn add(&mut self, record: &Record, selected: bool) {
        let parent =
            record.prefix.as_ref().and_then(|prefix| prefix.longest_shared()).map(|(id, _)| id);
        if selected {
            let is_full = self.replay.requests.len() - self.unselected >= MAX_REQUESTS;
            if let Some(reason) = omission(record).or(is_full.then_some(Omission::OverLimit)) {
                *self.replay.omissions.entry(reason).or_default() += 1;
                return;
            }
            estimations(record)
                .for_each(|kind| *self.replay.estimations.entry(kind).or_default() += 1);
        } else if parent.is_some() && self.unselected < MAX_UNSELECTED {
            self.unselected += 1;
        } else {
            return;
        }
        let session = record.session.as_ref();
        let request = TraceRequest {
            start: record.start.as_microsecond(),
            duration: record.duration_ms,
            ttft: record.ttft_ms,
            think_time: session.and_then(|session| session.think_ms),
            // An inferred session is named after its first request, which has no `session` itself.
            session: match session {
                Some(session) => self.hasher.hash_one(&*session.id),
                None => self.hasher.hash_one(&*record.span_id.to_string()),
            },
            model: if selected { self.count_model(record) } else { 0 },
            input: tokens(record.input_tokens.unwrap_or(0)),
            output: match record.output_tokens {
                None if record.outcome == Outcome::Completed => 0,
                count => tokens(count.unwrap_or(0).max(1)),
            },
            streamed: record.streamed || record.asked_for_stream(),
            finish: finish(record),
            selected,
            span_id: record.span_id,
            parent: parent.or(session.and_then(|session| session.previous_span_id)),
            shared: shared_tokens(record).map(tokens),
            cached: tokens(record.cached_input_tokens.unwrap_or(0)),
            request_bytes: record.request_bytes.try_into().unwrap_or(u32::MAX),
        };
        self.replay.requests.push(request);
    }

    fn count_model(&mut self, record: &Record) -> usize {
        let models = &mut self.replay.models;
        let mut name = clip(record.model().unwrap_or("unknown"), MAX_MODEL_NAME_BYTES);
        if models.len() >= MAX_MODELS && !self.model_indexes.contains_key(name) {
            name = "other";
        }
        let index = *self.model_indexes.entry(name.into()).or_insert_with(|| {
            models.push(Model { name: name.into(), ..Model::default() });
            models.len() - 1
        });
        let model = &mut models[index];
        model.requests += 1;
        if let Some(input) = record.input_tokens.filter(|&n| n > 0 && record.request_bytes > 0) {
            model.input_tokens += input as f64;
            model.input_bytes += record.request_bytes as f64;
        }
        if let Some(output) = record.output_tokens {
            model.output_tokens += output as f64;
            model.outputs += 1.0;
        }
        index
    }

    pub fn finish(self, block_size: u32) -> Replay {
        let mut replay = Replay { block_size, ..self.replay };
        replay.requests.sort_by_key(|request| request.start);
        for request in replay.requests.iter_mut().filter(|request| request.selected) {
            replay.models[request.model].estimate_lengths(request);
        }
        replay.link_prompts();
        replay
    }
}

impl Model {
    fn estimate_lengths(&self, request: &mut TraceRequest) {
        let rounded = |count: f64| tokens(count.round() as u64).max(1);
        if request.input == 0 {
            let known = self.input_tokens > 0.0;
            let bytes_per_token =
                if known { self.input_bytes / self.input_tokens } else { DEFAULT_BYTES_PER_TOKEN };
            request.input = rounded(f64::from(request.request_bytes) / bytes_per_token);
        }
        if request.output == 0 {
            request.output = rounded(self.output_tokens / self.outputs.max(1.0));
        }
    }
}

/// An earlier prompt, and its length in tokens.
type Candidate = (PromptId, u32);

impl Replay {
    fn link_prompts(&mut self) {
        let mut by_span: HashMap<SpanId, Candidate> = HashMap::with_capacity(self.requests.len());
        let mut recent = vec![VecDeque::<Candidate>::new(); self.models.len().max(1)];
        for request in &self.requests {
            let recent = &mut recent[request.model];
            let (parent, shared) = match request.shared {
                Some(shared) if shared > 0 => {
                    // Requests whose parent is not in the logs still share a prefix with each other.
                    let absent = || (self.tree.add(None, 0), u32::MAX);
                    (request.parent.map(|id| *by_span.entry(id).or_insert_with(absent)), shared)
                }
                _ if request.cached == 0 => (None, 0),
                _ => {
                    let previous_turn = request.parent.and_then(|id| by_span.get(&id).copied());
                    (
                        previous_turn.or_else(|| likeliest_source(recent, request.cached)),
                        request.cached,
                    )
                }
            };
            // Rounding down means that a partial block is never shared.
            let parent = parent.map(|(id, length)| (id, shared.min(length).min(request.input)));
            let blocks = if request.selected { request.input.div_ceil(self.block_size) } else { 0 };
            let prompt =
                self.tree.add(parent.map(|(id, shared)| (id, shared / self.block_size)), blocks);
            self.prompts.push(prompt);
            by_span.insert(request.span_id, (prompt, request.input));
            if request.selected {
                self.shared_tokens += parent.map_or(0, |(_, shared)| u64::from(shared));
                recent.truncate(MAX_CANDIDATES - 1);
                recent.push_front((prompt, request.input));
            }
        }
        self.tree.assign_ids();
    }

    /// In the order of arrival.
    pub fn requests(&self) -> impl Iterator<Item = (&TraceRequest, PromptId)> {
        self.requests
            .iter()
            .zip(self.prompts.iter().copied())
            .filter(|(request, _)| request.selected)
    }
}

/// The shortest earlier prompt that covers the cached tokens, or else the longest.
fn likeliest_source(recent: &VecDeque<Candidate>, cached: u32) -> Option<Candidate> {
    recent.iter().copied().min_by_key(|&(_, length)| (length < cached, length.abs_diff(cached)))
}
