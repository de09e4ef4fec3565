//! WEKA's trace format: one JSON object for each session.
//!
//! The requests of subagents and side calls stay in their session's one list. aiperf separates
//! them again by their block ids, whereas it drops a `subagent` entry that no turn precedes.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use super::replay::{Replay, TraceRequest};
use super::summary::Instructions;
use crate::diagnosis::PromptId;
use crate::record::{Finish, Micros};
use crate::report::destination::write_to;
use crate::report::error::ReportError;

/// aiperf 0.13 reads every WEKA trace with this size, whatever its `block_size` says.
pub const BLOCK_SIZE: u32 = 64;

type SessionRequests<'a> = Vec<(&'a TraceRequest, PromptId)>;

/// aiperf rejects any key that it does not know.
#[derive(Serialize)]
struct WekaTrace<'a> {
    id: String,
    models: BTreeSet<&'a str>,
    block_size: u32,
    hash_id_scope: &'static str,
    requests: Vec<WekaRequest<'a>>,
}

/// Times are in seconds.
#[derive(Serialize)]
struct WekaRequest<'a> {
    t: f64,
    r#type: &'static str,
    model: &'a str,
    r#in: u32,
    out: u32,
    hash_ids: Vec<u64>,
    api_time: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    think_time: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttft: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stop: Option<&'static str>,
}

pub fn write(replay: &Replay, output: Option<&Path>) -> Result<Instructions, ReportError> {
    let sessions = sessions(replay);
    let is_file = |path: &Path| {
        !path.is_dir() && path.extension().is_some_and(|end| end == "json" || end == "jsonl")
    };
    let directory = output.filter(|path| !is_file(path));
    let mut warnings = Vec::new();
    if let Some(directory) = directory {
        prepare_directory(directory, sessions.len())?;
        for (index, session) in sessions.iter().enumerate() {
            let path = directory.join(format!("{}.json", session_name(index)));
            write_to(Some(&path), |out| write_session(replay, index, session, out))?;
        }
    } else {
        write_to(output, |out| {
            let mut all = sessions.iter().enumerate();
            all.try_for_each(|(index, session)| write_session(replay, index, session, out))
        })?;
    }
    let readable = directory.is_some() || sessions.len() == 1;
    if !readable {
        warnings.push(
            "this output has one session on each line, and aiperf reads one session from each \
             file; to replay it with aiperf, export it again with --output sessions"
                .into(),
        );
    }
    if replay.block_size != BLOCK_SIZE {
        warnings.push(format!(
            "aiperf 0.13 reads every WEKA trace in blocks of {BLOCK_SIZE} tokens, and would replay \
             this one with the wrong lengths or prefixes; for aiperf, leave out --block-size"
        ));
    }
    Ok(Instructions {
        input_file: output.filter(|_| readable).unwrap_or(Path::new("sessions")).into(),
        flags: format!(
            "--custom-dataset-type weka_trace --no-fixed-schedule --num-conversations {} --concurrency {}",
            sessions.len(),
            mean_concurrency(&sessions, replay.speed)
        ),
        warnings,
        takes_any_block_size: false,
    })
}

/// In the order of their first requests.
fn sessions(replay: &Replay) -> Vec<SessionRequests<'_>> {
    let mut indexes = HashMap::new();
    let mut sessions = Vec::new();
    for (request, prompt) in replay.requests() {
        let index = *indexes.entry(request.session).or_insert_with(|| {
            sessions.push(Vec::with_capacity(1));
            sessions.len() - 1
        });
        sessions[index].push((request, prompt));
    }
    sessions
}

/// A session's own id comes from a client, so it stays out of the trace.
fn session_name(index: usize) -> String {
    format!("session-{:07}", index + 1)
}

/// aiperf replays every JSON file in the directory, so none may remain from something else.
fn prepare_directory(directory: &Path, sessions: usize) -> Result<(), ReportError> {
    let name = directory.display().to_string();
    let entries = std::fs::create_dir_all(directory).and_then(|()| directory.read_dir());
    let entries = entries.map_err(|source| ReportError::Write { name: name.clone(), source })?;
    let is_replaced = |stem: &str| {
        let number = stem.strip_prefix("session-").and_then(|number| number.parse().ok());
        number.is_some_and(|number: usize| {
            (1..=sessions).contains(&number) && stem == session_name(number - 1)
        })
    };
    for entry in entries.flatten() {
        let file = entry.file_name().to_string_lossy().into_owned();
        if file.strip_suffix(".json").is_some_and(|stem| !is_replaced(stem)) {
            return Err(ReportError::Usage(format!(
                "{name} already holds {file}, which aiperf would replay too; give --output a new \
                 or empty directory"
            )));
        }
    }
    Ok(())
}

fn write_session(
    replay: &Replay,
    index: usize,
    session: &SessionRequests,
    out: &mut dyn Write,
) -> io::Result<()> {
    let seconds = |time: Micros| time.micros() as f64 / 1e6;
    let mut local_ids = HashMap::new();
    let requests = session.iter().map(|&(request, prompt)| {
        let mut hash_ids = replay.tree.block_ids(prompt, request.input / replay.block_size);
        for id in &mut hash_ids {
            let next = local_ids.len() as u64;
            *id = *local_ids.entry(*id).or_insert(next);
        }
        WekaRequest {
            t: request.start.abs_diff(session[0].0.start) as f64 / 1e6 / replay.speed,
            r#type: if request.streamed { "s" } else { "n" },
            model: &replay.models[request.model].name,
            r#in: request.input,
            out: request.output,
            hash_ids,
            api_time: seconds(request.duration),
            think_time: request.think_time.map(|time| seconds(time) / replay.speed),
            ttft: request.ttft.filter(|_| request.streamed).map(seconds),
            stop: match request.finish {
                Some(Finish::ToolCalls) => Some("tool_use"),
                Some(Finish::Stop) => Some("end_turn"),
                _ => None,
            },
        }
    });
    let requests: Vec<_> = requests.collect();
    let trace = WekaTrace {
        id: session_name(index),
        models: requests.iter().map(|request| request.model).collect(),
        block_size: replay.block_size,
        hash_id_scope: "local",
        requests,
    };
    serde_json::to_writer(&mut *out, &trace)?;
    out.write_all(b"\n")
}

/// The format has no start time for a session, so a replay keeps this many open at a time.
fn mean_concurrency(sessions: &[SessionRequests], speed: f64) -> u64 {
    let end = |request: &TraceRequest| request.start as f64 + request.duration.micros() as f64;
    let (mut open_time, mut first, mut last) = (0.0, f64::MAX, f64::MIN);
    for session in sessions {
        let start = session[0].0.start as f64;
        let end = session.iter().map(|(request, _)| end(request)).fold(start, f64::max);
        // At a higher speed, sessions come more often and think for less, but replies take as long.
        let thinking = session.iter().skip(1).filter_map(|(request, _)| request.think_time);
        let thinking = thinking.map(|time| time.micros() as f64).sum::<f64>().min(end - start);
        open_time += (end - start - thinking) * (speed - 1.0);
        (open_time, first, last) = (open_time + end - start, first.min(start), last.max(end));
    }
    ((open_time / (last - first)).round() as u64).max(1)
}
