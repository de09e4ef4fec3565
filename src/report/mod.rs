//! `streamtap report`: summarises request logs, compares two runs and checks objectives.
//!
//! Records stream from `log` into a `Run`, which holds only sums and sketches. `render` turns the
//! result into tables, JSON or a page.

mod affected;
mod args;
mod cache;
mod capacity;
mod closing;
mod compare;
mod destination;
mod diagnostic;
mod error;
mod filter;
mod fingerprint;
mod gate_entry;
mod groups;
mod headroom;
mod join;
mod key;
mod log;
mod merge;
mod metric;
mod neighbors;
mod objective;
mod output;
mod page_file;
mod progress;
mod records;
mod render;
mod run;
mod scenario;
mod selection;
mod sequence;
mod sessions;
mod throughput;
mod time_series;
mod timeline_window;
mod trace;
mod warmup;
mod what_if;

use std::path::Path;
use std::process::ExitCode;

pub use args::ReportArgs;
pub use closing::{ProgramSummary, RunningSummary};
pub use page_file::write_usage_failure;
pub use trace::{ExportArgs, export};
pub use what_if::{WhatIfArgs, what_if};

use compare::{Comparison, RegressionGate, Verdict};
use diagnostic::print_diagnostic;
use error::ReportError;
use log::LogSource;
use records::Records;
use run::Run;

pub fn run(args: ReportArgs) -> ExitCode {
    let fail_page = |why: &str| args.html.iter().for_each(|it| page_file::write_failure(it, why));
    fail_page("The report did not finish.");
    match Report::new(&args)
        .and_then(|report| output::write_report(&report).map(|()| report.passes()))
    {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            fail_page(&error.to_string());
            error.exit()
        }
    }
}

struct Report<'a> {
    args: &'a ReportArgs,
    run: Run,
    comparison: Option<Comparison>,
}

impl<'a> Report<'a> {
    fn new(args: &'a ReportArgs) -> Result<Self, ReportError> {
        check_usage(args)?;
        let [baseline_selection, selection] = args.selections();
        let shares_files = args.compares() && args.baseline.is_empty();
        let (run, mut baseline) = Records::process(&LogSource::all(&args.files)?, |records| {
            let run = Run::read(records, &selection, args)?;
            run.input.print_warnings();
            let baseline = shares_files.then(|| Run::read(records, &baseline_selection, args));
            Ok((run, baseline.transpose()?))
        })?;
        if !args.baseline.is_empty() {
            let read = |records: &Records| Run::read(records, &baseline_selection, args);
            let run = Records::process(&LogSource::all(&args.baseline)?, read)?;
            baseline.insert(run).input.print_warnings();
        }
        let inputs: Vec<_> = [&run].into_iter().chain(&baseline).map(|run| &run.input).collect();
        selection.check_labels(&inputs)?;
        selection.require_records(&run.input)?;
        baseline.iter().try_for_each(|run| baseline_selection.require_records(&run.input))?;

        if baseline.iter().any(|it| it.groups.overflowed() || run.groups.overflowed()) {
            let warning = format!(
                "{} has too many values, so the requests under (other) are compared only as part \
                 of the whole run; narrow the runs with --where",
                run.groups.key.name
            );
            print_diagnostic("warning", &warning);
        }
        let comparison =
            baseline.map(|baseline| Comparison::new(baseline, &run, gate(args))).transpose()?;
        Ok(Self { args, run, comparison })
    }

    fn passes(&self) -> bool {
        let verdict = self.comparison.as_ref().and_then(Comparison::verdict);
        let is_allowed = |verdict| {
            verdict == Verdict::Pass
                || self.args.allow_inconclusive && verdict != Verdict::Regression
        };
        self.run.meets_objectives() && verdict.is_none_or(is_allowed)
    }
}

fn check_usage(args: &ReportArgs) -> Result<(), ReportError> {
    args.filters.validate()?;
    let is_dash = |path: &Path| path == Path::new("-");
    let inputs = || args.files.iter().chain(&args.baseline);
    let problem = match &args.html {
        _ if inputs().filter(|path| is_dash(path)).count() > 1 => "stdin can be read only once",
        Some(page) if is_dash(page) && args.json => "--json and --html cannot both go to stdout",
        Some(page) if !is_dash(page) && log::is_log(page) => {
            "--html would overwrite a request log; give the page a file of its own"
        }
        _ => return Ok(()),
    };
    Err(ReportError::Usage(problem.into()))
}

fn gate(args: &ReportArgs) -> Option<RegressionGate> {
    let limit = args.max_regression?;
    Some(RegressionGate { entries: args.gate.clone(), limit, strict: args.strict })
}
