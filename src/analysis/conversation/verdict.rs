//! Decides whose doing a cache miss is, from counts alone.

use super::engine_cache::CacheGranularity;
use crate::record::{Note, Prefix, PrefixVerdict};

/// Less than this is a chat template's own markup.
const MIN_TOKENS: u64 = 16;
/// A prefix counts as seen from this length, or from a fifth of its prompt.
const LONG_PREFIX_TOKENS: u64 = 1024;
/// A replica that lacks less than this lacks one short message.
const MIN_ROUTING_MISS: u64 = 32;
const MIN_SERVER_MISS: u64 = 64;

/// Lengths of prefixes of one prompt, in tokens.
#[derive(Debug, Clone, Copy, Default)]
pub struct PrefixEvidence {
    pub input: u64,
    /// The server's own count.
    pub cached: Option<u64>,
    /// What this engine has processed before.
    pub reusable: u64,
    /// `reusable` is the server's count of an earlier request, not a share of one.
    pub is_exact: bool,
    /// The server may not have had that prefix. Its template may put what was matched after what
    /// was not, or it may keep a cache for each API key.
    pub is_uncertain: bool,
    /// How much of it the client asked the server to cache, where the client has a say.
    pub requested: Option<u64>,
    /// The shortest prefix that the server is known to cache.
    pub min_cached: u64,
    /// What another engine has processed before.
    pub elsewhere: u64,
    /// What would have been reusable, had the client changed nothing.
    pub unchanged: u64,
    pub granularity: CacheGranularity,
}

impl PrefixEvidence {
    /// The verdict and the tokens that its cause cost. Of several causes it names the costliest.
    pub fn judge(&self) -> (PrefixVerdict, u64) {
        let misses = [
            (PrefixVerdict::NotReused, self.server_miss()),
            (PrefixVerdict::NotRequested, self.unrequested_miss()),
            (PrefixVerdict::OtherReplica, self.routing_miss()),
            (PrefixVerdict::PromptChanged, self.client_miss()),
        ];
        let misses = misses.into_iter().filter_map(|(verdict, missed)| Some((verdict, missed?)));
        misses.max_by_key(|&(_, missed)| missed).unwrap_or((self.blameless_verdict(), 0))
    }

    /// Whether the server reused most of the tokens between these lengths all the same. It may
    /// share a cache with other engines, or leave the part that changed out of its prompt.
    pub fn server_covered(&self, from: u64, to: u64) -> bool {
        let cached = self.cached.unwrap_or(0);
        to > from && cached.saturating_sub(from) as f64 >= 0.75 * (to - from) as f64
    }

    fn counts_as_seen(&self, tokens: u64) -> bool {
        tokens >= LONG_PREFIX_TOKENS || tokens >= MIN_TOKENS && tokens >= self.input / 5
    }

    fn available(&self) -> u64 {
        match self.cached {
            Some(cached) if self.is_uncertain => cached,
            cached => self.reusable.max(cached.unwrap_or(0)),
        }
    }

    fn client_miss(&self) -> Option<u64> {
        let seen = self.reusable.max(self.elsewhere);
        let is_miss = self.unchanged.saturating_sub(seen) >= MIN_TOKENS
            && !self.server_covered(seen, self.unchanged);
        let lost_elsewhere = self.elsewhere.saturating_sub(self.reusable);
        is_miss.then(|| self.unchanged.saturating_sub(self.available() + lost_elsewhere))
    }

    fn routing_miss(&self) -> Option<u64> {
        let missed = self.elsewhere.saturating_sub(self.reusable.max(self.cached.unwrap_or(0)));
        let is_miss = missed >= MIN_ROUTING_MISS
            && self.counts_as_seen(self.elsewhere)
            && !self.server_covered(self.reusable, self.elsewhere);
        is_miss.then_some(missed)
    }

    fn server_miss(&self) -> Option<u64> {
        match self.requested.filter(|&tokens| tokens < self.reusable) {
            Some(requested) => self.shortfall(requested, false),
            None => self.shortfall(self.reusable, self.is_exact),
        }
    }

    fn unrequested_miss(&self) -> Option<u64> {
        self.requested?;
        let missed = self.shortfall(self.reusable, self.is_exact)?;
        Some(missed - self.server_miss().unwrap_or(0)).filter(|&tokens| tokens > MIN_SERVER_MISS)
    }

    /// By how much the server's count falls short of a prefix, if no healthy cache does that.
    fn shortfall(&self, prefix: u64, is_exact: bool) -> Option<u64> {
        let cached = self.cached.filter(|_| !self.is_uncertain)?;
        let missed = prefix.saturating_sub(cached);
        // A share of a request is estimated by bytes, and text varies in its bytes per token.
        let estimate_error = prefix / if is_exact { 20 } else { 4 };
        let is_short = match cached {
            0 => prefix >= self.min_cached,
            _ => missed > self.granularity.allowance() + estimate_error,
        };
        (is_short && missed > MIN_SERVER_MISS && self.counts_as_seen(prefix)).then_some(missed)
    }

    fn blameless_verdict(&self) -> PrefixVerdict {
        let covered = [self.elsewhere, self.unchanged]
            .into_iter()
            .filter(|&tokens| self.server_covered(self.reusable, tokens));
        let seen = covered.fold(self.reusable, u64::max);
        match self.cached {
            _ if !self.counts_as_seen(seen) => PrefixVerdict::New,
            None => PrefixVerdict::Unreported,
            // The prefix is shorter than this server caches.
            Some(cached) if cached < seen / 2 => PrefixVerdict::New,
            Some(_) => PrefixVerdict::Reused,
        }
    }
}

/// The note for a verdict, when it cost enough to be worth one.
pub fn note_for(verdict: PrefixVerdict, missed: u64) -> Option<Note> {
    match verdict {
        _ if missed < Prefix::SUBSTANTIAL_TOKENS => None,
        PrefixVerdict::PromptChanged => Some(Note::PromptChanged),
        _ => verdict.is_miss().then_some(Note::CacheNotReused),
    }
}
