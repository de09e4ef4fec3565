//! Misses of the prefix cache.

use super::{Words, culprit, place, roughly, sentence, span};
use crate::diagnosis::case::Case;
use crate::diagnosis::samples::commonest;
use crate::record::{ChangedIn, MissReason, PrefixVerdict};
use crate::stats::units::counted;
use crate::stats::{Remedy, advice, describe_reason};

/// How much was missed, and how much of the cost fell on others.
fn extent(case: &Case) -> Option<String> {
    let own = case
        .victims()
        .filter_map(|(entry, weight)| Some((case.patterns.miss(&entry.profile)?, weight)));
    let own = own.filter(|(miss, _)| miss.kind == case.kind);
    let (requests, tokens) = own.fold((0.0, 0.0), |(n, sum), (miss, weight)| {
        (n + weight, sum + weight * f64::from(miss.tokens))
    });
    let others =
        Some(case.time_of_others()).filter(|&time| time >= 0.1 * case.time() && time >= 100.0);
    let others = others.map(|time| {
        format!(", and about {} of the cost fell on the requests that waited for them", span(time))
    });
    (tokens > 0.0).then(|| {
        let requests = counted(requests.round() as u64, "request");
        format!(
            "An estimated {} tokens of {requests} were computed again{}.",
            roughly(tokens),
            others.unwrap_or_default()
        )
    })
}

/// The kind of miss that cost the most.
struct MainMiss {
    part: Option<ChangedIn>,
    reason: Option<MissReason>,
    /// "most often ", unless it is nearly the only kind.
    often: &'static str,
    advice: &'static str,
}

impl MainMiss {
    fn of(case: &Case) -> Self {
        let misses =
            || case.each().filter_map(|(_, loss, time)| Some((loss.cause.miss?, time + 1.0)));
        let kinds = misses().map(|(it, time)| ((it.verdict, it.changed_in, it.reason), time));
        let ((verdict, part, mut reason), share) =
            commonest(kinds).unwrap_or(((PrefixVerdict::NotReused, None, None), 1.0));
        // The first misses came before the engine had shown what it does.
        let has_reason = |reason| misses().filter(|it| it.0.reason == Some(reason)).count();
        if has_reason(MissReason::SeveralCaches) * 4 > misses().count() {
            reason = Some(MissReason::SeveralCaches);
        }
        let engine = case.victims().next().map(|(entry, _)| entry.origin().engine());
        let mut hits = case.rows.iter().filter(|row| row.entry.served_prefix.is_some());
        reason.take_if(|&mut it| {
            it == MissReason::NeverHit
                && hits.any(|row| Some(row.entry.origin().engine()) == engine)
        });
        Self {
            part,
            reason,
            often: if share < 0.8 { "most often " } else { "" },
            advice: advice(Remedy::for_miss(verdict, part, reason), case.server()),
        }
    }
}

pub fn prompt_changed(case: &Case) -> Words {
    let MainMiss { part, reason, often, advice } = MainMiss::of(case);
    let change = match (part, reason) {
        (Some(ChangedIn::Settings), Some(reason))
        | (_, Some(reason @ MissReason::BillingHeader)) => describe_reason(reason),
        (Some(ChangedIn::Settings), None) => "the request's settings changed",
        (Some(ChangedIn::System), _) => "the system prompt changed",
        (Some(ChangedIn::Tools), _) => "the tools changed",
        (Some(ChangedIn::Message), _) => "an earlier message changed",
        (Some(ChangedIn::Model), _) => "a conversation switched models",
        (None, _) => "an early part of the prompt changed",
    };
    let who = culprit(case, |name| format!("The changes come from {name}."));
    let event = format!("were slowed by cache misses, {often}because {change}");
    Words::new(event, [who, extent(case)], advice)
}

pub fn not_requested(case: &Case) -> Words {
    let MainMiss { reason, often, advice, .. } = MainMiss::of(case);
    let reason = describe_reason(reason.unwrap_or(MissReason::CacheControl));
    let who = culprit(case, |name| format!("Those requests come from {name}."));
    let event = format!("were slowed by cache misses, {often}because {reason}");
    Words::new(event, [who, extent(case)], advice)
}

pub fn other_replica(case: &Case) -> Words {
    let event = "were slowed by cache misses, because the prefix was on another replica";
    Words::new(event, [extent(case)], advice(Remedy::Affinity, case.server()))
}

pub fn not_reused(case: &Case) -> Words {
    let MainMiss { reason, advice, .. } = MainMiss::of(case);
    let event = "were slowed because the server did not reuse a prefix that it had processed";
    let reason = reason.map(|reason| sentence(describe_reason(reason)));
    Words::new(event, [place(case), extent(case), reason], advice)
}
