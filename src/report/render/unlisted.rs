//! What the lists of a report had no room for.

use serde::Serialize;

use super::units::{count, counted};
use crate::report::Report;
use crate::report::sessions::MAX_SESSIONS;

/// The number of requests that each list leaves out.
#[derive(Serialize)]
pub struct Unlisted {
    sessions: u64,
    turns: u64,
    found: u64,
}

impl Unlisted {
    pub(in crate::report) fn of(report: &Report) -> Self {
        let (run, args) = (&report.run, report.args);
        let beyond = |listed: usize| run.overall.counts.requests.saturating_sub(listed as u64);
        Self {
            sessions: run.sessions.as_ref().map_or(0, |table| table.unlisted_requests),
            turns: args.session.as_ref().map_or(0, |_| beyond(run.turns.len())),
            found: args.id.as_ref().map_or(0, |_| beyond(run.found.len())),
        }
    }

    /// At most one of the lists can be asked for.
    pub fn warning(&self) -> Option<String> {
        let what = match *self {
            Self { sessions: requests @ 1.., .. } => format!(
                "Only the first {} sessions are listed, which leaves out {}",
                count(MAX_SESSIONS as u64),
                counted(requests, "request"),
            ),
            Self { turns: more @ 1.., .. } => {
                format!("{} more belong to this session", count(more))
            }
            Self { found: more @ 1.., .. } => format!("{} more have this id", count(more)),
            _ => return None,
        };
        Some(format!("{what}; narrow the search."))
    }
}
