//! Which engines have processed which prefixes.

use std::time::Instant;

use smallvec::SmallVec;

use super::bounded_lru::{BoundedLru, HeapSize};
use super::outline::Checkpoint;
use crate::record::SpanId;

/// A prefix on more engines than this is taken to be everywhere.
const MAX_ENGINES: usize = 256;
/// Prose has at least this many bytes in a token. In a denser prompt, one part may hold most tokens.
const PROSE_BYTES_PER_TOKEN: u64 = 4;
/// Only padding has more.
const MAX_BYTES_PER_TOKEN: u64 = 8;

/// One upstream, or one replica behind it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EngineKey {
    pub upstream: u32,
    pub replica: u32,
}

/// One engine's use of one prefix.
#[derive(Clone, Copy)]
struct EngineUse {
    engine: EngineKey,
    first: (SpanId, Instant),
    last: (SpanId, Instant),
}

/// All engines are in one entry, so that a prefix is forgotten everywhere at once. Forgetting it
/// for only one would put the blame on the router.
#[derive(Default)]
struct PrefixEntry {
    /// Zero until a request with this prefix has had its tokens counted.
    tokens: u32,
    is_exact: bool,
    /// The low bits of the first request that put a cache marker here, or zero.
    marked_by: u16,
    uses: SmallVec<[EngineUse; 1]>,
}

impl HeapSize for PrefixEntry {
    fn last_used(&self) -> Option<Instant> {
        self.uses.iter().map(|used| used.last.1).max()
    }

    fn heap_bytes(&self) -> usize {
        if self.uses.spilled() { self.uses.capacity() * size_of::<EngineUse>() } else { 0 }
    }
}

#[derive(Clone, Copy)]
pub struct PrefixMatch {
    pub checkpoint: Checkpoint,
    pub request: SpanId,
    pub last_used: Instant,
}

/// The longest prefixes of a prompt that were seen before.
#[derive(Clone, Copy, Default)]
pub struct PrefixMatches {
    /// Processed on this engine before the request was sent.
    pub here: Option<PrefixMatch>,
    /// Longer than that, but processed only since: the two requests arrived together.
    pub concurrent: Option<PrefixMatch>,
    /// Longer than both, and processed on another engine before the request was sent.
    pub elsewhere: Option<PrefixMatch>,
}

#[derive(Clone, Copy)]
pub struct TokenCount {
    pub tokens: u64,
    /// The prefix was a whole request, and this is the server's count of it.
    pub is_exact: bool,
}

pub struct PrefixIndex(BoundedLru<PrefixEntry>);

impl PrefixIndex {
    pub fn new(max_bytes: usize) -> Self {
        Self(BoundedLru::new(max_bytes))
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes()
    }

    pub fn forgotten_until(&self) -> Option<Instant> {
        self.0.forgotten_until
    }

    pub fn find(
        &self,
        checkpoints: &[Checkpoint],
        engine: EngineKey,
        sent: Instant,
    ) -> PrefixMatches {
        let mut found = PrefixMatches::default();
        // The same whole prompt goes to two upstreams in order to compare them, not by misrouting.
        let mut is_mirrored = false;
        for &checkpoint in checkpoints.iter().rev() {
            let Some(entry) = self.0.peek(checkpoint.hash) else { continue };
            let matched = |used: &EngineUse| {
                let (request, _) = if used.last.1 <= sent { used.last } else { used.first };
                PrefixMatch { checkpoint, request, last_used: used.last.1 }
            };
            match entry.uses.iter().find(|used| used.engine == engine) {
                Some(used) if used.first.1 <= sent => {
                    found.here = Some(matched(used));
                    break;
                }
                Some(used) => found.concurrent = found.concurrent.or(Some(matched(used))),
                None if entry.uses.len() == MAX_ENGINES => break,
                None if found.concurrent.is_some() || found.elsewhere.is_some() => {}
                None => {
                    let earlier = entry.uses.iter().filter(|used| used.first.1 <= sent);
                    let latest = earlier.max_by_key(|used| used.last.1);
                    is_mirrored |= checkpoints.last().is_some_and(|it| it.hash == checkpoint.hash)
                        && entry.uses.iter().any(|used| used.engine.upstream != engine.upstream);
                    found.elsewhere = latest.filter(|_| !is_mirrored).map(matched);
                }
            }
        }
        found
    }

    /// Notes that `engine` had processed the prompt by the time `at`.
    pub fn insert(
        &mut self,
        checkpoints: &[Checkpoint],
        engine: EngineKey,
        request: SpanId,
        at: Instant,
    ) {
        // Longest first, so that a prompt is forgotten from its end, as a server forgets it.
        for checkpoint in checkpoints.iter().rev() {
            self.0.upsert(checkpoint.hash, |entry| {
                let room = entry.uses.len() < MAX_ENGINES;
                match entry.uses.iter_mut().find(|used| used.engine == engine) {
                    Some(used) => used.last = (request, at),
                    None if room => {
                        entry.uses.push(EngineUse {
                            engine,
                            first: (request, at),
                            last: (request, at),
                        });
                    }
                    None => {}
                }
            });
        }
    }

    /// The engine says that it did not cache what `request` brought.
    pub fn forget(&mut self, checkpoints: &[Checkpoint], request: SpanId) {
        for checkpoint in checkpoints {
            self.0
                .modify(checkpoint.hash, |entry| entry.uses.retain(|used| used.first.0 != request));
        }
    }

    pub fn mark(&mut self, markers: &[Checkpoint], request: SpanId) {
        for marker in markers {
            self.0.modify(marker.hash, |entry| {
                if entry.marked_by == 0 {
                    entry.marked_by = marker_id(request);
                }
            });
        }
    }

    /// The longest that an earlier request marked. With `ends`, a whole request counts as marked.
    pub fn longest_marked(
        &self,
        checkpoints: &[Checkpoint],
        request: SpanId,
        ends: bool,
    ) -> Option<Checkpoint> {
        checkpoints.iter().rev().copied().find(|checkpoint| {
            self.0.peek(checkpoint.hash).is_some_and(|entry| {
                ![0, marker_id(request)].contains(&entry.marked_by) || ends && entry.is_exact
            })
        })
    }

    /// The server had `cached` tokens of the prefix that ends with the last of these checkpoints.
    /// If the estimate is doubtful and the count is not, the count replaces it.
    pub fn correct(&mut self, checkpoints: &[Checkpoint], cached: u64) {
        let Some(&end) = checkpoints.last() else { return };
        let is_doubtful = |count: TokenCount| {
            !count.is_exact && count.tokens > cached.max(end.weight / PROSE_BYTES_PER_TOKEN)
        };
        if cached < end.weight / MAX_BYTES_PER_TOKEN || !self.tokens(end).is_some_and(is_doubtful) {
            return;
        }
        let shorter = checkpoints.iter().rev();
        let estimated = shorter.take_while(|&&it| self.tokens(it).is_none_or(|it| !it.is_exact));
        let (earlier, estimated) = checkpoints.split_at(checkpoints.len() - estimated.count());
        let base = earlier.last().and_then(|&it| Some((it.weight, self.tokens(it)?.tokens)));
        // A count below that of a whole earlier request is a miss, and no measure.
        if base.is_none_or(|(_, tokens)| tokens <= cached) {
            self.spread(estimated, base.unwrap_or_default(), cached, f64::MAX);
        }
    }

    pub fn tokens(&self, checkpoint: Checkpoint) -> Option<TokenCount> {
        let entry = self.0.peek(checkpoint.hash).filter(|entry| entry.tokens > 0)?;
        Some(TokenCount { tokens: entry.tokens.into(), is_exact: entry.is_exact })
    }

    /// Spreads the server's count of a prompt over those of its checkpoints that have none, from
    /// the longest one that has.
    pub fn set_tokens(&mut self, checkpoints: &[Checkpoint], total: u64, has_media: bool) {
        let Some((end, starts)) = checkpoints.split_last() else { return };
        let known = starts.iter().enumerate().rev().find_map(|(at, &checkpoint)| {
            Some((at + 1, (checkpoint.weight, self.tokens(checkpoint)?.tokens.min(total))))
        });
        let (first_unknown, base) = known.unwrap_or_default();
        // An image or a document can cost any number of tokens, which the text must not be given.
        let max_rate = if has_media { 1.0 / PROSE_BYTES_PER_TOKEN as f64 } else { f64::MAX };
        self.spread(&checkpoints[first_unknown..], base, total, max_rate);
        self.0.modify(end.hash, |entry| (entry.tokens, entry.is_exact) = (total as u32, true));
    }

    /// `base` is the weight and the count of what comes before the checkpoints.
    fn spread(&mut self, checkpoints: &[Checkpoint], base: (u64, u64), total: u64, max_rate: f64) {
        let Some(end) = checkpoints.last() else { return };
        let (base_weight, base) = base;
        let rate = ((total - base) as f64 / (end.weight - base_weight).max(1) as f64).min(max_rate);
        for checkpoint in checkpoints {
            let tokens = base as f64 + rate * (checkpoint.weight - base_weight) as f64;
            self.0.modify(checkpoint.hash, |entry| entry.tokens = tokens.round() as u32);
        }
    }
}

fn marker_id(request: SpanId) -> u16 {
    request.0 as u16 | 1
}
