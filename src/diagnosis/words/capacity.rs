//! Waiting for the engine: its queue, and loading its models.

use super::{Words, culprit, place, roughly};
use crate::diagnosis::case::Case;
use crate::diagnosis::entry::Entry;
use crate::diagnosis::limit::{Limit, QueueLimit};
use crate::diagnosis::samples::commonest;
use crate::record::{Note, Part, QueueSource};
use crate::stats::{Remedy, advice};

/// No keep-alive is this short, unless it is zero.
const SHORT_REST_MS: f64 = 20_000.0;

pub fn queueing(case: &Case) -> Words {
    let QueueLimit { limit, slots, tokens } = QueueLimit::of(case);
    let (event, remedy) = match (limit, slots) {
        (Some(Limit::Slots), Some(1)) => {
            ("queued, because the server runs one request at a time".into(), Remedy::Slots)
        }
        (Some(Limit::Slots), Some(slots)) => {
            (format!("queued for one of the server's {slots} slots"), Remedy::Slots)
        }
        (Some(Limit::Slots), None) => {
            ("queued for one of the server's slots".into(), Remedy::Slots)
        }
        (Some(Limit::KvMemory), _) => ("queued for KV memory".into(), Remedy::KvMemory),
        (Some(Limit::Prefills), _) => {
            ("queued behind other requests' prefills".into(), Remedy::Prefills)
        }
        (None, _) => ("waited in the server's queue".into(), Remedy::UnknownLimit),
    };
    let sources = case.each().filter_map(|(entry, _, time)| Some((entry.queue_source?, time)));
    let source = commonest(sources).map(|(source, _)| match source {
        QueueSource::Server => "The server reported these waits.",
        QueueSource::Derived => "Each wait is the TTFT minus the server's own time for the prompt.",
        QueueSource::Estimated => "The waits are estimated from when requests began and ended.",
    });
    let who = match case.culprit {
        Some(group) if group.is_sender() => {
            culprit(case, |name| format!("Most of the added load is from {name}."))
        }
        _ => place(case),
    };
    let full = tokens.map(|tokens| {
        format!(
            "A varying number of streams ran, with about {} tokens of context together.",
            roughly(tokens)
        )
    });
    let mut advice = advice(remedy, case.server()).to_owned();
    if limit == Some(Limit::Slots) {
        advice += " If more slots only slow every stream, the engine itself is full.";
    }
    Words::new(event, [who, full, source.map(String::from)], advice)
}

pub fn cold_start(case: &Case) -> Words {
    let reasons =
        case.losses.iter().filter_map(|&(index, _)| Some((reason_for_load(case, index)?, 1.0)));
    let (evidence, remedy) = match commonest(reasons).map(|(reason, _)| reason) {
        Some(LoadReason::Evicted) => {
            ("The models take turns, and each load evicts another.", Remedy::LoadSeveral)
        }
        Some(LoadReason::Resized) => {
            ("A request with another num_ctx makes Ollama load it again.", Remedy::SteadyContext)
        }
        Some(LoadReason::Reloaded) => {
            ("The model was loaded again right after it had been used.", Remedy::SteadyOptions)
        }
        Some(LoadReason::Idle) | None => ("The model had been idle.", Remedy::KeepLoaded),
    };
    Words::new(
        "waited for a model to load",
        [Some(evidence.into()), place(case)],
        advice(remedy, case.server()),
    )
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum LoadReason {
    Evicted,
    Resized,
    Reloaded,
    Idle,
}

fn reason_for_load(case: &Case, index: usize) -> Option<LoadReason> {
    const MAX_SEARCHED: usize = 256;
    let own = Some(&case.rows[index].entry).filter(|entry| entry.has_note(Note::ColdStart))?;
    let earlier = case.rows[..index].iter().rev().take(MAX_SEARCHED).map(|row| &row.entry);
    let earlier = earlier.filter(|entry| entry.origin().engine == own.origin().engine);
    let is_own = |entry: &&Entry| entry.origin().model == own.origin().model;
    let last_use = earlier.clone().find(is_own)?;
    let rest = own.start() - last_use.start() - last_use.duration();
    let mut between = earlier.take_while(|entry| !is_own(entry));
    // A model that is never warm has no quick loads to be compared with.
    let was_loaded = |other: &Entry| {
        other.has_note(Note::ColdStart)
            || own.knows(Part::Load) && other.part(Part::Load) >= 0.75 * own.part(Part::Load)
    };
    Some(match rest {
        ..0.0 if last_use.has_note(Note::ColdStart) => return None,
        // Ollama's default keep-alive is five minutes.
        ..300_000.0 if between.any(was_loaded) => LoadReason::Evicted,
        ..300_000.0 if own.was_resized => LoadReason::Resized,
        ..SHORT_REST_MS => LoadReason::Reloaded,
        _ => LoadReason::Idle,
    })
}
