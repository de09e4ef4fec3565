//! Misses of the prefix cache.

use super::advice::{Remedy, advice};
use super::{Words, culprit, place, roughly, span};
use crate::diagnosis::case::Case;
use crate::diagnosis::samples::commonest;
use crate::record::ChangedIn;
use crate::stats::units::counted;

/// How much was missed, and how much of the cost fell on others.
fn extent(case: &Case) -> Option<String> {
    let own = case.victims().filter_map(|(entry, weight)| Some((entry.profile.miss?, weight)));
    let own = own.filter(|(miss, _)| miss.kind == case.kind);
    let (requests, tokens) = own.fold((0.0, 0.0), |(n, sum), (miss, weight)| {
        (n + weight, sum + weight * f64::from(miss.tokens))
    });
    let others =
        Some(case.time_of_others()).filter(|&time| time >= 0.1 * case.time() && time >= 100.0);
    let others = others.map(|time| {
        format!(", and about {} of the cost fell on the requests that waited for them", span(time))
    });
    (requests > 0.0).then(|| {
        let requests = counted(requests.round() as u64, "request");
        format!(
            "An estimated {} tokens of {requests} were computed again{}.",
            roughly(tokens),
            others.unwrap_or_default()
        )
    })
}

pub fn prompt_changed(case: &Case) -> Words {
    let places = case
        .each()
        .map(|(_, loss, time)| (loss.cause.miss.and_then(|miss| miss.changed_in), time + 1.0));
    let (part, share) = commonest(places).unwrap_or_default();
    let place = match part {
        Some(ChangedIn::System) => "the system prompt changed",
        Some(ChangedIn::Tools) => "the tools changed",
        Some(ChangedIn::Message) => "an earlier message changed",
        Some(ChangedIn::Model) => "a conversation switched models",
        None => "an early part of the prompt changed",
    };
    let often = if share < 0.8 { "most often " } else { "" };
    let who = culprit(case, |name| format!("The changes come from {name}."));
    Words::new(
        format!("were slowed by cache misses, {often}because {place}"),
        [who, extent(case)],
        advice(Remedy::FixedPrompt(part), case.server()),
    )
}

pub fn other_replica(case: &Case) -> Words {
    let event = "were slowed by cache misses, because the prefix was on another replica";
    Words::new(event, [extent(case)], advice(Remedy::Affinity, case.server()))
}

pub fn not_reused(case: &Case) -> Words {
    let event = "were slowed because the server did not reuse a prefix that it had processed";
    Words::new(event, [place(case), extent(case)], advice(Remedy::Cache, case.server()))
}
