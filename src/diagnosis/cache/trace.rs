//! Requests as a cache sees them: which blocks they use, and when.

use std::collections::BTreeSet;

use ahash::HashMap;

use super::tree::{PrefixTree, PromptId};
use crate::diagnosis::accounting::moment;
use crate::record::{Modality, Record, SpanId, key_of};

/// Routing by prefix asks each of them about every request.
pub const MAX_REPLICAS: u32 = 256;
/// Above any model's context.
const MAX_TOKENS: u64 = 1 << 24;
/// For a server whose cached counts show no block size.
const USUAL_BLOCK_SIZE: u32 = 16;
const MAX_BLOCK_SIZE: u32 = 1024;

/// What a record says of its prompt.
#[derive(Debug, Clone, Copy)]
pub struct PromptUse {
    id: SpanId,
    shared_with: SpanId,
    shared: u32,
    request: CacheRequest,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct CacheRequest {
    /// In milliseconds.
    pub start: f64,
    pub duration: f32,
    pub prompt: PromptId,
    pub input: u32,
    /// Its tokens take room too, until the cache drops them.
    pub output: u32,
    /// As the server reported it.
    pub cached: Option<u32>,
    /// Each model has its own cache on each engine.
    pub model: u32,
    pub engine: u32,
}

impl PromptUse {
    /// `None` for a request whose prompt was not counted, or not compared with others.
    pub fn of(record: &Record) -> Option<Self> {
        let tokens = |count: u64| count.min(MAX_TOKENS) as u32;
        let prefix = record.prefix.as_ref().filter(|_| record.api.modality() == Modality::Text)?;
        let (shared_with, shared) = prefix.longest_shared().unwrap_or((record.span_id, 0));
        // The engine looks into its cache when the request leaves the queue.
        let queued = record.breakdown.and_then(|parts| parts.queue_ms).unwrap_or_default();
        let request = CacheRequest {
            start: moment(record.start, queued),
            duration: record.duration_ms.since(queued).as_millis_f64() as f32,
            prompt: PromptId::default(),
            input: tokens(record.input_tokens.filter(|&count| count > 0)?),
            output: tokens(record.output_tokens.unwrap_or(0)),
            cached: record.cached_input_tokens.map(tokens),
            model: key_of(record.model()) as u32,
            engine: record.engine_key() as u32,
        };
        // The engine may also have kept the last reply, which the prompt repeats.
        let shared = tokens(shared).max(request.cached.filter(|_| shared > 0).unwrap_or(0));
        Some(Self { id: record.span_id, shared_with, shared, request })
    }
}

#[derive(Default)]
pub struct CacheTrace {
    pub tree: PrefixTree,
    /// In the order of their starts.
    pub requests: Vec<CacheRequest>,
    pub block_size: u32,
    /// A Mooncake trace names a prompt's last, partial block. An engine frees that one first.
    pub keeps_partial_blocks: bool,
    /// The size of an engine's cache and its hit rate, by its own account.
    pub reported: (Option<u64>, Option<f64>),
}

impl CacheTrace {
    /// A request that is not selected only links the prefixes of the others.
    pub fn new(mut uses: Vec<(PromptUse, bool)>, reported_block_size: Option<u32>) -> Self {
        uses.sort_by(|a, b| a.0.request.start.total_cmp(&b.0.request.start));
        let cached = uses.iter().filter_map(|(it, _)| it.request.cached);
        let block_size = reported_block_size
            .filter(|size| (1..=MAX_BLOCK_SIZE).contains(size))
            .unwrap_or_else(|| block_size(cached));
        let mut trace = Self { block_size, ..Self::default() };
        let mut prompts = HashMap::<SpanId, (PromptId, u32)>::default();
        for (PromptUse { id, shared_with, shared, request }, is_selected) in uses {
            let parent = (shared >= block_size).then(|| {
                // Requests whose parent is not in the log still share a prefix with each other.
                let absent = || (trace.tree.add(None, 0), u32::MAX);
                let (parent, length) = *prompts.entry(shared_with).or_insert_with(absent);
                (parent, shared.min(length).min(request.input) / block_size)
            });
            let prompt = trace.tree.add(parent, 0);
            prompts.insert(id, (prompt, request.input + request.output));
            trace.requests.extend(is_selected.then_some(CacheRequest { prompt, ..request }));
        }
        trace
    }

    /// Of the model that has the most.
    pub fn replicas_per_model(&self) -> u32 {
        let pairs = BTreeSet::from_iter(self.requests.iter().map(|it| (it.model, it.engine)));
        let pairs = Vec::from_iter(pairs);
        let most = pairs.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).max();
        most.unwrap_or(1).min(MAX_REPLICAS as usize) as u32
    }

    /// How many blocks stay in the cache after a request of this many tokens.
    pub fn blocks(&self, tokens: u32) -> u32 {
        match self.keeps_partial_blocks {
            true => tokens.div_ceil(self.block_size),
            false => tokens / self.block_size,
        }
    }

    pub fn input_tokens(&self) -> u64 {
        self.requests.iter().map(|request| u64::from(request.input)).sum()
    }
}

/// An engine serves whole blocks, so their size is the power of two that divides every count.
fn block_size(cached: impl Iterator<Item = u32>) -> u32 {
    let mut distinct = Vec::new();
    let mut bits = 0;
    for count in cached.filter(|&count| count > 0) {
        bits |= count;
        if distinct.len() < 3 && !distinct.contains(&count) {
            distinct.push(count);
        }
    }
    match distinct.len() {
        0 => USUAL_BLOCK_SIZE,
        1 | 2 => (1 << bits.trailing_zeros()).min(USUAL_BLOCK_SIZE),
        _ => (1 << bits.trailing_zeros()).min(MAX_BLOCK_SIZE),
    }
}
