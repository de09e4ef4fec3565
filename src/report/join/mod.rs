//! Joins the logs of several processes, each of which saw only some turns of a conversation.
//!
//! Requests come in the order of their starts, and are compared with the earlier ones as one
//! process would have. Like that process, the join forgets the oldest when it runs out of room.

mod hindsight;
mod prefixes;
mod request;
#[cfg(test)]
mod tests;
mod turns;

use std::time::Duration;

pub use self::hindsight::Hindsight;
use self::prefixes::PrefixJoin;
use self::request::JoinedRequest;
use self::turns::TurnJoin;
use crate::analysis::note_for;
use crate::record::{Note, Prefix, Record};

/// For the earlier requests. Their prefixes have a limit of their own.
const MAX_REQUEST_BYTES: usize = 96 << 20;

pub struct Join {
    /// `turns` and `prefixes` hold positions in it.
    earlier: Vec<JoinedRequest>,
    bytes: usize,
    max_bytes: usize,
    turns: TurnJoin,
    prefixes: PrefixJoin,
    /// The least age at which a request was forgotten.
    shortest_reach: Option<Duration>,
}

impl Join {
    /// `None` if one process wrote all the logs.
    pub fn new(hindsight: Hindsight) -> Option<Self> {
        hindsight.has_several_processes.then(|| Self {
            earlier: Vec::new(),
            bytes: 0,
            max_bytes: MAX_REQUEST_BYTES,
            turns: TurnJoin::default(),
            prefixes: PrefixJoin::new(hindsight),
            shortest_reach: None,
        })
    }

    /// Puts in what the joined logs show, where that differs from what the record's process saw.
    pub fn correct(&mut self, record: &mut Record) {
        let Some(mut request) = JoinedRequest::new(record) else { return };
        let previous = self.turns.previous(&request, &self.earlier);
        if let Some(prefix) = self.prefixes.revise(&request, previous, &self.earlier) {
            replace_prefix(record, prefix);
        }
        if let Some(previous) = previous {
            request.session = Some(turns::continue_session(&request, previous));
            record.session = request.session.clone();
        }
        // Nothing can continue a request that no engine processed.
        if request.processed.is_some() {
            self.remember(request);
        }
    }

    fn remember(&mut self, mut request: JoinedRequest) {
        let now = request.start;
        self.turns.remember(&request, self.earlier.len());
        self.prefixes.remember(&request, &self.earlier);
        request.shrink();
        self.bytes += request.bytes();
        self.earlier.push(request);
        while self.bytes > self.max_bytes || self.prefixes.is_full() {
            // Forgetting goes through every map, so it is done seldom.
            let count = self.earlier.len().div_ceil(4);
            for request in self.earlier.drain(..count) {
                self.bytes -= request.bytes();
                let age = Duration::from_micros(now.abs_diff(request.start));
                self.shortest_reach = Some(self.shortest_reach.map_or(age, |it| it.min(age)));
            }
            self.turns.forget(count);
            self.prefixes.forget(count);
        }
    }

    /// Names each limit that was reached.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let reach = self.shortest_reach.map(|reach| {
            format!(
                "the logs are long, so requests that began more than {} apart may not be linked \
                 across processes",
                humantime::format_duration(Duration::from_secs(reach.as_secs()))
            )
        });
        let hindsight = self.prefixes.hindsight.is_full().then(|| {
            "the logs have too many engines or changed prompts to remember, so some prefix \
             verdicts across processes may be wrong; give fewer logs"
                .into()
        });
        reach.into_iter().chain(hindsight)
    }
}

fn replace_prefix(record: &mut Record, prefix: Prefix) {
    let others = record.notes.iter();
    let others = others.filter(|it| !matches!(it, Note::PromptChanged | Note::CacheNotReused));
    let note = note_for(prefix.verdict, prefix.missed_tokens.unwrap_or(0));
    record.notes = others.chain(note).collect();
    let hashes = record.prefix.take().and_then(|own| own.hashes);
    record.prefix = Some(Prefix { hashes, ..prefix });
}
