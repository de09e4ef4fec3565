//! Turns what was found of a prompt into token estimates, and those into the record's `prefix`.

use std::time::{Duration, Instant};

use super::change::PromptChange;
use super::engine_cache::EngineCache;
use super::index::{PrefixIndex, PrefixMatch, PrefixMatches};
use super::outline::Outline;
use super::policy::CachePolicy;
use super::turns::Turn;
use super::verdict::{PrefixEvidence, note_for};
use crate::record::{
    ChangeKind, ChangedIn, Micros, MissReason, Note, Prefix, PrefixVerdict, PromptCounts, Record,
    SpanId,
};

/// Typical of English and code. It decides only whether a miss is large enough to name.
const BYTES_PER_TOKEN: f64 = 4.0;
/// Ollama reports some load time for every request, but this much after another `num_ctx` is a load.
const QUICK_RELOAD: Micros = Micros::from_millis(200);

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
    pub credential: u32,
}

/// What is known once the request has ended.
pub struct Assessment<'a> {
    pub index: &'a PrefixIndex,
    pub engine: &'a mut EngineCache,
    pub policy: CachePolicy,
    pub counts: PromptCounts,
    pub sent: Instant,
    /// The server's count of the request from before the change.
    pub changed_request_tokens: Option<u64>,
    /// The request in which the engine last used the prefix.
    pub last_user: Option<&'a Turn>,
    pub was_processed: bool,
}

impl Assessment<'_> {
    pub fn apply(&mut self, lookup: &Lookup, record: &mut Record) {
        let (summary, matches) = (&lookup.outline.summary, lookup.matches);
        let own_count = self.counts.input.filter(|_| !lookup.has_unknown_history);
        let rate = own_count
            .map_or(1.0 / BYTES_PER_TOKEN, |count| count as f64 / summary.end.weight.max(1) as f64);
        let input = self.counts.input.unwrap_or(u64::MAX);
        let by_weight = |weight: u64| (weight as f64 * rate).round() as u64;
        let index = self.index;
        let counted = |found: Option<PrefixMatch>| index.tokens(found?.checkpoint);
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

        let context_size = record.context.parameters.context_size;
        let is_resized =
            self.engine.context_size.replace(context_size).is_some_and(|size| size != context_size);
        if is_resized && record.server.load_ms >= Some(QUICK_RELOAD) {
            record.notes.insert(Note::ColdStart);
        }
        // A model that was loaded for this request has an empty cache.
        let was_loaded = record.notes.contains(Note::ColdStart);
        let was_resized = is_resized && was_loaded;
        let mut here = matches.here.filter(|_| !was_loaded);
        let mut evidence = PrefixEvidence {
            input: self.counts.input.unwrap_or(by_weight(summary.end.weight)),
            cached: self.counts.cached,
            ..PrefixEvidence::default()
        };
        // A request cannot be expected to reuse its twin's work, but it gets the credit if it did.
        if evidence.server_covered(tokens(here), tokens(matches.concurrent)) {
            here = matches.concurrent;
        }
        evidence.reusable = tokens(here);
        evidence.is_exact = counted(here).is_some_and(|count| count.is_exact);
        evidence.is_uncertain = here.is_some_and(|found| {
            !summary.is_order_certain(found.checkpoint.weight) || self.may_be_apart(lookup)
        });
        let requested = self.requested(lookup, here, record.span_id);
        evidence.requested = requested.map(|(_, marked)| tokens(marked));
        // A request that no engine worked on missed nothing.
        if self.was_processed {
            (evidence.elsewhere, evidence.unchanged) = (tokens(matches.elsewhere), unchanged);
        }
        self.engine.granularity.observe(self.counts.cached.unwrap_or(0), evidence.reusable);
        evidence.granularity = self.engine.granularity;
        evidence.min_cached = match evidence.granularity.shortest_served() {
            Some(shortest) if !self.policy.has_no_minimum => shortest - shortest / 20,
            _ => self.policy.min_cached,
        };

        let (mut verdict, mut missed) = evidence.judge();
        let voided = tokens(matches.here);
        let is_voided = was_resized && voided >= Prefix::SUBSTANTIAL_TOKENS.max(missed);
        if is_voided {
            (verdict, missed) = (PrefixVerdict::PromptChanged, voided);
        }
        let has_count = own_count.is_some() || counted(here).is_some();
        let miss_has_count = match verdict {
            PrefixVerdict::PromptChanged => self.changed_request_tokens.is_some(),
            PrefixVerdict::OtherReplica => counted(matches.elsewhere).is_some(),
            _ => has_count,
        };
        let mut prefix = Prefix {
            reason: was_resized.then_some(MissReason::NumCtx),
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
            _ if is_voided => self.blame_change(&mut prefix, ChangedIn::Settings),
            (PrefixVerdict::PromptChanged, Some(FoundChange { change, request, .. })) => {
                prefix.compared_with = Some(*request);
                (prefix.changed_in, prefix.change) = (change.place, Some(change.kind));
                (prefix.changed_index, prefix.changed_at) = (change.index, change.offset);
            }
            (PrefixVerdict::OtherReplica, _) => {
                prefix.compared_with = matches.elsewhere.map(|found| found.request);
            }
            (PrefixVerdict::NotRequested, _) => prefix.reason = requested.map(|it| it.0),
            (PrefixVerdict::NotReused, _) => self.explain_server_miss(lookup, record, &mut prefix),
            (PrefixVerdict::Reused, _) => self.engine.observe_hit(),
            _ => {}
        }
        record.notes.extend(note_for(prefix.verdict, missed));
        record.prefix = Some(prefix);
    }

    /// A hosted service may keep a cache for each API key.
    fn may_be_apart(&self, lookup: &Lookup) -> bool {
        let other_key = self.last_user.is_some_and(|turn| turn.credential != lookup.credential);
        other_key && !self.policy.is_self_hosted
    }

    /// If the client has a say in what is cached: what it says it with, and the prefix it asked for.
    fn requested(
        &self,
        lookup: &Lookup,
        here: Option<PrefixMatch>,
        request: SpanId,
    ) -> Option<(MissReason, Option<PrefixMatch>)> {
        let (outline, here) = (&lookup.outline, here?);
        if let Some(parameter) = outline.summary.digest.settings.opt_out {
            return Some((parameter, None));
        }
        let marker = self.policy.marker?;
        let marks_end = self.policy.marks_end;
        let last_marker = outline.markers.last().map_or(0, |it| it.weight);
        let limit = here.checkpoint.weight.min(if marks_end { u64::MAX } else { last_marker });
        let within = outline.checkpoints.partition_point(|it| it.weight <= limit);
        let marked = self.index.longest_marked(&outline.checkpoints[..within], request, marks_end);
        Some((marker, marked.map(|checkpoint| PrefixMatch { checkpoint, ..here })))
    }

    /// The server computed the prefix again. That can still be the client's doing.
    fn explain_server_miss(&mut self, lookup: &Lookup, record: &Record, prefix: &mut Prefix) {
        let settings = &lookup.outline.summary.digest.settings;
        let earlier = self.last_user.and_then(|turn| Some(&turn.prompt.as_ref()?.digest.settings));
        let seen = earlier.and_then(|it| settings.changed_since(it, self.policy.is_self_hosted));
        let seen = seen.map(|reason| match reason {
            MissReason::BillingHeader => (ChangedIn::System, Some(reason)),
            _ => (ChangedIn::Settings, Some(reason)),
        });
        if let Some((place, reason)) = record.context.reported_change.or(seen) {
            prefix.reason = reason;
            self.blame_change(prefix, place);
        } else if self.counts.cached <= prefix.reusable_tokens.map(|tokens| tokens / 20) {
            let idle = prefix.idle_ms.map_or(Duration::ZERO, Duration::from);
            let is_one_engine =
                |reason| reason == MissReason::SeveralCaches && record.replica.is_some();
            prefix.reason = self.engine.observe_total_miss(idle).filter(|&it| !is_one_engine(it));
        }
    }

    fn blame_change(&self, prefix: &mut Prefix, place: ChangedIn) {
        prefix.verdict = PrefixVerdict::PromptChanged;
        prefix.compared_with = self.last_user.map(|turn| turn.span_id);
        (prefix.changed_in, prefix.change) = (Some(place), Some(ChangeKind::Edited));
    }
}
