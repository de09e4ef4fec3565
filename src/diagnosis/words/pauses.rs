//! Streams that stopped.

use super::{Words, place, roughly, span};
use crate::diagnosis::case::Case;
use crate::diagnosis::samples::{median, ranked};
use crate::stats::{Remedy, advice};

pub fn interference(case: &Case) -> Words {
    let causes = || case.each().filter(|(entry, loss, _)| loss.cause.id != entry.profile.id);
    let size = median(causes().map(|(_, loss, _)| loss.cause.uncached_tokens.into()));
    let whose = case
        .culprit
        .map(|group| format!(" come from {}, and", group.describe()))
        .unwrap_or_default();
    let worst = ranked(causes().map(|(_, loss, time)| (loss.cause.id.0, time)));
    let evidence = size.zip(worst.first()).map(|(size, (worst, _))| {
        format!("Those prompts{whose} have an estimated {} uncached tokens each; the worst was request {worst:016x}.", roughly(size))
    });
    Words::new(
        "were held up while the server processed other requests' long prompts",
        [evidence],
        advice(Remedy::LongPrompts, case.server()),
    )
}

fn length(case: &Case) -> String {
    let lengths = case.each().map(|(entry, loss, _)| match f64::from(entry.longest_gap) {
        gap @ 250.0.. => gap,
        _ => loss.time,
    });
    span(median(lengths).unwrap_or(0.0))
}

pub fn engine_pauses(case: &Case) -> Words {
    let event = format!("stood still with the whole engine, for about {} at a time", length(case));
    let evidence = "No prompt that passed streamtap is long enough to explain that.";
    Words::new(event, [Some(evidence.into()), place(case)], advice(Remedy::Freezes, case.server()))
}

pub fn preemption(case: &Case) -> Words {
    let event = format!("were preempted for about {} while other streams went on", length(case));
    let evidence =
        "That is inferred from their resuming when others ended, as when the KV cache is full.";
    let is_inferred = case.engine.is_none_or(|seen| seen.preemptions < Some(1));
    Words::new(
        event,
        [is_inferred.then(|| evidence.into()), place(case)],
        advice(Remedy::KvMemory, case.server()),
    )
}

pub fn stalls(case: &Case) -> Words {
    let event = format!("stalled for about {} in the middle of a stream", length(case));
    let evidence =
        "The cause is unknown: no prefill explains it, and no other stream was seen to stop too.";
    Words::new(event, [Some(evidence.into()), place(case)], advice(Remedy::Stalls, case.server()))
}

pub fn buffering(case: &Case) -> Words {
    let evidence = "Their tokens came in bursts that no model makes, so clients wait longer for the \
        first one, and the model's own pace is hidden.";
    Words::new(
        "were held back by a buffer between streamtap and the model",
        [Some(evidence.into()), place(case)],
        advice(Remedy::NoBuffering, case.server()),
    )
}
