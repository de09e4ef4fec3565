//! Findings as a few plain sentences: what happened, since when, whose doing it is, how sure that
//! is, and what to change.

mod cache;
mod capacity;
mod changes;
mod engine;
mod failures;
mod pace;
mod pauses;
mod remainder;

use jiff::Timestamp;
use serde::Serialize;

pub use self::changes::change;
pub use self::remainder::all_clear;
use super::case::Case;
use super::causes::changes::Change;
use super::kind::FindingKind::*;
use crate::stats::units::{count, counted, percent, time};

/// What one kind of finding has to say.
struct Words {
    /// Follows the requests as its subject, like "waited for one of the server's 4 slots".
    event: String,
    /// Whole sentences: who caused it, the evidence, and how sure that is.
    evidence: String,
    advice: String,
}

impl Words {
    fn new(
        event: impl Into<String>,
        evidence: impl IntoIterator<Item = Option<String>>,
        advice: impl Into<String>,
    ) -> Self {
        let evidence: Vec<_> = evidence.into_iter().flatten().collect();
        Self { event: event.into(), evidence: evidence.join(" "), advice: advice.into() }
    }
}

/// A finding's sentences, in the parts that a page sets apart.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Wording {
    /// What happened, to how many requests, and since when.
    pub summary: String,
    pub evidence: String,
    pub advice: String,
}

impl Wording {
    pub fn text(&self) -> String {
        join([&self.summary, &self.evidence, &self.advice].map(String::clone))
    }
}

pub fn finding(case: &Case, change: Option<&Change>, all_requests: f64) -> Wording {
    let Words { event, evidence, advice } = match case.kind {
        Errors => failures::errors(case),
        RateLimited => failures::rate_limited(case),
        Broken => failures::broken(case),
        ContextTruncated => failures::context_truncated(case),
        Hangs => failures::hangs(case),
        Timeouts => failures::timeouts(case),
        Retries => failures::retries(case),
        Queueing => capacity::queueing(case),
        ColdStart => capacity::cold_start(case),
        PromptChanged => cache::prompt_changed(case),
        OtherReplica => cache::other_replica(case),
        NotReused => cache::not_reused(case),
        NotRequested => cache::not_requested(case),
        Buffering => pauses::buffering(case),
        Interference => pauses::interference(case),
        EnginePauses => pauses::engine_pauses(case),
        Preemption => pauses::preemption(case),
        Stalls => pauses::stalls(case),
        SlowerEngine => pace::slower_engine(case),
        SlowGroup => pace::slow_group(case),
        BusyEngine => pace::busy_engine(case),
        LongContext => pace::long_context(case),
        BetweenTurns => remainder::between_turns(case),
        Unexplained => remainder::unexplained(case),
    };
    let requests = counted(case.requests().round() as u64, "request");
    let event = match event.strip_prefix("were ") {
        Some(rest) if case.requests().round() == 1.0 => format!("was {rest}"),
        _ => event,
    };
    let share = percent((case.requests() / all_requests).min(1.0));
    let since = case.since.map(|since| format!("From {}, ", clock(since))).unwrap_or_default();
    let ended = case.until.map(|end| format!("It has not happened since {}.", clock(end)));
    let cost =
        (case.time() >= 100.0).then(|| format!(", which cost about {} in all", span(case.time())));
    let first = format!("{since}{requests} ({share}) {event}{}.", cost.unwrap_or_default());
    let meanwhile = change.map(changes::meanwhile).unwrap_or_default();
    // With no calm time before it, the trouble may be older than the records.
    let earliest = case.victims().next().filter(|_| case.since.is_none()).map(|(entry, _)| {
        let subject = if case.requests().round() == 1.0 { "It" } else { "The first of them" };
        format!("{subject} began at {}.", clock(entry.start()))
    });
    Wording {
        summary: join([first, earliest.unwrap_or_default(), ended.unwrap_or_default()]),
        evidence: join([meanwhile, evidence, engine::evidence(case)]),
        advice,
    }
}

fn join<const N: usize>(sentences: [String; N]) -> String {
    Vec::from_iter(sentences.into_iter().filter(|it| !it.is_empty())).join(" ")
}

/// To the second, which is as exactly as a start can be told.
pub fn timestamp(millis: f64) -> Timestamp {
    Timestamp::from_second((millis / 1e3).floor() as i64).unwrap_or_default()
}

fn clock(millis: f64) -> String {
    timestamp(millis).strftime("%H:%M:%S UTC").to_string()
}

fn span(millis: f64) -> String {
    time(millis * 1e3)
}

fn sentence(clause: &str) -> String {
    let mut letters = clause.chars();
    let first = letters.next().into_iter().flat_map(char::to_uppercase);
    first.chain(letters).chain(['.']).collect()
}

/// An estimate, to two digits.
fn roughly(value: f64) -> String {
    let unit = 10_f64.powf((value.log10().floor() - 1.0).max(0.0));
    count(((value / unit).round() * unit) as u64)
}

/// Like "4.2 times" or "14 times".
fn times(ratio: f64) -> String {
    if ratio < 9.95 { format!("{ratio:.1} times") } else { format!("{} times", roughly(ratio)) }
}

/// Makes a sentence about the culprit, if there is one.
fn culprit(case: &Case, sentence: impl FnOnce(String) -> String) -> Option<String> {
    case.culprit.map(|group| sentence(group.describe()))
}

/// For a cause whose culprit is where it happens.
fn place(case: &Case) -> Option<String> {
    culprit(case, |name| format!("It happens mostly with {name}."))
}
