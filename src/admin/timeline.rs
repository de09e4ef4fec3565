//! The rows of the live page's timeline.

use std::sync::Arc;

use jiff::Timestamp;

use crate::live::OpenRequest;
use crate::record::{Interval, Micros, Record};
use crate::stats::{TimelinePause, TimelineRow, link_pauses};

const MAX_FINISHED_ROWS: usize = 300;
const MAX_OPEN_ROWS: usize = 100;

/// `finished` is newest first. The rows are in the order of their starts.
pub fn rows(
    finished: &[&Arc<Record>],
    mut open: Vec<&OpenRequest>,
    now: Timestamp,
) -> Vec<TimelineRow> {
    let finished = finished.iter().take(MAX_FINISHED_ROWS);
    let mut rows: Vec<_> = finished.map(|record| TimelineRow::new(record)).collect();
    link_pauses(&mut rows);
    open.sort_unstable_by_key(|request| (!request.stalled, request.age));
    rows.extend(open.into_iter().take(MAX_OPEN_ROWS).map(|request| open_row(request, now)));
    rows.sort_by_key(|row| row.start_us);
    rows
}

/// The pauses of an open request are not known yet, apart from a stall that it is in now.
fn open_row(request: &OpenRequest, now: Timestamp) -> TimelineRow {
    let stall = request.progress.last_output.filter(|_| request.stalled).map(|at| TimelinePause {
        interval: Interval { at, length: request.age.since(at) },
        cause: None,
    });
    TimelineRow {
        span_id: request.span_id,
        trace_id: request.trace_id,
        start_us: now.as_microsecond().saturating_sub_unsigned(request.age.micros()),
        duration_ms: request.age,
        model: request.model.clone(),
        labels: String::new(),
        outcome: None,
        ttft_ms: request.progress.first_output,
        first_answer_ms: request.progress.first_answer,
        uncached_tokens: None,
        uncached_tokens_estimated: false,
        interference: None,
        pauses: stall.into_iter().collect(),
        engine: Default::default(),
        median_gap: Micros::ZERO,
    }
}
