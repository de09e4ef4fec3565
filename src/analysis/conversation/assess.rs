//! Turns what was found of a prompt into token estimates, and those into the record's `prefix`.

use std::time::Instant;

use super::change::PromptChange;
use super::index::{PrefixIndex, PrefixMatch, PrefixMatches};
use super::outline::Outline;
use super::verdict::{CacheGranularity, PrefixEvidence, note_for};
use crate::record::{Prefix, PrefixVerdict, Record, SpanId};

/// Typical of English and code. It decides only whether a miss is large enough to name.
const BYTES_PER_TOKEN: f64 = 4.0;

/// A change from an earlier request, with what is needed to price it.
pub struct FoundChange {
    pub change: PromptChange,
    pub request: SpanId,
    /// The weight of that request's prompt.
    pub weight: u64,
}

/// What was known of a prompt when the engine began its reply.
pub struct Lookup {
    pub outline: Outline,
    pub matches: PrefixMatches,
    pub change: Option<FoundChange>,
    /// The server's count covers a history whose length is unknown.
    pub has_unknown_history: bool,
}

/// What is known once the request has ended.
pub struct Assessment<'a> {
    pub index: &'a PrefixIndex,
    pub granularity: CacheGranularity,
    pub sent: Instant,
    /// The server's count of the request from before the change.
    pub changed_request_tokens: Option<u64>,
    pub was_processed: bool,
}

impl Assessment<'_> {
    pub fn apply(&self, lookup: &Lookup, record: &mut Record) {
        let (summary, matches) = (&lookup.outline.summary, lookup.matches);
        let own_count = record.input_tokens.filter(|_| !lookup.has_unknown_history);
        let rate = own_count
            .map_or(1.0 / BYTES_PER_TOKEN, |count| count as f64 / summary.end.weight.max(1) as f64);
        let input = record.input_tokens.unwrap_or(u64::MAX);
        let by_weight = |weight: u64| (weight as f64 * rate).round() as u64;
        let counted = |found: Option<PrefixMatch>| self.index.tokens(found?.checkpoint);
        let tokens = |found: Option<PrefixMatch>| {
            let estimate = found.map_or(0, |found| by_weight(found.checkpoint.weight));
            counted(found).map_or(estimate, |count| count.tokens).min(input)
        };
        let unchanged = lookup.change.as_ref().map_or(0, |found| {
            let weight = found.change.unchanged_weight;
            let share = (weight as f64 / found.weight.max(1) as f64).min(1.0);
            let of_earlier = self.changed_request_tokens.map(|count| (count as f64 * share) as u64);
            of_earlier.unwrap_or(by_weight(weight.min(found.weight))).min(input)
        });

        let mut here = matches.here;
        let mut evidence = PrefixEvidence {
            input: record.input_tokens.unwrap_or(by_weight(summary.end.weight)),
            cached: record.cached_input_tokens,
            granularity: self.granularity,
            ..PrefixEvidence::default()
        };
        // A request cannot be expected to reuse its twin's work, but it gets the credit if it did.
        if evidence.server_covered(tokens(here), tokens(matches.concurrent)) {
            here = matches.concurrent;
        }
        evidence.reusable = tokens(here);
        evidence.is_exact = counted(here).is_some_and(|count| count.is_exact);
        evidence.is_order_uncertain =
            here.is_some_and(|found| !summary.is_order_certain(found.checkpoint.weight));
        // A request that no engine worked on missed nothing.
        if self.was_processed {
            (evidence.elsewhere, evidence.unchanged) = (tokens(matches.elsewhere), unchanged);
        }

        let (verdict, missed) = evidence.judge();
        let has_count = own_count.is_some() || counted(here).is_some();
        let miss_has_count = match verdict {
            PrefixVerdict::PromptChanged => self.changed_request_tokens.is_some(),
            PrefixVerdict::OtherReplica => counted(matches.elsewhere).is_some(),
            _ => has_count,
        };
        let mut prefix = Prefix {
            reusable_tokens: (has_count || here.is_none()).then_some(evidence.reusable),
            missed_tokens: match verdict {
                PrefixVerdict::Unreported => None,
                _ if verdict.is_miss() => (own_count.is_some() || miss_has_count).then_some(missed),
                _ => Some(0),
            },
            shared_with: here.map(|found| found.request),
            idle_ms: here.map(|found| self.sent.saturating_duration_since(found.last_used).into()),
            ..Prefix::new(verdict)
        };
        match (verdict, &lookup.change) {
            (PrefixVerdict::PromptChanged, Some(FoundChange { change, request, .. })) => {
                prefix.compared_with = Some(*request);
                (prefix.changed_in, prefix.change) = (change.place, Some(change.kind));
                (prefix.changed_index, prefix.changed_at) = (change.index, change.offset);
            }
            (PrefixVerdict::OtherReplica, _) => {
                prefix.compared_with = matches.elsewhere.map(|found| found.request);
            }
            _ => {}
        }
        record.notes.extend(note_for(verdict, missed));
        record.prefix = Some(prefix);
    }
}
