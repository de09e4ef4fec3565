//! Reads a Mooncake trace, whose lines list the ids of each prompt's blocks.

use std::ops::Range;

use ahash::HashMap;
use serde::Deserialize;

use super::MAX_REQUESTS;
use crate::diagnosis::{CacheRequest, CacheTrace, PromptId};
use crate::report::error::ReportError;
use crate::report::log::LogSource;
use crate::report::progress::progress_bar;

/// That of Mooncake's own traces.
const USUAL_BLOCK_SIZE: u32 = 512;
/// 2 GB of ids.
const MAX_BLOCKS: usize = 250_000_000;

#[derive(Deserialize)]
struct Line {
    #[serde(default)]
    timestamp: f64,
    input_length: u32,
    hash_ids: Vec<u64>,
}

pub fn is_trace(source: &LogSource) -> bool {
    let mut is_trace = false;
    let first = |_, line: &[u8]| {
        is_trace = memchr::memmem::find(line, b"\"hash_ids\"").is_some()
            && memchr::memmem::find(line, b"\"input_length\"").is_some();
        !line.trim_ascii().is_empty()
    };
    source.find_line(&indicatif::ProgressBar::hidden(), first).ok();
    is_trace
}

/// A prompt's blocks from the position at which it left all earlier prompts.
struct Branch {
    prompt: PromptId,
    ids: Range<usize>,
}

#[derive(Default)]
struct TraceReader {
    trace: CacheTrace,
    ids: Vec<u64>,
    /// By the prompt that they leave, the position, and their first id.
    branches: HashMap<(Option<PromptId>, u32, u64), Branch>,
    /// The block sizes that fit every line so far.
    sizes: Option<(u32, u32)>,
}

pub fn read(sources: &[LogSource]) -> Result<CacheTrace, ReportError> {
    let bar = progress_bar("Reading", sources.iter().map(|source| source.bytes).sum());
    let mut reader = TraceReader::default();
    for source in sources {
        let mut problem = None;
        source.find_line(&bar, |number, line| {
            problem = reader.add(line).err().map(|why| format!("line {number}: {why}"));
            problem.is_some()
        })?;
        if let Some(problem) = problem {
            let (name, source) = (source.name.clone(), std::io::Error::other(problem));
            return Err(ReportError::Read { name, source });
        }
    }
    let TraceReader { mut trace, sizes, .. } = reader;
    let (least, most) = sizes.unwrap_or((1, u32::MAX));
    let round = least.checked_next_power_of_two().filter(|&size| size <= most).unwrap_or(least);
    trace.block_size =
        if (least..=most).contains(&USUAL_BLOCK_SIZE) { USUAL_BLOCK_SIZE } else { round };
    trace.keeps_partial_blocks = true;
    trace.requests.sort_by(|a, b| a.start.total_cmp(&b.start));
    Ok(trace)
}

impl TraceReader {
    fn add(&mut self, line: &[u8]) -> Result<(), String> {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let Line { timestamp, input_length, hash_ids } = serde_json::from_slice(line)
            .map_err(|_| "it needs a whole `input_length` and a list of numbers as `hash_ids`")?;
        if self.trace.requests.len() == MAX_REQUESTS || self.ids.len() > MAX_BLOCKS {
            return Err("the trace is too long; give it a part at a time".into());
        }
        self.narrow_block_size(input_length, hash_ids.len() as u32)?;
        let prompt = self.prompt(&hash_ids);
        let request =
            CacheRequest { start: timestamp, prompt, input: input_length, ..Default::default() };
        self.trace.requests.push(request);
        Ok(())
    }

    /// The format does not state it. A partial last block may have an id or not.
    fn narrow_block_size(&mut self, tokens: u32, blocks: u32) -> Result<(), String> {
        let (least, most) = self.sizes.unwrap_or((1, u32::MAX));
        let largest = tokens.saturating_sub(1).checked_div(blocks.saturating_sub(1));
        let (least, most) = (
            least.max((tokens / (blocks + 1)).saturating_add(1)),
            most.min(largest.unwrap_or(most)),
        );
        self.sizes = Some((least, most));
        (least <= most)
            .then_some(())
            .ok_or("no one block size fits this line and those before".into())
    }

    fn prompt(&mut self, ids: &[u64]) -> PromptId {
        let (mut parent, mut known) = (None, 0);
        while let Some(&next) = ids.get(known)
            && let Some(branch) = self.branches.get(&(parent, known as u32, next))
        {
            let common = self.ids[branch.ids.clone()].iter().zip(&ids[known..]);
            known += common.take_while(|(a, b)| a == b).count();
            parent = Some(branch.prompt);
        }
        let prompt = self.trace.tree.add(parent.map(|parent| (parent, known as u32)), 0);
        if let Some(&first) = ids.get(known) {
            let start = self.ids.len();
            self.ids.extend(&ids[known..]);
            self.branches.insert(
                (parent, known as u32, first),
                Branch { prompt, ids: start..self.ids.len() },
            );
        }
        prompt
    }
}
