//! Mooncake's trace format: one JSON line for each request.
//!
//! It gets no `session_id`. aiperf takes the lines of a session as additions to its history, and
//! would count a whole prompt's earlier turns twice.

use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;

use super::replay::Replay;
use super::summary::Instructions;

/// The size in Mooncake's own traces, and the default of most readers.
pub const BLOCK_SIZE: u32 = 512;

#[derive(Serialize)]
struct Line {
    /// In milliseconds since the first request.
    timestamp: u64,
    input_length: u32,
    output_length: u32,
    hash_ids: Vec<u64>,
}

pub fn write(replay: &Replay, out: &mut dyn Write) -> io::Result<()> {
    let mut first_start = None;
    for (request, prompt) in replay.requests() {
        let micros = request.start.abs_diff(*first_start.get_or_insert(request.start));
        let line = Line {
            timestamp: (micros as f64 / 1e3 / replay.speed).round() as u64,
            input_length: request.input,
            output_length: request.output,
            hash_ids: replay.tree.block_ids(prompt, request.input.div_ceil(replay.block_size)),
        };
        serde_json::to_writer(&mut *out, &line)?;
        out.write_all(b"\n")?;
    }
    Ok(())
}

pub fn instructions(replay: &Replay, output: Option<&Path>) -> Instructions {
    Instructions {
        input_file: output.unwrap_or(Path::new("trace.jsonl")).into(),
        flags: format!(
            "--custom-dataset-type mooncake_trace --fixed-schedule --isl-block-size {}",
            replay.block_size
        ),
        warnings: Vec::new(),
        takes_any_block_size: true,
    }
}
