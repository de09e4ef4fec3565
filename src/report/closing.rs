//! The short reports that `serve`, `demo` and `run` print when they end.

use std::collections::VecDeque;

use super::groups::Groups;
use super::key::RecordKey;
use super::records::MAX_DIAGNOSED;
use super::render::{findings, summary, terminal, time, turns};
use crate::diagnosis::{Diagnosis, Ledger, LogReplay, Traffic};
use crate::record::Record;

/// With more, the findings would scroll out of sight.
const MAX_TURNS: usize = 30;
/// A server's summary should fit a small terminal.
const MAX_FINDINGS: usize = 2;

/// The totals and a line for each model, over records as they come.
pub struct RunningSummary(Groups);

impl Default for RunningSummary {
    fn default() -> Self {
        Self(Groups::new(RecordKey::model()))
    }
}

impl RunningSummary {
    pub fn add(&mut self, record: &Record) {
        self.0.add(record);
    }

    /// `None` if there was no request.
    pub fn render(&self, title: &str, diagnosis: &Diagnosis, color: bool) -> Option<String> {
        let sections =
            [summary::narrow(title, &self.0), findings::closing(diagnosis, MAX_FINDINGS)];
        (self.0.overall().counts.requests > 0).then(|| terminal::render_wrapped(&sections, color))
    }
}

/// One program's turns. They are judged with hindsight, as `report` would judge them.
#[derive(Default)]
pub struct ProgramSummary {
    replay: LogReplay,
    settled: SettledTurns,
}

struct SettledTurns {
    totals: RunningSummary,
    ledger: Ledger<bool>,
    latest: VecDeque<Record>,
    unstreamed: u64,
}

impl Default for SettledTurns {
    fn default() -> Self {
        let ledger = Ledger::new(MAX_DIAGNOSED);
        Self { totals: RunningSummary::default(), ledger, latest: VecDeque::new(), unstreamed: 0 }
    }
}

impl SettledTurns {
    fn add(&mut self, record: Box<Record>) {
        self.totals.add(&record);
        self.ledger.add(&record, true);
        self.ledger.thin(|_| 1.0);
        self.unstreamed += u64::from(turns::came_whole(&record));
        if self.latest.len() == MAX_TURNS {
            self.latest.pop_front();
        }
        self.latest.push_back(*record);
    }
}

impl ProgramSummary {
    pub fn add(&mut self, record: &Record) {
        self.replay.add(record.clone().into(), |record| self.settled.add(record));
    }

    /// `None` if there was no request.
    pub fn render(self, color: bool) -> Option<String> {
        let Self { replay, mut settled } = self;
        replay.finish(|record| settled.add(record));
        let SettledTurns { totals, ledger, mut latest, unstreamed } = settled;
        let overall = Some(totals.0.overall()).filter(|it| it.counts.requests > 0)?;
        let latest = latest.make_contiguous();
        latest.sort_by_key(|record| record.start);
        let mut sections = vec![turns::section(latest, &overall, unstreamed)];
        sections.extend(time::section(&overall.counts));
        let traffic = Traffic::from_iter(ledger.into_rows());
        sections.push(findings::closing(&traffic.diagnose(), usize::MAX));
        Some(format!("\n{}", terminal::render_wrapped(&sections, color)))
    }
}
