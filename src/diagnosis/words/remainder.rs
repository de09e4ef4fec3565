//! The time that is not the engine's, or that nothing explains.

use super::{Words, culprit, place, span};
use crate::diagnosis::case::Case;
use crate::diagnosis::entry::Entry;
use crate::diagnosis::ledger::Row;
use crate::diagnosis::samples::{commonest, median};
use crate::record::ServerKind;
use crate::record::{Note, Part};
use crate::stats::units::percent;

/// Above these shares of all the time, the traffic is not called healthy without a word more.
const MAX_SCATTERED_SHARE: f64 = 0.1;
const MAX_UNKNOWN_SHARE: f64 = 0.3;

pub fn between_turns(case: &Case) -> Words {
    let in_model: f64 = case.victims().map(|(entry, weight)| entry.duration() * weight).sum();
    let each = median(case.each().map(|(_, loss, _)| loss.time)).unwrap_or(0.0);
    let share = percent(case.time() / (case.time() + in_model));
    let evidence = format!(
        "A tool took about {} as a rule, so tools are {share} of those turns' time.",
        span(each)
    );
    let who = culprit(case, |name| format!("The agent is {name}."));
    Words::new(
        "came only after an agent's tool had run",
        [Some(evidence), who],
        "Speed up the tools or run them in parallel, since a faster model cannot shorten that time.",
    )
}

pub fn unexplained(case: &Case) -> Words {
    let part = commonest(case.each().map(|(_, loss, time)| (loss.part, time))).and_then(|it| it.0);
    let (event, evidence, action) = match part {
        Some(Part::Proxy) => (
            "were held by streamtap itself",
            "The server had no part in that.",
            "Give streamtap more CPU, or raise --threads if cores are idle.",
        ),
        Some(Part::Upload) => (
            "were slow to reach the server",
            "The time went to the client's upload or to connecting.",
            "Check the network on both sides of streamtap.",
        ),
        Some(Part::Decode) => (
            "decoded far more slowly than the others",
            "The cause is unknown: neither the load nor their contexts explain it.",
            "Compare their parameters with the others', and look for several engines behind the address.",
        ),
        _ if case.server() == ServerKind::Hosted => (
            "waited far longer than usual for their reply",
            "The cause is unknown, since a hosted API does not show its queue.",
            "Check the provider's status page, or use another region or provider.",
        ),
        _ => (
            "waited far longer for their reply than their prompts need",
            "The cause is unknown: the requests that passed streamtap do not explain it.",
            "Look for traffic that bypasses streamtap, and for a model that was loading. If the address has several engines behind it, set measure.replica_header.",
        ),
    };
    Words::new(event, [Some(evidence.into()), place(case)], action)
}

/// `scattered` is the share of the time that was lost to causes too small to list.
pub fn all_clear(rows: &[Row<bool>], scattered: f64) -> String {
    let selected = rows.iter().filter(|row| row.tag);
    let shares = selected.filter_map(|row| row.entry.engine_state.as_ref()?.cpu_share);
    let placement = median(shares).and_then(super::engine::cpu_share);
    Vec::from_iter([no_loss(rows, scattered)].into_iter().chain(placement)).join(" ")
}

fn no_loss(rows: &[Row<bool>], scattered: f64) -> String {
    if scattered > MAX_SCATTERED_SHARE {
        return format!(
            "No single cause stands out, but {} of the time was lost to several small ones.",
            percent(scattered)
        );
    }
    let selected = || rows.iter().filter(|row| row.tag);
    let sum = |time: fn(&Entry) -> f64| {
        selected().map(|row| f64::from(row.weight) * time(&row.entry)).sum::<f64>()
    };
    let unknown = sum(|entry| entry.part(Part::Unknown)) / sum(Entry::duration).max(1.0);
    if unknown <= MAX_UNKNOWN_SHARE {
        return "Nothing stands out.".into();
    }
    let reason = |entry: &Entry| match entry.origin().server {
        _ if !entry.streamed => "replies were not streamed",
        _ if entry.has_note(Note::HiddenReasoning) => "the model's reasoning was hidden",
        ServerKind::Hosted => "a hosted API does not show its queue",
        _ => "the requests that passed streamtap do not explain it",
    };
    let reasons = selected().map(|row| (reason(&row.entry), row.entry.part(Part::Unknown)));
    let reason = commonest(reasons).map(|it| it.0).unwrap_or_default();
    format!(
        "Nothing stands out, but where {} of the time went is unknown, because {reason}.",
        percent(unknown)
    )
}
