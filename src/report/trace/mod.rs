//! `streamtap export`: turns request logs into traces for other tools.

mod mooncake;
mod pause_causes;
mod perfetto;
mod replay;
mod summary;
mod weka;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::destination::{Destination, write_to};
use super::error::ReportError;
use super::log::LogSource;
use super::log::is_log;
use super::records::Records;
use super::selection::{FilterArgs, Selection};
use crate::record::Record;
use crate::stats::TimelineRow;
use replay::{Replay, ReplayBuilder};

const EXAMPLES: &str = "\
Examples:
  streamtap export requests.jsonl --format mooncake --since 1h --output trace.jsonl
  streamtap export requests.jsonl --format weka --output sessions
  streamtap export requests.jsonl --format perfetto --since 10m --output timeline.json
  streamtap export requests.jsonl --format jsonl --where finding=queueing

A trace holds no text of any prompt or reply. The command that replays one is printed on stderr.";

/// Turn request logs into a trace that another tool can replay or show
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ExportArgs {
    /// Request logs: plain, gzip or zstd, or - for stdin
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// The format of the trace
    #[arg(long, ignore_case = true)]
    format: TraceFormat,

    /// Write to this file instead of stdout. For weka, name a directory, which gets one file for
    /// each session
    #[arg(long, short, value_name = "PATH")]
    output: Option<PathBuf>,

    /// The number of tokens in a block. A replay shares prefixes in whole blocks
    /// [default: 512, or 64 for weka]
    #[arg(long, value_name = "TOKENS")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    block_size: Option<u32>,

    /// Divide the gaps between arrivals by this, so that 2 replays twice the traffic
    #[arg(long, value_name = "X", value_parser = parse_speed)]
    speed: Option<f64>,

    /// The tokenizer for the printed command: a Hugging Face repository or a local directory
    /// [default: the model's name]
    #[arg(long, value_name = "NAME")]
    tokenizer: Option<String>,

    #[command(flatten)]
    filters: FilterArgs,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum TraceFormat {
    /// For replay on the recorded schedule: one line for each request
    Mooncake,
    /// For replay as conversations with think times: one JSON object for each session
    Weka,
    /// For viewing in Perfetto: a timeline of requests, with arrows from prefills to their victims
    Perfetto,
    /// The selected records as a request log, joined and each with its breakdown
    Jsonl,
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    let speed = text.trim().trim_end_matches(['x', 'X']).parse().ok();
    speed
        .filter(|it| (0.001..=1000.0).contains(it))
        .ok_or("write a factor from 0.001 to 1000, like 2")
}

pub fn export(args: &ExportArgs) -> ExitCode {
    args.run().map_or_else(|error| error.exit(), |()| ExitCode::SUCCESS)
}

impl ExportArgs {
    fn run(&self) -> Result<(), ReportError> {
        self.filters.validate()?;
        if self.files.iter().filter(|path| *path == Path::new("-")).count() > 1 {
            return Err(ReportError::Usage("stdin can be read only once".into()));
        }
        if self.output().is_some_and(is_log) {
            let why = "--output would overwrite a request log; give the trace a file of its own";
            return Err(ReportError::Usage(why.into()));
        }
        if self.speed.is_some() && matches!(self.format, TraceFormat::Perfetto | TraceFormat::Jsonl)
        {
            let why = "--speed is for the formats that are replayed: mooncake and weka";
            return Err(ReportError::Usage(why.into()));
        }
        Records::process(&LogSource::all(&self.files)?, |records| self.write(records))
    }

    fn write(&self, records: &Records) -> Result<(), ReportError> {
        let tokenizer = self.tokenizer.as_deref();
        match self.format {
            TraceFormat::Mooncake => {
                let replay = self.read_replay(records, mooncake::BLOCK_SIZE)?;
                write_to(self.output(), |out| mooncake::write(&replay, out))?;
                summary::print(&replay, mooncake::instructions(&replay, self.output()), tokenizer);
            }
            TraceFormat::Perfetto => {
                let mut rows = Vec::new();
                self.read(records, |record, selected| {
                    rows.extend(selected.then(|| TimelineRow::new(&record)));
                    perfetto::check_size(&rows)
                })?;
                write_to(self.output(), |out| perfetto::write(rows, out))?;
            }
            TraceFormat::Jsonl => self.write_records(records)?,
            TraceFormat::Weka => {
                let replay = self.read_replay(records, weka::BLOCK_SIZE)?;
                summary::print(&replay, weka::write(&replay, self.output())?, tokenizer);
            }
        }
        Ok(())
    }

    /// The file is made at the first record, so that logs which cannot be read leave it alone.
    fn write_records(&self, records: &Records) -> Result<(), ReportError> {
        // Logs that need a merge must show it before anything is written.
        records.skim(|_| Ok(()))?;
        let (mut destination, mut line) = (Destination::new(self.output()), Vec::new());
        self.read(records, |record, selected| {
            line.clear();
            if selected && serde_json::to_writer(&mut line, &record).is_ok() {
                line.push(b'\n');
                destination.write(|out| out.write_all(&line));
            }
            Ok(())
        })?;
        destination.finish()
    }

    /// `None` stands for stdout.
    fn output(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| *path != Path::new("-"))
    }

    /// Hands every record to `each`, with whether the filters select it. Returns the logs' name.
    fn read(
        &self,
        records: &Records,
        each: impl FnMut(Box<Record>, bool) -> Result<(), ReportError>,
    ) -> Result<String, ReportError> {
        let selection = Selection::new(&self.filters);
        let input = selection.read_checked(records, each)?;
        Ok(input.name)
    }

    fn read_replay(
        &self,
        records: &Records,
        default_block_size: u32,
    ) -> Result<Replay, ReportError> {
        let mut builder = ReplayBuilder::default();
        let name = self.read(records, |record, selected| {
            builder.add(&record, selected);
            Ok(())
        })?;
        let mut replay = builder.finish(self.block_size.unwrap_or(default_block_size));
        replay.speed = self.speed.unwrap_or(1.0);
        if replay.requests().next().is_none() {
            let reason = format!("none can be replayed. {}", summary::left_out(&replay).join(" "));
            return Err(ReportError::NoMatch { name, reason });
        }
        Ok(replay)
    }
}
