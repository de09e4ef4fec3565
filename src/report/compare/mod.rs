//! Two runs side by side, and the gate that judges the second.

mod alignment;
mod change;
mod gate;
mod objections;
#[cfg(test)]
mod tests;
mod workload;

pub use change::{Change, Compared, RunEstimate, Trend, Verdict};
pub use gate::RegressionGate;

use super::error::ReportError;
use super::fingerprint::Overlap;
use super::groups::Group;
use super::metric::Metric;
use super::run::Run;
use crate::stats::{Adjustment, Figure, Ratio, Statistic};
use alignment::Alignment;
use change::{RunPair, RunSamples};
use gate::GateScope;
use objections::{Objection, objections};
use workload::WorkloadDifference;

const STATISTICS: [Statistic; 4] =
    [Statistic::Mean, Statistic::MEDIAN, Statistic::P95, Statistic::P99];

pub struct Comparison {
    pub baseline: Run,
    pub gate: Option<RegressionGate>,
    pub overall: Vec<Change>,
    /// The groups that both runs have, unless one group is all that there is.
    pub groups: Vec<(Group, Vec<Change>)>,
    pub differences: Vec<WorkloadDifference>,
    pub objections: Vec<Objection>,
    /// The number of requests that both runs replay from one trace.
    pub pairs: Option<usize>,
}

impl Comparison {
    pub fn new(
        baseline: Run,
        current: &Run,
        gate: Option<RegressionGate>,
    ) -> Result<Self, ReportError> {
        if baseline.fingerprint.overlap(&current.fingerprint) == Overlap::SameRecords {
            return Err(ReportError::Usage(format!(
                "{} and the baseline {} hold some or all of the same records, and records cannot be \
                 compared with themselves; to compare two builds in one log, use --baseline-where \
                 instead of --baseline, like --baseline-where proxy=current",
                current.input.name, baseline.input.name
            )));
        }
        let groups = current.groups.sorted();
        let several = groups.len() > 1 || baseline.groups.sorted().len() > 1;
        let shared: Vec<_> = groups
            .into_iter()
            .filter(|(group, _)| several && **group != Group::Other)
            .filter_map(|(group, _)| {
                Some((group, [group_samples(&baseline, group)?, group_samples(current, group)?]))
            })
            .collect();
        let scope = GateScope::Group(shared.len());
        let alignment = &Alignment::new([&baseline.sequence, &current.sequence]);
        let groups = shared.into_iter().map(|(group, runs)| {
            let runs = RunPair { runs, alignment, is_whole: false };
            (group.clone(), changes(runs, gate.as_ref(), scope))
        });
        let runs =
            [&baseline, current].map(|run| RunSamples { summary: &run.overall, logs: &run.logs });
        let runs = RunPair { runs, alignment, is_whole: true };
        let objections = gate.iter().flat_map(|it| objections([&baseline, current], alignment, it));
        Ok(Self {
            objections: objections.collect(),
            pairs: alignment.pairs.as_ref().map(Vec::len),
            overall: changes(runs, gate.as_ref(), GateScope::AllRequests),
            groups: groups.collect(),
            differences: workload::differences(&baseline, current),
            baseline,
            gate,
        })
    }

    /// Every change, with its group if it has one.
    pub fn changes(&self) -> impl Iterator<Item = (Option<&Group>, &Change)> {
        let grouped = self.groups.iter().flat_map(|(g, all)| all.iter().map(move |c| (Some(g), c)));
        self.overall.iter().map(|change| (None, change)).chain(grouped)
    }

    pub fn verdict(&self) -> Option<Verdict> {
        let objections = self.objections.iter().map(|objection| objection.verdict);
        self.changes().filter_map(|(_, change)| change.verdict).chain(objections).max()
    }

    /// The largest regression that is not ruled out, among the gated figures or the gated ratios.
    pub fn largest_bound(&self, of_ratios: bool) -> Option<(Compared, f64)> {
        let changes =
            self.overall.iter().filter(|change| change.compared.figure().is_none() == of_ratios);
        let bounds = changes.filter_map(|change| Some((change.compared, change.bound?)));
        bounds.max_by(|a, b| a.1.total_cmp(&b.1))
    }

    /// About how many requests each run needs for a verdict on every gated figure.
    pub fn requests_needed(&self) -> Option<u64> {
        if self.objections.iter().any(|objection| objection.verdict == Verdict::Incomplete) {
            return None;
        }
        // Twice the requests make suggestive evidence conclusive, if it is not chance.
        let doubled = 2 * self.baseline.overall.counts.requests;
        let doubled = (self.verdict() == Some(Verdict::Suggestive)).then_some(doubled);
        self.overall.iter().filter_map(|change| change.requests_needed).chain(doubled).max()
    }
}

fn group_samples<'a>(run: &'a Run, group: &Group) -> Option<RunSamples<'a>> {
    Some(RunSamples { summary: run.groups.get(group)?, logs: run.group_logs.get(group)? })
}

fn changes(runs: RunPair, gate: Option<&RegressionGate>, scope: GateScope) -> Vec<Change> {
    let new = |compared| Change::new(compared, runs, scope.confidence());
    let adjusted = [Adjustment::PromptLength, Adjustment::UncachedLength]
        .map(|by| new(Compared::AdjustedTtft(by)));
    let times = Figure::ALL.into_iter().filter(|&f| f.is_time() && f != Figure::AbandonedWait);
    let metrics = times
        .flat_map(|time| STATISTICS.map(|s| Metric::Figure(time, s)))
        .chain(Ratio::ALL.map(Metric::Ratio));
    let mut changes: Vec<_> = metrics.map(|metric| new(Compared::Metric(metric))).collect();
    changes.retain(|change| change.baseline.samples + change.current.samples > 0);
    changes.extend(adjusted.into_iter().filter(|change| change.change.is_some()));
    let paired = [Figure::Ttft, Figure::Tpot].into_iter().filter(|&figure| runs.is_paired(figure));
    changes.extend(paired.map(|figure| new(Compared::Paired(figure))));
    gate.into_iter().for_each(|gate| gate.judge(&mut changes, runs, scope));
    changes.retain(|change| {
        change.baseline.samples + change.current.samples > 0 || change.verdict.is_some()
    });
    changes.sort_by_key(|change| {
        change.compared.figure().map_or(usize::MAX, |figure| figure as usize)
    });
    changes
}
