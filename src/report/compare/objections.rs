//! What keeps two runs from passing, whatever their averages say.

use serde::Serialize;

use super::alignment::Alignment;
use super::change::Verdict;
use super::gate::RegressionGate;
use super::workload::prompts_differ;
use crate::report::gate_entry::GateEntry;
use crate::report::groups::{Group, Groups};
use crate::report::run::Run;
use crate::report::sequence::{Sample, Sequence};
use crate::stats::units::{count, counted};
use crate::stats::{Figure, fisher_mid_p};
use crate::text::format_duration;

/// A replay can lose its last request or two to the end of the log.
const MIN_REPLAYED_SHARE: f64 = 0.97;
/// Where this many requests are expected, chance brings none less than once in a hundred.
const MIN_EXPECTED_REQUESTS: f64 = 5.0;
/// How often chance would fill the tail so unevenly, for each verdict.
const SUGGESTIVE_TAIL: f64 = 0.01;
const SUGGESTIVE_DOUBLED_TAIL: f64 = 0.04;
const CONCLUSIVE_TAIL: f64 = 0.0005;

#[derive(Debug, Serialize)]
pub struct Objection {
    pub kind: &'static str,
    pub verdict: Verdict,
    pub message: String,
}

pub fn objections(runs: [&Run; 2], alignment: &Alignment, gate: &RegressionGate) -> Vec<Objection> {
    let incomplete = |kind, message| Objection { kind, verdict: Verdict::Incomplete, message };
    let mut all =
        Vec::from_iter(ended_early(runs, alignment).map(|it| incomplete("ended_early", it)));
    let is_replay = alignment.pairs.is_some();
    let missing = missing_group(runs.map(|run| &run.model_counts), is_replay)
        .or_else(|| missing_group(runs.map(|run| &run.group_counts), is_replay));
    all.extend(missing.map(|message| incomplete("missing_group", message)));
    let same_prompts = prompts_differ(runs.map(|run| &run.overall)).is_none();
    for entry in &gate.entries {
        if let &GateEntry::Figure(figure) = entry
            && (same_prompts || figure == Figure::Tpot)
        {
            all.extend(worse_tail(figure, runs.map(|run| &run.sequence), alignment, gate.limit));
        }
    }
    all
}

fn ended_early(runs: [&Run; 2], alignment: &Alignment) -> Option<String> {
    alignment.pairs.as_ref()?;
    let [before, after] = runs.map(|run| run.overall.counts.requests);
    let (which, short, long) =
        if after < before { ("current run", after, before) } else { ("baseline", before, after) };
    (long - short > 2 && (short as f64) < MIN_REPLAYED_SHARE * long as f64).then(|| {
        let (short, long) = (count(short), count(long));
        format!("the {which} has only {short} of the trace's {long} requests; replay all of it")
    })
}

/// Runs with no group in common compare one model or host with another, on purpose.
fn missing_group([before, after]: [&Groups<u64>; 2], is_replay: bool) -> Option<String> {
    before.iter().find(|(group, _)| after.get(group).is_some())?;
    let total = |run: &Groups<u64>| run.iter().map(|(_, &requests)| requests as f64).sum::<f64>();
    let least = if is_replay { 1.0 } else { MIN_EXPECTED_REQUESTS * total(before) / total(after) };
    let (group, &requests) = before.iter().find(|&(group, &requests)| {
        *group != Group::Other && requests as f64 >= least && after.get(group).is_none()
    })?;
    let (key, name) = (&before.key.name, before.title(group));
    let requests = counted(requests, "request");
    (!after.overflowed()).then(|| {
        format!(
            "the current run lacks {key} {name}, which has {requests} in the baseline; send them, \
             or leave them out with --where"
        )
    })
}

/// A p95 needs 170 samples for an interval. Whose the slowest requests are shows with far fewer.
pub fn worse_tail(
    figure: Figure,
    runs: [&Sequence; 2],
    alignment: &Alignment,
    limit: f64,
) -> Option<Objection> {
    let p95 = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values.get((values.len() * 95).div_ceil(100).checked_sub(1)?).copied()
    };
    let [before, after] = runs.map(|run| p95(run.values(figure).collect()));
    let (before, after) = (before?, after?);
    let slow = p95(runs.iter().flat_map(|run| run.values(figure)).collect())?;
    let counts = runs.map(|run| {
        let values = run.values(figure);
        (values.clone().filter(|&value| value > slow).count() as u64, values.count() as u64)
    });
    // Slow requests that come in a row are fewer events than they seem.
    let events = |count: u64| (count as f64 / alignment.widening(figure).powi(2)).round() as u64;
    // A request that is about as slow in both replays says nothing.
    let telling = [0, 1].map(|run| {
        let is_slower = |pair: &&[Sample; 2]| {
            let both = pair[run].get(figure).zip(pair[1 - run].get(figure));
            both.is_some_and(|(own, twin)| own > slow.max(twin * (1.0 + limit)))
        };
        let slower = alignment.pairs.as_ref().map(|it| it.iter().filter(is_slower).count() as u64);
        (slower.unwrap_or(counts[run].0), counts[run].1)
    });
    let chance = fisher_mid_p(telling.map(|(slow, all)| (events(slow), events(all))));
    let verdict = match chance {
        _ if after <= before * (1.0 + 2.0 * limit) => return None,
        ..CONCLUSIVE_TAIL => Verdict::Regression,
        ..SUGGESTIVE_TAIL => Verdict::Suggestive,
        _ if after >= 2.0 * before && fisher_mid_p(telling) < SUGGESTIVE_DOUBLED_TAIL => {
            Verdict::Suggestive
        }
        _ => return None,
    };
    let show =
        |value: f64| if figure.is_time() { format_duration(value) } else { count(value as u64) };
    let message = format!(
        "the tail of {} is worse: its p95 went from {} to {}, and {} of the {} slowest requests \
         are the current run's",
        figure.name(),
        show(before),
        show(after),
        count(counts[1].0),
        count(counts[0].0 + counts[1].0),
    );
    Some(Objection { kind: "worse_tail", verdict, message })
}
