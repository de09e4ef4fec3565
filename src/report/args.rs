//! The command line of `streamtap report`.

use std::path::PathBuf;

use jiff::Timestamp;

use super::filter::Condition;
use super::gate_entry::GateEntry;
use super::key::RecordKey;
use super::metric::{parse_figure, parse_percentage, parse_time};
use super::objective::Objective;
use super::selection::{FilterArgs, Selection, option};
use crate::stats::Figure;

const EXAMPLES: &str = "\
Examples:
  streamtap report requests.jsonl
  streamtap report requests.jsonl --since 1h --by label.team --slowest 5
  streamtap report new.jsonl --baseline old.jsonl --skip-warmup 30s --max-regression 10%
  streamtap report requests.jsonl --baseline-where proxy=current --max-regression 10%
  streamtap report requests.jsonl --slo 'ttft.p95<2s' --slo 'error_rate<1%'
  streamtap report requests.jsonl.gz --html report.html

Exit status: 0 on success; 1 on a missed objective, a regression, an inconclusive gate or a log
that cannot be read; 2 on bad usage.";

/// Summarise or compare request logs
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("comparison").args(["baseline", "baseline_where", "baseline_until"]).multiple(true))]
pub struct ReportArgs {
    /// Request logs, which together make one run: plain, gzip or zstd, or - for stdin
    #[arg(value_name = "FILE", required = true)]
    pub(super) files: Vec<PathBuf>,

    /// Group by model, api, proxy, instance, label.NAME or another key of the record. Separate
    /// several keys with commas
    #[arg(long, value_name = "KEY", default_value = "model", value_delimiter = ',')]
    pub(super) by: Vec<RecordKey>,

    #[command(flatten)]
    pub(super) filters: FilterArgs,

    /// List the N slowest requests, up to 20,000
    #[arg(long, value_name = "N", help_heading = "Single requests")]
    pub(super) slowest: Option<usize>,

    /// What makes a request slow: duration, ttft, first_answer, reasoning, tpot, worst_gap, paused,
    /// queue or prefill
    #[arg(long, value_name = "FIGURE", default_value = "duration", value_parser = parse_figure)]
    #[arg(requires = "slowest", help_heading = "Single requests")]
    pub(super) slowest_by: Figure,

    /// Show the requests that have this request, response, trace or span id
    #[arg(long, conflicts_with = "comparison", help_heading = "Single requests")]
    pub(super) id: Option<String>,

    /// List the sessions, one in each row
    #[arg(long, conflicts_with_all = ["comparison", "id", "session"], help_heading = "Sessions")]
    pub(super) sessions: bool,

    /// Show one session, turn by turn
    #[arg(long, value_name = "ID", conflicts_with_all = ["comparison", "id"])]
    #[arg(help_heading = "Sessions")]
    pub(super) session: Option<String>,

    /// Compare with an earlier run. Repeat it for a run of several files
    #[arg(long, value_name = "FILE", help_heading = "Comparing and gating")]
    pub(super) baseline: Vec<PathBuf>,

    /// Take the baseline from the requests that meet a condition, like proxy=current. Without
    /// --baseline, they come from the same files, and the other requests are compared with them
    #[arg(long, value_name = "CONDITION", help_heading = "Comparing and gating")]
    pub(super) baseline_where: Vec<Condition>,

    /// Compare the requests that began from a time on with those before it, in the same files
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = "Comparing and gating")]
    #[arg(conflicts_with_all = ["baseline", "baseline_where"])]
    pub(super) baseline_until: Option<Timestamp>,

    /// Exit 1 if a gated figure is worse by this much, like 10%, or if the result is inconclusive
    #[arg(long, value_name = "PERCENT", value_parser = parse_percentage, requires = "comparison")]
    #[arg(help_heading = "Comparing and gating")]
    pub(super) max_regression: Option<f64>,

    /// The gated figures, like ttft, tpot.p99 or stall_rate. `errors`, `broken` and `hangs` fail
    /// on a relative rise in those rates, and other rates are compared in percentage points
    #[arg(long, value_name = "FIGURE", value_delimiter = ',', requires = "max_regression")]
    #[arg(default_value = GateEntry::DEFAULTS, help_heading = "Comparing and gating")]
    pub(super) gate: Vec<GateEntry>,

    /// Exit 0 if the gate is inconclusive
    #[arg(long, requires = "max_regression", help_heading = "Comparing and gating")]
    pub(super) allow_inconclusive: bool,

    /// Pass only if a regression as large as the limit is ruled out, and not just one of twice that
    #[arg(long, requires = "max_regression", help_heading = "Comparing and gating")]
    pub(super) strict: bool,

    /// Exit 1 unless an objective is met, like 'ttft.p95<2s' or 'error_rate<1%'. Repeat it for
    /// more. The other rates are completed, broken_rate, length_rate, stall_rate, abandon_rate and
    /// cache_share. The report then also shows up to what load the objectives held
    #[arg(long = "slo", value_name = "OBJECTIVE", help_heading = "Comparing and gating")]
    pub(super) objectives: Vec<Objective>,

    /// Also judge the objectives for each value of a key, like instance or label.team
    #[arg(long, value_name = "KEY", value_delimiter = ',', requires = "objectives")]
    #[arg(help_heading = "Comparing and gating")]
    pub(super) slo_by: Vec<RecordKey>,

    /// Print one row for each group instead of a table for each
    #[arg(long, help_heading = "Output")]
    pub(super) brief: bool,

    /// Print JSON instead of tables
    #[arg(long, help_heading = "Output")]
    pub(super) json: bool,

    /// Also write one self-contained page with charts; - prints it instead of the tables
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub(super) html: Option<PathBuf>,
}

impl ReportArgs {
    pub(super) fn compares(&self) -> bool {
        !self.baseline.is_empty()
            || !self.baseline_where.is_empty()
            || self.baseline_until.is_some()
    }

    pub(super) fn describe_filters(&self) -> Option<String> {
        let baseline =
            self.baseline_where.iter().map(|condition| option("--baseline-where", condition));
        let until = self.baseline_until.map(|time| option("--baseline-until", time));
        let filters: Vec<_> =
            self.filters.describe().into_iter().chain(baseline).chain(until).collect();
        (!filters.is_empty()).then(|| format!("Filters: {}", filters.join(" ")))
    }

    /// The selections of the baseline and of the current run. A `--where` on a key that
    /// `--baseline-where` also names picks the current run, and any other applies to both.
    pub(super) fn selections(&self) -> [Selection<'_>; 2] {
        let splits_runs = |condition: &Condition| {
            self.baseline_where.iter().any(|other| other.key.name == condition.key.name)
        };
        let (current, shared): (Vec<_>, Vec<_>) =
            self.filters.conditions.iter().cloned().partition(splits_runs);
        let is_the_rest = self.baseline.is_empty() && current.is_empty();
        let excluded = if is_the_rest { self.baseline_where.clone() } else { Vec::new() };
        let before = Timestamp::MIN..self.baseline_until.unwrap_or(Timestamp::MAX);
        let after = self.baseline_until.unwrap_or(Timestamp::MIN)..Timestamp::MAX;
        [(self.baseline_where.clone(), Vec::new(), before), (current, excluded, after)].map(
            |(included, excluded, period)| {
                let keys = self.filters.keys().chain(&self.by).chain(&self.slo_by);
                Selection {
                    filters: &self.filters,
                    included,
                    excluded,
                    period,
                    conditions: shared.clone(),
                    id: self.id.as_deref(),
                    session: self.session.as_deref().map(str::trim),
                    keys: keys
                        .chain(self.baseline_where.iter().map(|condition| &condition.key))
                        .collect(),
                }
            },
        )
    }
}
