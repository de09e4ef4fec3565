//! Differences in what two runs were asked to do, which could explain a change in their speed.

use serde::Serialize;

use super::change::Change;
use crate::record::Prefix;
use crate::report::fingerprint::Overlap;
use crate::report::metric::Metric;
use crate::report::run::Run;
use crate::stats::units::{number, percent};
use crate::stats::{Confidence, Figure, MIN_SAMPLES, Ratio, Statistic, Summary};

/// A workload that differs by a tenth can move a time by as much, which is the usual gate.
const MIN_DIFFERENCE: f64 = 0.1;
/// On a log scale. The rate alone must differ by more than one that `in_flight` bears out.
const MIN_RATE_DIFFERENCE: f64 = 0.3;
/// A warm cache makes the prefill of new tokens at least this many times as quick.
const MIN_WARM_SPEEDUP: f64 = 2.0;
const MIN_NEW_PROMPTS: usize = 5;
/// Where this many requests are expected, chance almost never brings none.
const MIN_EXPECTED_REQUESTS: f64 = 10.0;

#[derive(Debug, Serialize)]
pub struct WorkloadDifference {
    pub kind: &'static str,
    pub message: String,
}

type Runs<'a> = [&'a Summary; 2];

pub fn differences(baseline: &Run, current: &Run) -> Vec<WorkloadDifference> {
    let runs = [&baseline.overall, &current.overall];
    let found = [
        ("prompts", "the prompts differ in length", prompts_differ(runs)),
        ("output_lengths", "the output lengths differ", shift(Figure::OutputTokens, runs)),
        ("cache_share", "the cache share differs", cache_share(runs)),
        ("warm_cache", "one run may have begun with a warm cache", warm_cache(baseline, current)),
        ("token_source", "the token source differs", token_source(runs)),
        ("load", "the load differs", load(runs)),
        ("mix", "the mix of requests differs", mix(baseline, current)),
        ("broken_unknown", "broken replies are not compared", unchecked_for_broken(runs)),
        ("edited_copy", "the runs are not independent", edited_copy(baseline, current)),
    ];
    let described = found.into_iter().filter_map(|(kind, what, detail)| {
        Some(WorkloadDifference { kind, message: format!("{what}: {}", detail?) })
    });
    described.collect()
}

pub fn prompts_differ(runs: Runs) -> Option<String> {
    let counted =
        runs.iter().all(|run| run.figure(Figure::InputTokens).count() * 2 > run.counts.requests);
    shift(if counted { Figure::InputTokens } else { Figure::RequestBytes }, runs)
}

fn describe_change(what: &str, [from, to]: [String; 2]) -> String {
    format!("{what} went from {from} to {to}")
}

fn shift(figure: Figure, runs: Runs) -> Option<String> {
    [Statistic::MEDIAN, Statistic::Mean].into_iter().find_map(|statistic| {
        let change = Change::of_metric(Metric::Figure(figure, statistic), runs, Confidence::SINGLE);
        let notable = change.change.is_some_and(|change| match change.interval {
            Some(_) => change.is_beyond_noise() && change.value.abs() >= MIN_DIFFERENCE,
            // A handful of requests can only show a gross difference.
            None => !(-0.5..1.0).contains(&change.value),
        });
        let values = [change.baseline.estimate?.value, change.current.estimate?.value];
        notable
            .then(|| describe_change(&format!("{}.{statistic}", figure.name()), values.map(number)))
    })
}

/// Whether two shares differ notably, and by more than chance would make them.
fn shares_differ([from, to]: [f64; 2], runs: Runs) -> bool {
    let pooled = ((from + to) / 2.0).min(1.0);
    (to - from).abs() >= MIN_DIFFERENCE.max(noise(runs) * (pooled * (1.0 - pooled)).sqrt())
}

/// The margin of a difference between the runs' means, for samples that deviate by 1.
fn noise(runs: Runs) -> f64 {
    2.8 * runs
        .map(|run| 1.0 / run.counts.requests.max(MIN_SAMPLES) as f64)
        .iter()
        .sum::<f64>()
        .sqrt()
}

fn cache_share(runs: Runs) -> Option<String> {
    let shares = runs.map(|run| run.counts.cached_share());
    let shown = shares.map(|share| share.map_or("unreported".into(), percent));
    shares_differ(shares.map(|share| share.unwrap_or(0.0)), runs)
        .then(|| describe_change("the cached share of the input", shown))
}

fn token_source(runs: Runs) -> Option<String> {
    let [from, to] = runs.map(|run| run.counts.output.filter(|&tokens| tokens > 0));
    let (from, to) = (from? as f64, to? as f64);
    let mut sources = runs[0].counts.output_by_source().zip(runs[1].counts.output_by_source());
    sources.find_map(|((source, before), (_, after))| {
        let shares = [before as f64 / from, after as f64 / to];
        shares_differ(shares, runs).then(|| {
            describe_change(&format!("the output counted from {source}"), shares.map(percent))
        })
    })
}

/// A slower server holds more requests at the same rate, or gets fewer from clients that wait for
/// each reply. Only more load raises both the rate and the number of open requests.
fn load(runs: Runs) -> Option<String> {
    let [from, to] = runs.map(|run| run.per_second(Some(run.counts.requests)));
    let rates = [from?, to?];
    let [before, after] = runs.map(|run| run.figure(Figure::Duration).mean());
    let rate = (rates[1] / rates[0]).ln();
    // By Little's law.
    let open = rate + (after? / before?).ln();
    let in_flight = shift(Figure::InFlight, runs);
    let least = if in_flight.is_some() { MIN_DIFFERENCE } else { MIN_RATE_DIFFERENCE };
    let enough = runs.iter().all(|run| run.counts.requests >= MIN_SAMPLES);
    let is_more = rate.abs() >= least.max(noise(runs)) && open * rate.signum() >= least;
    (enough && is_more).then(|| describe_change("requests per second", rates.map(number)))
}

/// A server that kept an earlier replay's prompts takes little time for tokens that are new to this
/// run, and little more for many of them than for few.
fn warm_cache(baseline: &Run, current: &Run) -> Option<String> {
    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied().filter(|_| values.len() >= MIN_NEW_PROMPTS)
    };
    let costs = [baseline, current].map(|run| {
        let work = run.sequence.samples.iter().filter_map(|sample| sample.new_work);
        let mut work =
            Vec::from_iter(work.map(|(tokens, time)| (f64::from(tokens), f64::from(time))));
        work.retain(|&(tokens, _)| tokens >= Prefix::SUBSTANTIAL_TOKENS as f64);
        // The longest prompts show it best, since every prefill has a fixed cost.
        work.sort_by(|a, b| b.0.total_cmp(&a.0));
        work.truncate((work.len() / 4).max(MIN_NEW_PROMPTS));
        median(work.iter().map(|(tokens, time)| time / tokens).collect())
    });
    let [before, after] = [costs[0]?, costs[1]?];
    let steps = [baseline, current].map(|run| run.overall.figure(Figure::Tpot).percentile(50.0));
    let step = steps[1].zip(steps[0]).map_or(1.0, |(after, before)| after / before);
    let (which, speedup, by_step) = match after < before {
        true => ("current run", before / after, step.recip()),
        false => ("baseline", after / before, step),
    };
    // Where the server counts its hits, those say whether a cache is the reason.
    let shares = [baseline, current].map(|run| run.overall.counts.cached_share());
    let is_ruled_out =
        shares[0].zip(shares[1]).is_some_and(|(a, b)| (a - b).abs() < MIN_DIFFERENCE / 2.0);
    (speedup / by_step.max(1.0) >= MIN_WARM_SPEEDUP && !is_ruled_out).then(|| {
        format!(
            "the {which} processed tokens that it had not sent before {speedup:.1} times as fast; \
             restart the server before each run"
        )
    })
}

fn unchecked_for_broken(runs: Runs) -> Option<String> {
    let [before, after] = runs.map(|run| run.counts.samples(Ratio::Broken) == 0);
    (before != after).then(|| "one log is from a release that did not detect them".into())
}

fn edited_copy(baseline: &Run, current: &Run) -> Option<String> {
    (baseline.fingerprint.overlap(&current.fingerprint) == Overlap::EditedCopy)
        .then(|| "they hold the same requests with different figures".into())
}

fn mix(baseline: &Run, current: &Run) -> Option<String> {
    let groups = current.groups.sorted().into_iter().chain(baseline.groups.sorted());
    groups.map(|(group, _)| group).find_map(|group| {
        let shares = [baseline, current].map(|run| {
            let requests = run.groups.get(group).map_or(0, |group| group.counts.requests);
            requests as f64 / run.overall.counts.requests as f64
        });
        let what = format!("{} {}", current.groups.key.name, current.groups.title(group));
        let runs = [&baseline.overall, &current.overall];
        // A group that one run lacks gets no table and no verdict, so nothing else would show it.
        let lacks = |own: usize| {
            shares[own] == 0.0
                && shares[1 - own] * runs[own].counts.requests as f64 >= MIN_EXPECTED_REQUESTS
        };
        (shares_differ(shares, runs) || lacks(0) || lacks(1))
            .then(|| describe_change(&what, shares.map(percent)))
    })
}
