//! One run's logs, read into everything that a report shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::affected::{AffectedRequests, ListedRequest};
use super::args::ReportArgs;
use super::cache::CacheReport;
use super::capacity::Capacity;
use super::error::ReportError;
use super::fingerprint::Fingerprint;
use super::groups::Groups;
use super::headroom::Headroom;
use super::key::RecordKey;
use super::neighbors::NoisyNeighbors;
use super::objective::Objectives;
use super::records::{MAX_DIAGNOSED, Records};
use super::selection::{InputStats, Selection};
use super::sequence::Sequence;
use super::sessions::{MAX_LISTED_TURNS, SessionTable};
use super::time_series::TimeSeries;
use super::timeline_window::TimelineWindow;
use crate::diagnosis::{Diagnosis, History, Ledger, Traffic};
use crate::record::Record;
use crate::stats::{LogSamples, Summary, slowness};

/// A trace can hold many requests, and a careless client can give them all one id.
const MAX_FOUND: usize = 1000;
/// Each is held whole, in about 2 KiB.
const MAX_SLOWEST: usize = 20_000;
/// In a sample, a selected request is this many times as likely to stay as one that only explains it.
const SELECTED_INTEREST: f32 = 16.0;
/// With its labels, the chart fits 80 columns.
const CHART_STEPS: usize = 48;

pub struct Run {
    pub input: InputStats,
    pub overall: Summary,
    pub diagnosis: Diagnosis,
    pub history: Option<History>,
    pub groups: Groups,
    pub capacity: Capacity,
    pub cache: CacheReport,
    /// The requests that followed another in a session.
    pub later_turns: u64,
    /// For `--sessions`.
    pub sessions: Option<SessionTable>,
    /// For `--session`, in the order in which they began.
    pub turns: Vec<Record>,
    /// Only the HTML report needs these three.
    pub time_series: Option<TimeSeries>,
    pub timeline: Option<TimelineWindow>,
    pub affected: AffectedRequests,
    pub neighbors: NoisyNeighbors,
    pub objectives: Objectives,
    /// For `--slo-by`.
    pub group_objectives: Option<Groups<Objectives>>,
    pub headroom: Option<Headroom>,
    /// These six are filled only for a comparison.
    pub sequence: Sequence,
    pub model_counts: Groups<u64>,
    pub group_counts: Groups<u64>,
    pub logs: LogSamples,
    pub group_logs: Groups<LogSamples>,
    pub fingerprint: Fingerprint,
    /// By slowness, and then by position in the logs.
    slowest: BTreeMap<(Reverse<u64>, u64), Box<Record>>,
    /// The requests that have the id that was asked for.
    pub found: Vec<Record>,
}

impl Run {
    pub fn read(
        records: &Records,
        selection: &Selection,
        args: &ReportArgs,
    ) -> Result<Self, ReportError> {
        let mut run = Self::new(args);
        run.neighbors = NoisyNeighbors::new(selection.has_conditions());
        let mut ledger = Ledger::new(MAX_DIAGNOSED);
        run.input = selection.read(records, |record, selected| {
            let listed = run.timeline.as_mut().map(|timeline| {
                let listed = Rc::new(ListedRequest::new(&record));
                timeline.add(listed.clone(), selected);
                listed
            });
            ledger.add(&record, (selected, listed));
            ledger.thin(|&(selected, _)| if selected { SELECTED_INTEREST } else { 1.0 });
            run.neighbors.add(&record, selected);
            if selected {
                run.add(record, args);
            }
            if run.slowest.len() > MAX_SLOWEST {
                return Err(ReportError::Usage(format!(
                    "--slowest lists at most {MAX_SLOWEST} requests; for more, use export \
                     --format jsonl with a condition like --where 'duration>10s'"
                )));
            }
            Ok(())
        })?;
        let held = Vec::from_iter(ledger.rows().iter().filter_map(|row| row.tag.1.clone()));
        let rows = ledger.into_rows().into_iter();
        let traffic: Traffic = rows.map(|row| row.selected_if(|it| it.tag.0)).collect();
        run.diagnosis = traffic.diagnose();
        run.history = History::new(&traffic, &run.diagnosis, CHART_STEPS);
        if let Some(timeline) = &run.timeline {
            let worst = timeline.worst().cloned();
            run.affected = AffectedRequests::new(&run.diagnosis, held.into_iter(), worst);
        }
        run.overall = run.groups.overall();
        run.turns.sort_by_key(|record| record.start);
        if selection.has_conditions() {
            run.cache.overall.drop_engine_counts();
        }
        run.neighbors.finish();
        run.sequence.sort();
        run.headroom.iter_mut().for_each(|headroom| headroom.finish(&run.objectives));
        Ok(run)
    }

    fn new(args: &ReportArgs) -> Self {
        let objectives = Objectives::new(args.objectives.clone());
        Self {
            input: InputStats::default(),
            overall: Summary::default(),
            diagnosis: Diagnosis::default(),
            history: None,
            groups: Groups::new(RecordKey::combine(&args.by)),
            capacity: Capacity::default(),
            cache: CacheReport::default(),
            later_turns: 0,
            sessions: args.sessions.then(SessionTable::default),
            turns: Vec::new(),
            time_series: args.html.as_ref().map(|_| TimeSeries::default()),
            timeline: args.html.as_ref().map(|_| TimelineWindow::default()),
            affected: AffectedRequests::default(),
            neighbors: NoisyNeighbors::default(),
            group_objectives: (!args.slo_by.is_empty())
                .then(|| Groups::judging(RecordKey::combine(&args.slo_by), objectives.clone())),
            headroom: (!objectives.is_empty()).then(|| Headroom::new(objectives.clone())),
            objectives,
            sequence: Sequence::default(),
            model_counts: Groups::starting_from(RecordKey::model(), 0),
            group_counts: Groups::starting_from(RecordKey::combine(&args.by), 0),
            logs: LogSamples::default(),
            group_logs: Groups::starting_from(RecordKey::combine(&args.by), LogSamples::default()),
            fingerprint: Fingerprint::default(),
            slowest: BTreeMap::new(),
            found: Vec::new(),
        }
    }

    fn add(&mut self, record: Box<Record>, args: &ReportArgs) {
        self.groups.add(&record);
        self.capacity.add(&record);
        self.cache.add(&record);
        self.later_turns += u64::from(record.session.as_ref().is_some_and(|it| it.turn > 1));
        if let Some(sessions) = &mut self.sessions {
            sessions.add(&record);
        }
        if args.session.is_some() && self.turns.len() < MAX_LISTED_TURNS {
            self.turns.push(Record::clone(&record));
        }
        self.objectives.add(&record);
        if let Some(groups) = &mut self.group_objectives {
            groups.entry(&record).add(&record);
        }
        if let Some(headroom) = &mut self.headroom {
            headroom.add(&record);
        }
        if args.compares() {
            self.sequence.add(&record);
            *self.model_counts.entry(&record) += 1;
            *self.group_counts.entry(&record) += 1;
            self.logs.add(&record);
            self.group_logs.entry(&record).add(&record);
            self.fingerprint.add(&record);
        }
        if let Some(time_series) = &mut self.time_series {
            time_series.add(&record);
        }
        if args.id.is_some() && self.found.len() < MAX_FOUND {
            self.found.push(Record::clone(&record));
        }
        if let Some((wanted, slowness)) = args.slowest.zip(slowness(args.slowest_by, &record)) {
            self.slowest.insert((Reverse(slowness), self.objectives.counts.requests), record);
            if self.slowest.len() > wanted {
                self.slowest.pop_last();
            }
        }
    }

    pub fn slowest(&self) -> impl Iterator<Item = &Record> {
        self.slowest.values().map(Box::as_ref)
    }

    /// Whether every objective was met, overall and in each group of `--slo-by`. Groups that
    /// found no room could hide a miss, so they count as one.
    pub fn meets_objectives(&self) -> bool {
        let mut groups = self.group_objectives.iter().flat_map(Groups::iter);
        self.objectives.results().all(|(_, result)| result.met)
            && !self.group_objectives.as_ref().is_some_and(Groups::overflowed)
            && groups.all(|(_, objectives)| objectives.misses().next().is_none())
    }
}
