//! Judges a request's prefix again, with what the other processes saw.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::hindsight::Hindsight;
use super::request::JoinedRequest;
use crate::analysis::{PrefixEvidence, USUAL_MIN_CACHED};
use crate::record::{ChangeKind, ChangedIn, KeyedHash, Micros, Prefix, PrefixVerdict};

/// A prefix on more engines than this is no longer followed.
const MAX_ENGINES: usize = 256;
/// They fill a table of 66 MiB. A few more would double it.
const MAX_USES: usize = 1_750_000;

/// A request that began with some prefix, and that prefix's thousandths of its prompt.
type PrefixUse = (u32, u16);
type SharedPrefix<'a> = (&'a JoinedRequest, u64);

pub struct PrefixJoin {
    /// The latest use on each engine.
    uses: HashMap<KeyedHash, SmallVec<[PrefixUse; 2]>>,
    use_count: usize,
    pub hindsight: Hindsight,
}

impl PrefixJoin {
    pub fn new(hindsight: Hindsight) -> Self {
        Self { uses: HashMap::new(), use_count: 0, hindsight }
    }

    /// The request's position is the one after `earlier`.
    pub fn remember(&mut self, request: &JoinedRequest, earlier: &[JoinedRequest]) {
        let position = earlier.len() as u32;
        for &(hash, share) in request.hashes().into_iter().flat_map(|hashes| &hashes.starts) {
            let uses = self.uses.entry(hash).or_default();
            let on_engine = |&(other, _): &PrefixUse| {
                earlier.get(other as usize).unwrap_or(request).engine == request.engine
            };
            match uses.iter().position(on_engine) {
                Some(at) => uses[at] = (position, share),
                None if uses.len() < MAX_ENGINES => {
                    uses.push((position, share));
                    self.use_count += 1;
                }
                None => {}
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.use_count > MAX_USES
    }

    /// Forgets the first `count` positions, and moves the others down.
    pub fn forget(&mut self, count: usize) {
        // Removing in place would leave tombstones, which make a table this full grow.
        let mut kept = Vec::with_capacity(self.uses.len());
        for (hash, mut uses) in self.uses.drain() {
            uses.retain(|(position, _)| *position as usize >= count);
            uses.iter_mut().for_each(|(position, _)| *position -= count as u32);
            uses.shrink_to_fit();
            kept.extend((!uses.is_empty()).then_some((hash, uses)));
        }
        self.use_count = kept.iter().map(|(_, uses)| uses.len()).sum();
        self.uses.extend(kept);
    }

    /// The request's prefix, if the other logs change it.
    pub fn revise(
        &self,
        request: &JoinedRequest,
        previous: Option<&JoinedRequest>,
        earlier: &[JoinedRequest],
    ) -> Option<Prefix> {
        let own = request.prefix.as_ref().filter(|_| request.processed.is_some())?;
        // Its own process knows exactly where the prompt changed, and what the client asked for.
        if matches!(own.verdict, PrefixVerdict::PromptChanged | PrefixVerdict::NotRequested) {
            return None;
        }
        let previous = previous.filter(|previous| previous.process != request.process);
        let changed_in = previous.and_then(|previous| change_between(previous, request));
        let own_reusable = own.reusable_tokens.unwrap_or(0).min(request.size);
        let [here, elsewhere] = self.longest_shared(request, earlier);
        let here = here
            .filter(|&(other, tokens)| other.process != request.process && tokens > own_reusable);
        let elsewhere = elsewhere.or_else(|| self.presumably_extended(request, previous?));
        // The same whole prompt goes through two proxies in order to compare their servers.
        let elsewhere = elsewhere
            .filter(|&(other, tokens)| other.proxy == request.proxy || tokens < request.size);
        if here.is_none() && elsewhere.is_none() && changed_in.is_none() {
            return None;
        }

        let tokens = |shared: Option<SharedPrefix>| shared.map_or(0, |(_, tokens)| tokens);
        let own_elsewhere =
            own.longest_shared().filter(|_| own.verdict == PrefixVerdict::OtherReplica);
        let elsewhere = elsewhere.map(|(other, tokens)| (other.span_id, tokens));
        let elsewhere =
            elsewhere.into_iter().chain(own_elsewhere).max_by_key(|&(_, tokens)| tokens);
        let is_exact = here.is_some_and(|(other, tokens)| other.input_tokens == Some(tokens));
        let granularity = self.hindsight.granularity(request);
        let evidence = PrefixEvidence {
            requested: None,
            min_cached: match own.verdict {
                PrefixVerdict::NotReused => 0,
                _ => granularity.shortest_served().unwrap_or(USUAL_MIN_CACHED),
            },
            input: request.size,
            cached: request.cached_tokens,
            reusable: own_reusable.max(tokens(here)),
            is_exact: is_exact || own.verdict == PrefixVerdict::NotReused,
            // The hashes do not tell where the tools end, so only a whole request can blame a server.
            is_uncertain: !is_exact && own.verdict != PrefixVerdict::NotReused,
            elsewhere: elsewhere.map_or(0, |(_, tokens)| tokens.min(request.size)),
            unchanged: changed_in
                .and(previous)
                .map_or(0, |previous| previous.size.min(request.size)),
            granularity,
        };
        let (verdict, missed) = evidence.judge();
        if here.is_none() && (verdict, verdict.is_miss()) == (own.verdict, false) {
            return None;
        }

        let counted = |tokens: u64| request.input_tokens.map(|_| tokens);
        let mut prefix = Prefix {
            reason: own.reason.filter(|_| verdict == own.verdict),
            reusable_tokens: here.map_or(own.reusable_tokens, |(_, tokens)| counted(tokens)),
            missed_tokens: counted(missed).filter(|_| verdict != PrefixVerdict::Unreported),
            shared_with: here.map(|(other, _)| other.span_id).or(own.shared_with),
            idle_ms: here.and_then(|(other, _)| idle_time(other, request)).or(own.idle_ms),
            ..Prefix::new(verdict)
        };
        match verdict {
            PrefixVerdict::OtherReplica => prefix.compared_with = elsewhere.map(|(span, _)| span),
            PrefixVerdict::PromptChanged => {
                prefix.compared_with = previous.map(|previous| previous.span_id);
                (prefix.changed_in, prefix.change) = (changed_in, Some(ChangeKind::Edited));
            }
            _ => {}
        }
        Some(prefix)
    }

    /// The longest prefix on the request's own engine, and a longer one on another.
    fn longest_shared<'a>(
        &self,
        request: &JoinedRequest,
        earlier: &'a [JoinedRequest],
    ) -> [Option<SharedPrefix<'a>>; 2] {
        let mut elsewhere = None;
        for (hash, _) in request.hashes().into_iter().flat_map(|hashes| &hashes.starts) {
            let Some(uses) = self.uses.get(hash).filter(|uses| uses.len() < MAX_ENGINES) else {
                continue;
            };
            let uses = uses.iter().map(|&(position, share)| {
                let other = &earlier[position as usize];
                (other, (other.size * u64::from(share) / 1000).min(request.size))
            });
            if let Some(here) = uses.clone().find(|(other, _)| other.engine == request.engine) {
                return [Some(here).filter(|_| here.0.was_processed_by(request.start)), elsewhere];
            }
            let processed = uses.filter(|(other, _)| other.was_processed_by(request.start));
            elsewhere = elsewhere.or(processed.max_by_key(|(other, _)| other.start));
        }
        [None, elsewhere]
    }

    /// Without hashes to compare, a turn that is longer than the last is taken to extend it.
    fn presumably_extended<'a>(
        &self,
        request: &JoinedRequest,
        previous: &'a JoinedRequest,
    ) -> Option<SharedPrefix<'a>> {
        let is_stable = request.session.as_ref().is_some_and(|it| self.hindsight.is_stable(&it.id));
        let is_extension =
            is_stable && previous.model == request.model && previous.size <= request.size;
        (is_extension && previous.engine != request.engine && !share_a_key(previous, request))
            .then_some((previous, previous.size))
    }
}

fn idle_time(earlier: &JoinedRequest, request: &JoinedRequest) -> Option<Micros> {
    u64::try_from(request.start.saturating_sub(earlier.processed?)).ok().map(Micros::from_micros)
}

fn extends(request: &JoinedRequest, previous: &JoinedRequest) -> bool {
    let whole = previous.hashes().and_then(|hashes| hashes.conversation.first());
    request.hashes().zip(whole).is_some_and(|(hashes, whole)| hashes.conversation.contains(whole))
}

/// Under different keys, no two hashes are equal.
fn share_a_key(previous: &JoinedRequest, request: &JoinedRequest) -> bool {
    let both = previous.hashes().zip(request.hashes());
    both.is_some_and(|(a, b)| a.tools == b.tools || a.system == b.system)
        || extends(request, previous)
}

fn change_between(previous: &JoinedRequest, request: &JoinedRequest) -> Option<ChangedIn> {
    let (old, new) = (previous.hashes()?, request.hashes()?);
    // Two requests without a history may be unrelated calls in one session.
    if new.conversation.len() < 2 || !share_a_key(previous, request) {
        return None;
    }
    let differences = [
        (previous.model != request.model, ChangedIn::Model),
        (old.tools != new.tools, ChangedIn::Tools),
        (old.system != new.system, ChangedIn::System),
    ];
    let in_preamble = differences.into_iter().find_map(|(differs, place)| differs.then_some(place));
    match (extends(request, previous), in_preamble) {
        (true, _) => in_preamble,
        // The same history with another last message is a new question.
        (false, None) if old.conversation.get(1) != new.conversation.get(1) => {
            Some(ChangedIn::Message)
        }
        (false, _) => None,
    }
}
