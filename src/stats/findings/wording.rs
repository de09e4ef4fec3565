//! Each finding as two sentences: what happened to whom, and what to change.

use super::kind::{FindingCause, FindingKind};
use super::totals::FindingTotals;
use crate::record::{ChangedIn, Micros, Note, PrefixVerdict, SpanId};
use crate::stats::units::{count, counted, percent, time};
use crate::stats::{NoteHelp, OutcomeHelp};

/// The request whose prefill cost other streams the most.
#[derive(Debug, Clone, Copy)]
pub(super) struct WorstPrefill {
    pub caused: Micros,
    pub span_id: SpanId,
    pub tokens: Option<u64>,
}

pub(super) fn describe(
    kind: FindingKind,
    totals: &FindingTotals,
    seconds: Option<f64>,
    all_requests: u64,
    who: Option<String>,
    worst_prefill: Option<WorstPrefill>,
) -> String {
    let share = percent(totals.requests as f64 / all_requests as f64);
    let who = who.map(|who| format!(", {who},"));
    let subject =
        format!("{} ({share}){}", counted(totals.requests, "request"), who.unwrap_or_default());
    let cost = seconds.map(|seconds| format!(", which cost about {} in all", time(seconds * 1e6)));
    let (event, advice) = event_and_advice(kind, totals, worst_prefill);
    format!("{subject} {event}{}. {advice}", cost.unwrap_or_default())
}

fn event_and_advice(
    kind: FindingKind,
    totals: &FindingTotals,
    worst_prefill: Option<WorstPrefill>,
) -> (String, String) {
    let cause = totals.main_cause();
    let often =
        if cause.is_some_and(|(_, count)| count < totals.requests) { "most often " } else { "" };
    let missed = |why: &str| {
        format!("missed about {} cached tokens because {why}", count(totals.missed_tokens))
    };
    let (event, advice) = match (kind, cause.map(|(cause, _)| cause)) {
        (_, Some(FindingCause::Outcome(outcome))) => (
            format!("failed, {often}with the outcome {outcome}"),
            OutcomeHelp::from(outcome).action,
        ),
        (_, Some(FindingCause::Note(note))) => (
            format!("got a broken reply, {often}with the note {note}"),
            NoteHelp::from(note).action,
        ),
        (
            FindingKind::CacheMiss(PrefixVerdict::PromptChanged),
            Some(FindingCause::ChangedIn(part)),
        ) => {
            let (place, advice) = changed_part(part);
            (missed(&format!("the client changed the prompt, {often}{place}")), advice)
        }
        (FindingKind::CacheMiss(PrefixVerdict::PromptChanged), _) => (
            missed("the client changed an early part of the prompt"),
            "Keep the start of the prompt fixed, and move what varies to the end.",
        ),
        (FindingKind::CacheMiss(PrefixVerdict::OtherReplica), _) => (
            missed("the prefix was on another replica"),
            "Route each session to one replica, with session affinity or a prefix-aware load balancer.",
        ),
        (FindingKind::CacheMiss(_), _) => (
            missed("the server did not reuse a prefix that it had processed"),
            "Check that prefix caching is on, give the cache more memory or a longer lifetime, and \
             check that the chat template leaves earlier turns unchanged.",
        ),
        (FindingKind::Interference, _) => {
            let advice =
                "Use smaller prefill chunks, or send long prompts to replicas of their own";
            let worst = worst_prefill.map(|WorstPrefill { span_id, tokens, .. }| {
                let size = tokens.map(|tokens| format!(", with {} uncached tokens", count(tokens)));
                format!("; the worst was request {span_id}{}", size.unwrap_or_default())
            });
            let event = "paused while the server processed other requests' prompts";
            return (event.into(), format!("{advice}{}.", worst.unwrap_or_default()));
        }
        (FindingKind::Hangs, _) => (
            "waited 5 s or more for a token until the client left".into(),
            "Look on the server for a long queue, preemption or a stuck engine at those times.",
        ),
        (FindingKind::Queueing, _) => (
            "waited in the server's queue".into(),
            "Add replicas, or raise the server's limit on concurrent requests if its KV cache has room.",
        ),
        _ => ("waited for the model to load".into(), NoteHelp::from(Note::ColdStart).action),
    };
    (event, advice.into())
}

fn changed_part(part: ChangedIn) -> (&'static str, &'static str) {
    match part {
        ChangedIn::System => (
            "in the system prompt",
            "Keep the system prompt fixed, and move what varies, such as a clock, to the last message.",
        ),
        ChangedIn::Tools => {
            ("in its tools", "Send the same tools, in the same order, on every turn.")
        }
        ChangedIn::Message => (
            "in an earlier message",
            "Only append to the history, and keep earlier messages and their reasoning unchanged.",
        ),
        ChangedIn::Model => ("by switching models", "Keep each conversation on one model."),
    }
}

pub(super) fn nothing_found(unexplained: Option<u64>) -> String {
    match unexplained {
        None => "Nothing stands out.".into(),
        Some(requests) => format!(
            "No cause stands out, but {} stalled or ended before the first token.",
            counted(requests, "request")
        ),
    }
}
