//! What changed at one moment.

use super::{clock, roughly, sentence, span, times};
use crate::diagnosis::causes::changes::{Change, Latency, Shift, WorkloadChange};
use crate::stats::units::number;

pub fn change(change: &Change) -> String {
    let mut clauses = clauses(change).into_iter();
    let first = format!("From {}, {}.", clock(change.at), clauses.next().unwrap_or_default());
    clauses.fold(first, |text, clause| format!("{text} {}", sentence(&clause)))
}

/// The same, for a finding that has named the moment.
pub(super) fn meanwhile(change: &Change) -> String {
    format!("At that time {}.", clauses(change).join(", and "))
}

fn clauses(change: &Change) -> Vec<String> {
    change.latency.map(latency).into_iter().chain(change.workload.iter().map(workload)).collect()
}

fn latency((figure, shift): (Latency, Shift)) -> String {
    let name = match figure {
        Latency::Ttft => "TTFT",
        Latency::SlowTtft => "the p90 of TTFT",
        Latency::Tpot => "TPOT",
        Latency::Duration => "the duration of whole replies",
    };
    let (from, to) = (span(shift.from), span(shift.to));
    match shift.ratio() {
        ratio @ 1.0.. => format!("{name} rose {}, from {from} to {to}", times(ratio)),
        _ => format!("{name} fell from {from} to {to}"),
    }
}

fn workload(change: &WorkloadChange) -> String {
    let tokens =
        |shift: Shift| format!("went from {} to {} tokens", roughly(shift.from), roughly(shift.to));
    let rate =
        |value: f64| number(if value >= 1.0 { (value * 10.0).round() / 10.0 } else { value });
    match *change {
        WorkloadChange::Rate(shift) => {
            format!(
                "the load went from {} to {} requests a second",
                rate(shift.from),
                rate(shift.to)
            )
        }
        WorkloadChange::Open(shift) => {
            format!(
                "the open requests went from {} to {}",
                roughly(shift.from.max(1.0)),
                roughly(shift.to.max(1.0))
            )
        }
        WorkloadChange::Prompts(Some(sender), shift) => {
            format!("the prompts of {} {}", sender.describe(), tokens(shift))
        }
        WorkloadChange::Prompts(None, shift) => format!("prompts {}", tokens(shift)),
        WorkloadChange::Uncached(shift) => {
            format!("the uncached part of a prompt {}", tokens(shift))
        }
        WorkloadChange::Replies(shift) => format!("replies {}", tokens(shift)),
        WorkloadChange::NewSender { sender, per_second, prompt, reply } => format!(
            "{} began to send {} requests a second, with prompts of {} tokens{}",
            sender.describe(),
            rate(per_second),
            roughly(prompt),
            reply.map(|it| format!(" and replies of {}", roughly(it))).unwrap_or_default()
        ),
        WorkloadChange::SlowerEngine => "the engine itself became slower".into(),
    }
}
