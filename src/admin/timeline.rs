//! The rows of the live page's timeline.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

use super::buckets::RetainedRecord;
use super::history::HistorySnapshot;
use crate::live::OpenRequest;
use crate::record::{Interval, Micros, Part};
use crate::stats::{Segment, TimelinePause, TimelineRow};

const MAX_FINISHED_ROWS: usize = 300;
const MAX_OPEN_ROWS: usize = 100;

#[derive(Serialize)]
pub struct Timeline {
    /// In the order of their starts.
    rows: Vec<TimelineRow>,
    /// Some requests that ended before this have no row.
    complete_since_us: Option<i64>,
}

impl Timeline {
    /// `finished`, newest first, and `open` are the chosen requests. Those that delayed them get a
    /// row too, whatever is chosen.
    pub fn new(
        history: &HistorySnapshot,
        all_open: &[OpenRequest],
        finished: &[&RetainedRecord],
        mut open: Vec<&OpenRequest>,
    ) -> Self {
        let now = Timestamp::now();
        let row_of = |retained: &RetainedRecord| TimelineRow::new(&retained.record);
        let mut rows = Vec::from_iter(finished.iter().copied().take(MAX_FINISHED_ROWS).map(row_of));
        open.sort_unstable_by_key(|request| (!request.stalled, request.age));
        rows.extend(open.into_iter().take(MAX_OPEN_ROWS).map(|request| open_row(request, now)));

        let mut causes: HashSet<_> = rows.iter().filter_map(TimelineRow::paused_by).collect();
        for row in &rows {
            causes.remove(&row.span_id);
        }
        let ended = history.records.iter().filter(|it| causes.contains(&it.record.span_id));
        let open = all_open.iter().filter(|it| causes.contains(&it.span_id));
        rows.extend(ended.map(row_of).chain(open.map(|request| open_row(request, now))));
        rows.sort_by_key(|row| row.start_us);

        let before_gap = history.oldest_of_unbroken_run();
        let edges = finished.get(MAX_FINISHED_ROWS).copied().into_iter().chain(before_gap);
        Self { rows, complete_since_us: edges.map(|it| row_of(it).end_us()).max() }
    }
}

/// An open request has no breakdown or pauses yet, apart from a stall that it is in now.
fn open_row(request: &OpenRequest, now: Timestamp) -> TimelineRow {
    let until_now = |at| Interval { at, length: request.age.since(at) };
    let stall = request.progress.last_output.filter(|_| request.stalled);
    let first_output = request.progress.first_output;
    let wait = Interval { at: Micros::ZERO, length: first_output.unwrap_or(request.age) };
    let parts = [(Part::Unknown, wait)]
        .into_iter()
        .chain(first_output.map(|at| (Part::Decode, until_now(at))));
    TimelineRow {
        span_id: request.span_id,
        trace_id: request.trace_id,
        start_us: now.as_microsecond().saturating_sub_unsigned(request.age.micros()),
        duration_ms: request.age,
        model: request.model.clone(),
        labels: String::new(),
        outcome: None,
        ttft_ms: first_output,
        first_answer_ms: request.progress.first_answer,
        uncached_tokens: None,
        uncached_tokens_estimated: false,
        interference: None,
        queued_behind: None,
        segments: parts
            .map(|(part, interval)| Segment { part, interval, is_estimate: false })
            .collect(),
        pauses: Vec::from_iter(
            stall.map(|at| TimelinePause { interval: until_now(at), cause: None }),
        ),
        engine: Default::default(),
        median_gap: Micros::ZERO,
    }
}
