//! Misses of the prefix cache.

use super::{Words, culprit, place, roughly, sentence, span};
use crate::diagnosis::cache::{CacheTrace, Placement, Today};
use crate::diagnosis::case::Case;
use crate::diagnosis::samples::commonest;
use crate::record::{ChangedIn, MissReason, PrefixVerdict, ServerKind};
use crate::stats::units::counted;
use crate::stats::{Remedy, advice, describe_reason};

/// The last part of a cache's gain takes a far larger size.
const ENOUGH_OF_THE_GAIN: f64 = 0.9;
/// A smaller gain is within the model's error.
const MIN_GAIN: f64 = 0.05;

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
        let engine = case.victims().next().map(|(entry, _)| entry.origin().engine);
        let mut hits = case.rows.iter().filter(|row| row.entry.served_prefix.is_some());
        reason.take_if(|&mut it| {
            it == MissReason::NeverHit && hits.any(|row| Some(row.entry.origin().engine) == engine)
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
    let gain = checked_model(case).and_then(|(trace, today)| {
        let placement = Placement::ByPrefix(trace.replicas_per_model());
        let routed = trace.predict(placement, today.size).at(today.size);
        Some(format!("Routing by prefix {}.", rise(&today, routed)?))
    });
    Words::new(event, [extent(case), gain], advice(Remedy::Affinity, case.server()))
}

pub fn not_reused(case: &Case) -> Words {
    let MainMiss { reason, advice, .. } = MainMiss::of(case);
    let event = "were slowed because the server did not reuse a prefix that it had processed";
    let has_size = case.server() != ServerKind::Hosted && reason != Some(MissReason::SeveralCaches);
    let gain = has_size.then(|| gain_of_a_larger_cache(case)).flatten();
    let reason = reason.map(|reason| sentence(describe_reason(reason)));
    Words::new(event, [place(case), extent(case), reason, gain], advice)
}

fn gain_of_a_larger_cache(case: &Case) -> Option<String> {
    let (_, today) = checked_model(case)?;
    let (now, curve) = (today.prediction.at(today.size), &today.prediction);
    let size = curve.size_for(now + ENOUGH_OF_THE_GAIN * (curve.ceiling - now))?;
    let (rise, size) = (rise(&today, curve.at(Some(size)))?, roughly(size as f64));
    Some(match today.size? {
        0 => format!("A working cache of {size} tokens {rise}."),
        held => {
            format!("The cache seems to hold {} tokens, and {size} {rise}.", roughly(held as f64))
        }
    })
}

/// The cache model, if it has every request and agrees with the server's counts.
fn checked_model(case: &Case) -> Option<(CacheTrace, Today)> {
    let rows = Some(case.rows).filter(|rows| rows.iter().all(|row| row.weight == 1.0))?;
    let block_size = rows.iter().rev().find_map(|row| row.entry.engine_state.as_ref()?.block_size);
    let prompts = rows.iter().filter_map(|row| Some((row.entry.prompt?, true)));
    let trace = CacheTrace::new(prompts.collect(), block_size);
    let today = Some(trace.today()).filter(|it| it.observed.is_some() && !it.disagrees())?;
    Some((trace, today))
}

fn rise(today: &Today, to: f64) -> Option<String> {
    let from = today.observed.filter(|from| to >= from + MIN_GAIN)?;
    Some(format!("would raise the hit rate from {:.0}% to about {:.0}%", from * 100.0, to * 100.0))
}
