//! Chooses the requests for the HTML report's timeline: those around the one that was held up most.

use std::collections::VecDeque;
use std::rc::Rc;

use super::affected::ListedRequest;
use crate::record::{Micros, Part};
use crate::stats::TimelineRow;

const MAX_ROWS: usize = 50;
/// Logs are in the order of the requests' ends, so those that overlap stand near each other.
const NEIGHBORHOOD: usize = 500;

/// With whether the filters select it.
type Neighbor = (Rc<ListedRequest>, bool);

#[derive(Default)]
pub struct TimelineWindow {
    recent: VecDeque<Neighbor>,
    worst: Option<(Micros, Rc<ListedRequest>)>,
    around_worst: Vec<Neighbor>,
    still_wanted: usize,
}

impl TimelineWindow {
    /// A request that is not `selected` gets a row only if it held up one that is.
    pub fn add(&mut self, request: Rc<ListedRequest>, selected: bool) {
        let is_delay = |part| matches!(part, Part::Load | Part::Queue | Part::Paused);
        let delays = request.row.segments.iter().filter(|segment| is_delay(segment.part));
        let delay = delays.fold(Micros::ZERO, |sum, segment| sum + segment.interval.length);
        if self.recent.len() == NEIGHBORHOOD {
            self.recent.pop_front();
        }
        self.recent.push_back((request.clone(), selected));
        if selected && self.worst.as_ref().is_none_or(|(worst, _)| delay > *worst) {
            self.worst = Some((delay, request));
            (self.around_worst, self.still_wanted) = (self.recent.clone().into(), NEIGHBORHOOD);
        } else if self.still_wanted > 0 {
            self.still_wanted -= 1;
            self.around_worst.push((request, selected));
        }
    }

    /// The request that queued, waited for a model and paused for longest, if any did.
    pub fn worst(&self) -> Option<&Rc<ListedRequest>> {
        self.worst.as_ref().filter(|(delay, _)| *delay > Micros::ZERO).map(|(_, request)| request)
    }

    /// In the order of their starts.
    pub fn rows(&self) -> Vec<&TimelineRow> {
        let Some(worst) = self.worst.as_ref().map(|(_, it)| &it.row) else { return Vec::new() };
        let is_central = |row: &TimelineRow| {
            [Some(worst.span_id), worst.paused_by(), worst.queued_behind]
                .contains(&Some(row.span_id))
        };
        let rows =
            self.around_worst.iter().filter(|(it, selected)| *selected || is_central(&it.row));
        let mut rows = Vec::from_iter(rows.map(|(it, _)| &it.row));
        rows.sort_by_key(|row| (!is_central(row), row.start_us.abs_diff(worst.start_us)));
        rows.truncate(MAX_ROWS);
        rows.sort_by_key(|row| row.start_us);
        rows
    }
}
