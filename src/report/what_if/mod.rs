//! `streamtap what-if`: the prefix cache's hit rate at other sizes, replica counts and routing.

mod mooncake;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::cache::CacheReport;
use super::destination::write_to;
use super::error::ReportError;
use super::log::LogSource;
use super::output::wants_color;
use super::records::Records;
use super::render::{terminal, what_if};
use super::scenario::Scenario;
use super::selection::{FilterArgs, Selection};
use crate::diagnosis::{CacheTrace, MAX_REPLICAS, Placement, PromptUse};
use crate::record::{Prefix, Record};
use crate::stats::units::count;

/// Each takes about 300 bytes.
const MAX_REQUESTS: usize = 10_000_000;

const EXAMPLES: &str = "\
Examples:
  streamtap what-if requests.jsonl
  streamtap what-if requests.jsonl --cache-tokens 3M --replicas 4 --routing prefix

The exit status is 1 if the model does not match the hit rate that the log shows.";

/// Predict the prefix cache's hit rate at other sizes, replica counts and routing
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct WhatIfArgs {
    /// Request logs or a Mooncake trace: plain, gzip or zstd, or - for stdin
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// The size of each replica's cache, like 500k or 3M [default: today's, or no limit]
    #[arg(long, value_name = "N", value_parser = parse_tokens)]
    cache_tokens: Option<u64>,

    /// The number of replicas [default: as in the logs]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_REPLICAS)))]
    replicas: Option<u32>,

    /// How requests are spread [default: as in the logs, or round-robin with --replicas]
    #[arg(long)]
    routing: Option<Routing>,

    /// Print JSON instead of text
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    filters: FilterArgs,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Routing {
    RoundRobin,
    Prefix,
}

fn parse_tokens(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().replace([',', '_'], "").to_ascii_lowercase();
    let units = [('k', 1e3), ('m', 1e6), ('g', 1e9), ('b', 1e9)];
    let scaled =
        units.into_iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)));
    let (number, scale) = scaled.unwrap_or((&text, 1.0));
    let tokens = number.trim().parse().ok().map(|number: f64| (number * scale).round());
    let tokens = tokens.filter(|tokens| (1.0..=1e12).contains(tokens));
    tokens.map(|tokens| tokens as u64).ok_or("write a number of tokens, like 65536, 500k or 3M")
}

pub fn what_if(args: &WhatIfArgs) -> ExitCode {
    args.run().unwrap_or_else(|error| error.exit())
}

impl WhatIfArgs {
    fn run(&self) -> Result<ExitCode, ReportError> {
        self.filters.validate()?;
        if self.files.iter().filter(|path| *path == Path::new("-")).count() > 1 {
            return Err(ReportError::Usage("stdin can be read only once".into()));
        }
        let sources = LogSource::all(&self.files)?;
        let is_log = !sources.iter().any(mooncake::is_trace);
        let (trace, prefill) = match is_log {
            true => Records::process(&sources, |records| self.read_logs(records))?,
            false if self.filters.describe().is_empty() => {
                (mooncake::read(&sources)?, PrefillRate::default())
            }
            false => return Err(ReportError::Usage("only request logs can be filtered".into())),
        };
        let today = is_log.then(|| trace.today());
        let replicas = self.replicas.unwrap_or_else(|| trace.replicas_per_model());
        let placement = match (self.routing, self.replicas) {
            (None, None) => Placement::AsRecorded,
            (Some(Routing::Prefix), _) => Placement::ByPrefix(replicas),
            _ => Placement::RoundRobin(replicas),
        };
        let size = self.cache_tokens.or(today.as_ref().and_then(|today| today.size));
        let is_credible = !today.as_ref().is_some_and(|today| today.disagrees());
        let scenario = Scenario {
            requests: trace.requests.len() as u64,
            input_tokens: trace.input_tokens(),
            left_out: prefill.left_out,
            seconds_per_token: (prefill.tokens > 0.0).then(|| prefill.seconds / prefill.tokens),
            prediction: is_credible.then(|| trace.predict(placement, size)),
            today,
            placement,
            size,
        };
        let text = match self.json {
            true => format!("{:#}\n", what_if::json(&scenario)),
            false => terminal::render_wrapped(&what_if::sections(&scenario), wants_color()),
        };
        write_to(None, |stdout| stdout.write_all(text.as_bytes()))?;
        Ok(if is_credible { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn read_logs(&self, records: &Records) -> Result<(CacheTrace, PrefillRate), ReportError> {
        let mut rate = PrefillRate::default();
        let (selection, mut uses) = (Selection::new(&self.filters), Vec::new());
        let mut cache = CacheReport::default();
        let input = selection.read_checked(records, |record, is_selected| {
            let prompt = PromptUse::of(&record);
            if is_selected {
                cache.add(&record);
                rate.add(&record, prompt.is_some());
            }
            uses.extend(prompt.map(|prompt| (prompt, is_selected)));
            if uses.len() > MAX_REQUESTS {
                let most = count(MAX_REQUESTS as u64);
                return Err(ReportError::Usage(format!("what-if takes at most {most} requests")));
            }
            Ok(())
        })?;
        if !uses.iter().any(|&(_, is_selected)| is_selected) {
            let reason = "none has both `prefix` and `input_tokens`. A stream has an input count \
                          only if it carries usage";
            return Err(ReportError::NoMatch { name: input.name, reason: reason.into() });
        }
        if selection.has_conditions() {
            cache.overall.drop_engine_counts();
        }
        let size = if cache.is_enabled == Some(false) { Some(0) } else { cache.cache_tokens };
        let reported = (size, cache.overall.overall_share());
        Ok((CacheTrace { reported, ..CacheTrace::new(uses, cache.block_size) }, rate))
    }
}

/// What a token of prefill costs, from the prompts that are long enough to show that.
#[derive(Default)]
struct PrefillRate {
    seconds: f64,
    tokens: f64,
    left_out: u64,
}

impl PrefillRate {
    fn add(&mut self, record: &Record, is_usable: bool) {
        self.left_out += u64::from(!is_usable);
        let tokens = record.context.engine.uncached_tokens;
        let prefill = record.breakdown.and_then(|parts| parts.prefill_ms);
        if let Some(time) = prefill.filter(|_| tokens >= Prefix::SUBSTANTIAL_TOKENS as f32) {
            self.seconds += time.seconds();
            self.tokens += f64::from(tokens);
        }
    }
}
