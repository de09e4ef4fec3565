//! What only all the traffic together can show.

use std::collections::{BTreeMap, BTreeSet};

use super::abandonment::Abandonment;
use super::culprit::sum_alike;
use super::pace::PaceAnalysis;
use crate::diagnosis::entry::{Entry, Miss, Profile};
use crate::diagnosis::ledger::Row;
use crate::diagnosis::parallel;
use crate::diagnosis::samples::quantile;
use crate::record::{MissReason, Note, Part, PauseScope, WaitedFor};

/// No server cuts a prompt into smaller chunks than this, so its pause is nobody's to change.
const MIN_LONG_PROMPT: f32 = 512.0;
/// A shorter prompt is long too, if it is this many times the usual one.
const LONG_PROMPT_RATIO: f32 = 4.0;
/// A shorter pause with no cause is the noise of a shared machine.
pub(super) const MIN_STALL_MS: f64 = 500.0;

/// What all the traffic shows, against which each request is judged.
pub struct Patterns<'a> {
    pub pace: PaceAnalysis<'a>,
    pub abandonment: Abandonment<'a>,
    /// How many requests there are of each sort, and how many tokens they got.
    pub requests: Vec<(&'a Profile, f64)>,
    pub tokens: Vec<(&'a Profile, f64)>,
    /// The engines that queue for KV memory.
    pub(super) short_of_memory: BTreeSet<u64>,
    /// By engine, the moments at which it stood still as a whole, in order.
    pub(super) freezes: BTreeMap<u64, Vec<f64>>,
    /// By model: a quick wait for a first token that cannot be divided, and its prompt's size.
    pub(super) quick_waits: BTreeMap<Option<&'a str>, (f64, f64)>,
    pub(super) long_prompt: f32,
    /// By engine, the shortest prefix for which it has reported a hit.
    shortest_served: BTreeMap<u64, f32>,
}

impl<'a> Patterns<'a> {
    pub fn new(rows: &'a [Row<bool>]) -> Self {
        let (pace, rest) =
            parallel::join(rows.len(), || PaceAnalysis::new(rows), || Self::without_pace(rows));
        Self { pace, ..rest }
    }

    fn without_pace(rows: &'a [Row<bool>]) -> Self {
        let entries = || rows.iter().map(|row| &row.entry);
        let waits_for_memory = |entry: &&Entry| {
            let release = entry.engine.release.map(|release| release.waited_for);
            entry.has_note(Note::Queued) && matches!(release, Some(WaitedFor::Memory(_)))
        };
        let mut waits = BTreeMap::<_, Vec<&Entry>>::new();
        for entry in entries().filter(|entry| has_opaque_wait(entry)) {
            waits.entry(entry.origin().model.as_deref()).or_default().push(entry);
        }
        let quick_waits = waits.into_iter().filter_map(|(model, entries)| {
            let wait = quantile(entries.iter().map(|it| it.part(Part::Unknown)), 0.2)?;
            let tokens = quantile(entries.iter().map(|it| it.profile.uncached_tokens.into()), 0.5)?;
            Some((model, (wait, tokens)))
        });
        let usual_prompt = quantile(entries().map(|it| it.profile.uncached_tokens.into()), 0.5);
        let long_prompt = usual_prompt.unwrap_or(0.0) as f32 * LONG_PROMPT_RATIO;
        let mut freezes = BTreeMap::<_, Vec<f64>>::new();
        for (entry, moment) in entries().filter_map(|it| Some((it, freeze(it)?))) {
            freezes.entry(entry.origin().engine).or_default().push(moment);
        }
        freezes.values_mut().for_each(|moments| moments.sort_by(f64::total_cmp));
        let mut shortest_served = BTreeMap::<_, f32>::new();
        for (entry, tokens) in entries().filter_map(|it| Some((it, it.served_prefix?))) {
            let shortest = shortest_served.entry(entry.origin().engine).or_insert(tokens);
            *shortest = shortest.min(tokens);
        }
        let work = |measure: fn(&Entry) -> f64| {
            let amount = |row: &Row<bool>| f64::from(row.weight) * measure(&row.entry);
            sum_alike(rows.iter().map(|row| (&row.entry.profile, amount(row))))
        };
        Self {
            requests: work(|_| 1.0),
            tokens: work(|entry| f64::from(entry.output_tokens).max(1.0)),
            shortest_served,
            pace: PaceAnalysis::default(),
            abandonment: Abandonment::new(rows),
            short_of_memory: entries()
                .filter(waits_for_memory)
                .map(|it| it.origin().engine)
                .collect(),
            freezes,
            quick_waits: quick_waits.collect(),
            long_prompt: long_prompt.clamp(MIN_LONG_PROMPT / 2.0, MIN_LONG_PROMPT),
        }
    }

    /// A miss from before an engine's first hit is none, if its hits all came for longer prefixes.
    pub fn miss(&self, request: &Profile) -> Option<Miss> {
        let shortest = || self.shortest_served.get(&request.origin.engine);
        let is_too_short = |miss: &Miss| {
            miss.reason == Some(MissReason::NeverHit)
                && shortest().is_some_and(|&it| miss.tokens < 0.95 * it)
        };
        request.miss.filter(|miss| !is_too_short(miss))
    }
}

/// A moment near the end of a freeze of the whole engine, if the request shows one.
fn freeze(entry: &Entry) -> Option<f64> {
    let is_shared = entry.engine.pause == Some(PauseScope::Engine);
    let unexplained =
        (entry.part(Part::Paused) - f64::from(entry.suffered)).min(entry.longest_gap.into());
    if is_shared && unexplained >= MIN_STALL_MS {
        return Some(entry.start() + f64::from(entry.longest_gap_at + entry.longest_gap * 0.9));
    }
    let frozen = entry.engine.frozen.as_millis_f64();
    (frozen >= MIN_STALL_MS).then_some(entry.start() + frozen * 0.9)
}

/// Whether the wait for a first token showed nothing of what it was made of.
pub(super) fn has_opaque_wait(entry: &Entry) -> bool {
    let is_timed =
        entry.ttft.is_some() && !Note::LATE_FIRST_OUTPUT.into_iter().any(|it| entry.has_note(it));
    is_timed && !entry.knows(Part::Prefill) && !entry.has_note(Note::ColdStart)
}
