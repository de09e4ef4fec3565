//! What cost users the most, ranked. The report and the live page both open with it.

mod affected;
mod kind;
#[cfg(test)]
mod tests;
mod totals;
mod wording;

use std::collections::BTreeMap;

use serde::Serialize;

pub use kind::FindingKind;

use super::{abandoned_wait, uncached_tokens};
use crate::record::{Micros, Note, Outcome, Record};
use affected::Origins;
use totals::FindingTotals;
use wording::WorstPrefill;

/// Failures stand out above this share of the requests.
const MIN_FAILURE_SHARE: f64 = 0.002;
/// A delay stands out when it is this long in all, and a notable share of the time that requests
/// took, or of the time that they waited for a first token.
const MIN_SECONDS: f64 = 0.5;
const MIN_SHARE_OF_DURATION: f64 = 0.01;
const MIN_SHARE_OF_TTFT: f64 = 0.05;
/// Cache misses cost compute even when they are quick, so their number alone can stand out.
const MIN_MISS_SHARE: f64 = 0.05;
/// Above this share of stalled or abandoned requests, traffic with no finding is not called healthy.
const MIN_UNEXPLAINED_SHARE: f64 = 0.02;

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub kind: &'static str,
    pub requests: u64,
    /// An estimate of the time that users lost. `None` when no request had a time to go by.
    pub seconds: Option<f64>,
    pub text: String,
    /// The condition for `report --where` that selects these requests.
    pub filter: String,
}

/// What findings are measured against.
#[derive(Debug, Clone, Copy, Default)]
struct TrafficTotals {
    requests: u64,
    seconds: f64,
    ttft_seconds: f64,
    completed: u64,
    completed_seconds: f64,
    /// The requests that stalled or were abandoned, and that no finding counts.
    unexplained: u64,
}

impl TrafficTotals {
    fn merge(&mut self, other: Self) {
        self.requests += other.requests;
        self.seconds += other.seconds;
        self.ttft_seconds += other.ttft_seconds;
        self.completed += other.completed;
        self.completed_seconds += other.completed_seconds;
        self.unexplained += other.unexplained;
    }
}

/// Collects findings from records, in bounded memory.
#[derive(Debug, Clone, Default)]
pub struct Findings {
    traffic: TrafficTotals,
    origins: Origins,
    by_kind: BTreeMap<FindingKind, FindingTotals>,
    worst_prefill: Option<WorstPrefill>,
}

impl Findings {
    pub fn add(&mut self, record: &Record) {
        self.origins.add(record);
        let mut is_explained = false;
        for kind in FindingKind::ALL {
            if let Some(cost) = kind.cost(record) {
                self.by_kind.entry(kind).or_default().add(record, cost);
                is_explained = true;
            }
        }
        let seconds = |time: Micros| time.as_millis_f64() / 1e3;
        let completed = record.outcome == Outcome::Completed;
        let was_kept_waiting =
            record.notes.contains(Note::Stalled) || abandoned_wait(record).is_some();
        self.traffic.merge(TrafficTotals {
            requests: 1,
            seconds: seconds(record.duration_ms),
            ttft_seconds: record.ttft_ms.map_or(0.0, seconds),
            completed: completed.into(),
            completed_seconds: if completed { seconds(record.duration_ms) } else { 0.0 },
            unexplained: (was_kept_waiting && !is_explained).into(),
        });
        let caused =
            record.interference.map(|found| found.caused_ms).filter(|&time| time > Micros::ZERO);
        let prefill = caused.map(|caused| WorstPrefill {
            caused,
            span_id: record.span_id,
            tokens: uncached_tokens(record),
        });
        self.keep_if_worst(prefill);
    }

    pub fn merge(&mut self, other: &Self) {
        self.traffic.merge(other.traffic);
        self.origins.merge(&other.origins);
        other
            .by_kind
            .iter()
            .for_each(|(&kind, totals)| self.by_kind.entry(kind).or_default().merge(totals));
        self.keep_if_worst(other.worst_prefill);
    }

    fn keep_if_worst(&mut self, prefill: Option<WorstPrefill>) {
        self.worst_prefill =
            prefill.into_iter().chain(self.worst_prefill).max_by_key(|prefill| prefill.caused);
    }

    pub fn heap_bytes(&self) -> usize {
        self.by_kind.values().map(|totals| size_of_val(totals) + totals.affected.heap_bytes()).sum()
    }

    /// The findings that stand out, costliest first.
    pub fn ranked(&self) -> Vec<Finding> {
        let notable = self.by_kind.iter().filter(|(kind, totals)| self.stands_out(**kind, totals));
        let findings = notable.map(|(&kind, totals)| {
            let seconds = self.seconds_lost(kind, totals);
            Finding {
                kind: kind.name(),
                requests: totals.requests,
                seconds: seconds.map(|seconds| (seconds * 1e3).round() / 1e3),
                text: wording::describe(
                    kind,
                    totals,
                    seconds,
                    self.traffic.requests,
                    totals.affected.describe(totals.requests, &self.origins),
                    self.worst_prefill,
                ),
                filter: format!("finding={}", kind.name()),
            }
        });
        let mut findings: Vec<_> = findings.collect();
        findings.sort_by(|a, b| b.seconds.unwrap_or(0.0).total_cmp(&a.seconds.unwrap_or(0.0)));
        findings
    }

    /// What to say when there are no findings.
    pub fn nothing_found(&self) -> String {
        let TrafficTotals { requests, unexplained, .. } = self.traffic;
        let is_notable = unexplained as f64 > requests as f64 * MIN_UNEXPLAINED_SHARE;
        wording::nothing_found(is_notable.then_some(unexplained))
    }

    /// A failure can be instant and still cost its user the whole request, which must be repeated.
    fn seconds_lost(&self, kind: FindingKind, totals: &FindingTotals) -> Option<f64> {
        if !matches!(kind, FindingKind::Errors | FindingKind::Broken) {
            return totals.seconds;
        }
        let usual = self.traffic.completed_seconds / self.traffic.completed.max(1) as f64;
        Some(totals.seconds?.max(usual * totals.requests as f64))
    }

    fn stands_out(&self, kind: FindingKind, totals: &FindingTotals) -> bool {
        let share = totals.requests as f64 / self.traffic.requests as f64;
        let seconds = totals.seconds.unwrap_or(0.0);
        let delays_first_token = kind != FindingKind::Interference
            && self.traffic.ttft_seconds > 0.0
            && seconds >= self.traffic.ttft_seconds * MIN_SHARE_OF_TTFT;
        let is_slow = seconds >= MIN_SECONDS
            && (seconds >= self.traffic.seconds * MIN_SHARE_OF_DURATION || delays_first_token);
        match kind {
            FindingKind::Errors | FindingKind::Broken => is_slow || share >= MIN_FAILURE_SHARE,
            FindingKind::CacheMiss(_) => is_slow || share >= MIN_MISS_SHARE,
            _ => is_slow,
        }
    }
}
