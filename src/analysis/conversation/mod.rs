//! Follows conversations, and explains what became of each prompt's prefix.
//!
//! A request is looked up and remembered at its first output. By then its engine is known, and has
//! the prompt in its cache. It is judged at its end, when the server's counts have arrived.

mod assess;
mod bounded_lru;
mod change;
mod engine_cache;
mod index;
mod keyed;
mod link;
mod outline;
mod policy;
#[cfg(test)]
mod tests;
mod turns;
mod verdict;

use std::sync::Arc;
use std::time::{Duration, Instant};

use ahash::HashMap;

use self::assess::{Assessment, FoundChange, Lookup};
use self::bounded_lru::{BoundedLru, HeapSize};
pub use self::engine_cache::CacheGranularity;
use self::engine_cache::EngineCache;
use self::index::{EngineKey, PrefixIndex};
use self::keyed::PrefixSigner;
use self::link::Arrival;
use self::outline::{Outline, PromptSummary, StoredHistory, hash_model};
use self::policy::CachePolicy;
pub use self::policy::USUAL_MIN_CACHED;
use self::turns::{Placement, Turn, TurnKey, TurnStore};
pub use self::verdict::{PrefixEvidence, note_for};
use super::shrink::shrink_after_peak;
use super::{Analyzer, TrackedRequest};
use crate::config::Settings;
use crate::digest::{ConversationFacts, SessionClaim, chain, hash_bytes};
use crate::record::{
    Feature, LinkKind, Note, Outcome, PromptCounts, Record, Session, SpanId, SpanLink, TraceId,
};

/// The SDKs wait for at most a minute between two attempts.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(65);
/// A client's next attempt can arrive before its close of the last one does.
const RETRY_OVERLAP: Duration = Duration::from_millis(100);

/// Few caches keep a prompt for longer, so what was forgotten before then is seldom missed.
const USUAL_CACHE_LIFETIME: Duration = Duration::from_mins(10);

/// A request that has had no output yet.
struct WaitingRequest {
    claim: Option<SessionClaim>,
    previous_response: Option<u64>,
    has_stored_history: bool,
    credential: u32,
    is_over_limit: bool,
    /// Without any stored history.
    outline: Option<Outline>,
}

/// A request that has been looked up.
struct PlacedRequest {
    placement: Placement,
    /// Kept here, since the turn itself may be forgotten before this request ends.
    previous: Option<(TraceId, Option<Instant>)>,
    lookup: Option<Lookup>,
    was_processed: bool,
    /// A limit kept its prompt from being read, or what came before it from being remembered.
    is_over_limit: bool,
}

pub struct ConversationAnalyzer {
    index: PrefixIndex,
    turns: TurnStore,
    /// By engine and model.
    engines: BoundedLru<EngineCache>,
    /// By the hash of the whole prompt.
    failures: BoundedLru<FailedAttempt>,
    signer: Option<PrefixSigner>,
    has_replicas: bool,
    /// The pipeline bounds these two, and finishes every request that it starts.
    waiting: HashMap<SpanId, WaitingRequest>,
    placed: HashMap<SpanId, PlacedRequest>,
}

/// When a request that did not complete ended.
struct FailedAttempt(Instant);

impl HeapSize for FailedAttempt {
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl ConversationAnalyzer {
    pub fn new(settings: &Settings) -> Self {
        let Settings { measure, limits, .. } = settings;
        let share = |sixty_fourths| limits.prefix_memory / 64 * sixty_fourths;
        Self {
            index: PrefixIndex::new(share(28)),
            turns: TurnStore::new(share(34)),
            engines: BoundedLru::new(share(1)),
            failures: BoundedLru::new(share(1)),
            signer: measure.hash_key.as_ref().map(|key| PrefixSigner::new(key.0.as_bytes())),
            has_replicas: measure.replica_header.is_some(),
            waiting: HashMap::default(),
            placed: HashMap::default(),
        }
    }

    /// What counts against the limit.
    pub fn bytes(&self) -> usize {
        self.index.bytes() + self.turns.bytes() + self.engines.bytes() + self.failures.bytes()
    }

    /// Looks a request up. If its engine had `processed` it by some time, also remembers it.
    fn place(&mut self, request: &TrackedRequest, processed: Option<Instant>) {
        let Some(waiting) = self.waiting.remove(&request.span_id) else { return };
        let model = request.model.as_deref();
        let arrival = Arrival {
            span_id: request.span_id,
            start: request.start,
            model: hash_model(model),
            claim: waiting.claim.as_ref(),
            previous_response: waiting.previous_response,
            has_stored_history: waiting.has_stored_history,
            prompt: waiting.outline.as_ref().map(|outline| &outline.summary),
        };
        let placement = arrival.place(&self.turns);
        if processed.is_some() {
            arrival.register(&placement, &mut self.turns);
        }
        let previous = placement.previous.and_then(|id| self.turns.get(id));
        let was_forgotten = match previous {
            Some(turn) => self.index.forgotten_until() > Some(turn.first_output),
            None => {
                let is_recent = |until| request.start < until + USUAL_CACHE_LIFETIME;
                arrival.has_history() && self.turns.forgotten_until().is_some_and(is_recent)
            }
        };
        let is_over_limit = waiting.is_over_limit || was_forgotten;
        let lookup = waiting.outline.map(|outline| {
            let history = match previous.and_then(|turn| turn.prompt.as_ref()) {
                _ if !waiting.has_stored_history => StoredHistory::None,
                Some(earlier) => StoredHistory::After(earlier),
                None => StoredHistory::Unknown(request.span_id.0),
            };
            let outline = match history {
                StoredHistory::None => outline,
                StoredHistory::After(earlier) => {
                    let digest = outline.summary.digest.continuing(&earlier.digest);
                    Outline::new(Arc::new(digest), model, history)
                }
                StoredHistory::Unknown(_) => Outline::new(outline.summary.digest, model, history),
            };
            Lookup {
                matches: self.index.find(&outline.checkpoints, engine_of(request), request.sent),
                change: self.find_change(previous, &outline.summary),
                has_unknown_history: matches!(history, StoredHistory::Unknown(_)),
                credential: waiting.credential,
                outline,
            }
        });
        let previous = previous.map(|turn| (turn.trace_id, turn.end));
        let placed = PlacedRequest {
            placement,
            previous,
            lookup,
            was_processed: processed.is_some(),
            is_over_limit,
        };
        if let Some(at) = processed {
            self.remember(request, &placed, at);
        }
        self.placed.insert(request.span_id, placed);
    }

    fn find_change(&self, previous: Option<&Turn>, prompt: &PromptSummary) -> Option<FoundChange> {
        type Compare = fn(&PromptSummary, &PromptSummary) -> Option<change::PromptChange>;
        let compare = |turn: &Turn, between: Compare| {
            let earlier = turn.prompt.as_ref()?;
            let change = between(earlier, prompt)?;
            Some(FoundChange { change, request: turn.span_id, weight: earlier.end.weight })
        };
        if let Some(turn) = previous {
            return compare(turn, change::between_turns);
        }
        let keys = change::template_keys(prompt);
        let mut alike = keys.into_iter().flat_map(|key| self.turns.find(TurnKey::Template(key)));
        alike.find_map(|turn| compare(turn, change::between_templates))
    }

    fn remember(&mut self, request: &TrackedRequest, placed: &PlacedRequest, at: Instant) {
        let outline = placed.lookup.as_ref().map(|lookup| &lookup.outline);
        if let Some(Outline { summary, checkpoints, markers }) = outline {
            self.index.insert(checkpoints, engine_of(request), request.span_id, at);
            self.index.mark(markers, request.span_id);
            for key in change::template_keys(summary) {
                self.turns.add_key(TurnKey::Template(key), request.span_id, None);
            }
        }
        self.turns.insert(Turn {
            span_id: request.span_id,
            trace_id: request.trace_id,
            placement: placed.placement.clone(),
            next: None,
            model: hash_model(request.model.as_deref()),
            credential: placed.lookup.as_ref().map_or(0, |lookup| lookup.credential),
            prompt: outline.map(|outline| outline.summary.clone()),
            input_tokens: None,
            first_output: at,
            end: None,
        });
    }

    fn fill_session(&self, request: &TrackedRequest, placed: &PlacedRequest, record: &mut Record) {
        let Placement { session, thread, number, previous } = placed.placement.clone();
        let Some((id, source)) = session else { return };
        let mut think_ms = None;
        if let Some((span_id, (trace_id, end))) = previous.zip(placed.previous) {
            let end = end.or_else(|| self.turns.get(span_id)?.end);
            think_ms = end.map(|end| request.start.saturating_duration_since(end).into());
            record.context.links.push(SpanLink { trace_id, span_id, kind: LinkKind::PreviousTurn });
        }
        record.session = Some(Session {
            id,
            source,
            thread,
            turn: number,
            previous_span_id: previous,
            think_ms,
        });
    }

    fn note_repeat(
        &mut self,
        request: &TrackedRequest,
        placed: &PlacedRequest,
        record: &mut Record,
    ) {
        let Some(lookup) = placed.lookup.as_ref().filter(|it| it.outline.summary.end.weight > 0)
        else {
            return;
        };
        let prompt = chain(lookup.outline.summary.end.hash, request.upstream_key());
        let is_recent = |&&FailedAttempt(end): &&FailedAttempt| {
            end <= request.start + RETRY_OVERLAP && request.start <= end + MAX_RETRY_DELAY
        };
        record
            .notes
            .extend(self.failures.peek(prompt).filter(is_recent).map(|_| Note::RepeatedRequest));
        if record.outcome.is_error() || record.outcome == Outcome::Cancelled {
            self.failures.insert(prompt, FailedAttempt(request.start + record.duration_ms));
        } else {
            self.failures.remove(prompt);
        }
    }

    fn fill_prefix(
        &mut self,
        request: &TrackedRequest,
        placed: &PlacedRequest,
        record: &mut Record,
    ) {
        let Some(lookup) = &placed.lookup else { return };
        let Outline { summary, checkpoints, markers } = &lookup.outline;
        let (counts, here) = (prompt_counts(record), lookup.matches.here);
        if let Some((here, cached)) = here.zip(counts.cached) {
            let within = checkpoints.partition_point(|it| it.weight <= here.checkpoint.weight);
            self.index.correct(&checkpoints[..within], cached);
        }
        let EngineKey { upstream, replica } = engine_of(request);
        let key = chain(u64::from(upstream) << 32 | u64::from(replica), summary.model);
        let mut engine = self.engines.peek(key).copied().unwrap_or_default();
        let is_marked = !markers.is_empty() || summary.digest.settings.marks_end == Some(true);
        engine.caches_unasked |= !is_marked && counts.cached > Some(0);
        let policy = CachePolicy::new(record, &summary.digest, engine.caches_unasked);
        let changed_request =
            lookup.change.as_ref().and_then(|found| self.turns.get(found.request));
        let mut assessment = Assessment {
            index: &self.index,
            engine: &mut engine,
            policy,
            counts,
            sent: request.sent,
            changed_request_tokens: changed_request.and_then(|turn| turn.input_tokens),
            last_user: here.and_then(|found| self.turns.get(found.request)),
            was_processed: placed.was_processed,
        };
        assessment.apply(lookup, record);
        if placed.was_processed {
            self.engines.insert(key, engine);
        }
        if let Some((prefix, signer)) = record.prefix.as_mut().zip(self.signer.as_ref()) {
            prefix.hashes = placed.was_processed.then(|| Box::new(signer.hashes(&lookup.outline)));
        }
        record.context.prompt_text = (!summary.is_partial).then_some(summary.digest.text);
        if let Some(total) = counts.input {
            let counted =
                if lookup.has_unknown_history { &[summary.end] } else { &checkpoints[..] };
            let media = [Feature::Images, Feature::Audio, Feature::Documents];
            let has_media =
                media.iter().any(|&it| record.features.unwrap_or_default().contains(it));
            self.index.set_tokens(counted, total, has_media);
        }
        // It was asked to cache the prompt and did not, so the prompt is below its minimum.
        let wrote_nothing = (counts.cached, record.cache_write_tokens) == (Some(0), Some(0));
        if policy.marker.is_some() && is_marked && wrote_nothing {
            self.index.forget(checkpoints, request.span_id);
        }
    }
}

impl Analyzer for ConversationAnalyzer {
    fn started(&mut self, request: &mut TrackedRequest) {
        let ConversationFacts {
            digest,
            session,
            previous_response,
            has_stored_history,
            credential,
            is_over_limit,
            ..
        } = std::mem::take(&mut request.conversation);
        let model = request.model.as_deref();
        let outline = digest.map(|it| Outline::new(Arc::new(it), model, StoredHistory::None));
        if let Some(Outline { summary, checkpoints, .. }) = &outline {
            let found = self.index.find(checkpoints, engine_of(request), request.sent);
            // Behind a load balancer the replica is not known yet, so any of them may be the one.
            let seen = found.here.or(found.elsewhere.filter(|_| self.has_replicas));
            let seen = seen.map_or(0, |found| found.checkpoint.weight);
            request.uncached_share = 1.0 - seen as f32 / summary.end.weight as f32;
        }
        let waiting = WaitingRequest {
            claim: session,
            previous_response,
            has_stored_history,
            credential,
            is_over_limit,
            outline,
        };
        self.waiting.insert(request.span_id, waiting);
    }

    fn first_output(&mut self, request: &TrackedRequest) {
        self.place(request, request.first_output);
    }

    fn finished(&mut self, request: &TrackedRequest, record: &mut Record) {
        let end = request.start + record.duration_ms;
        let was_processed = record.outcome == Outcome::Completed || record.input_tokens > Some(0);
        self.place(request, was_processed.then_some(end));
        let Some(placed) = self.placed.remove(&request.span_id) else { return };
        shrink_after_peak(&mut self.waiting);
        shrink_after_peak(&mut self.placed);
        self.fill_session(request, &placed, record);
        self.fill_prefix(request, &placed, record);
        self.note_repeat(request, &placed, record);
        record.notes.set(Note::NotAnalysed, placed.is_over_limit);
        self.turns.modify(request.span_id, |turn| {
            (turn.end, turn.input_tokens) = (Some(end), prompt_counts(record).input);
        });
        if let Some(id) = record.response_id.as_ref().filter(|_| placed.was_processed) {
            self.turns.add_key(TurnKey::Response(hash_bytes(id.as_bytes())), request.span_id, None);
        }
    }
}

fn engine_of(request: &TrackedRequest) -> EngineKey {
    let replica = request.engine.replica.as_deref().unwrap_or_default();
    EngineKey {
        upstream: request.engine.upstream as u32,
        replica: hash_bytes(replica.as_bytes()) as u32,
    }
}

fn prompt_counts(record: &Record) -> PromptCounts {
    let totals = PromptCounts { input: record.input_tokens, cached: record.cached_input_tokens };
    record.context.prompt_counts.unwrap_or(totals)
}
