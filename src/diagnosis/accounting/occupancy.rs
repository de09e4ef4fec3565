//! Who is on one upstream, and who was lately.

use std::collections::VecDeque;

use indexmap::IndexMap;

use super::visit::Visit;
use crate::record::SpanId;

/// A wait is judged by its last stretch, so older visits would add nothing.
const MAX_ENDED: usize = 2048;
/// With more open requests than one engine could have, comparing them costs too much.
const MAX_COMPARED: usize = 8192;
const MIN_CAPACITY: usize = 256;

#[derive(Default)]
pub struct Occupancy {
    open: IndexMap<SpanId, Visit, ahash::RandomState>,
    /// Each with the latest end up to it, since records are settled only roughly in order.
    ended: VecDeque<(Visit, f64)>,
}

impl Occupancy {
    /// The caller bounds the open visits, and closes each.
    pub fn open(&mut self, visit: Visit) {
        self.open.insert(visit.id, visit);
    }

    pub fn get_mut(&mut self, id: SpanId) -> Option<&mut Visit> {
        self.open.get_mut(&id)
    }

    pub fn close(&mut self, id: SpanId) {
        self.open.swap_remove(&id);
        let needed = (2 * self.open.len()).max(MIN_CAPACITY);
        if self.open.capacity() > 4 * needed {
            self.open.shrink_to(needed);
        }
    }

    pub fn remember(&mut self, visit: Visit) {
        if self.ended.len() == MAX_ENDED {
            self.ended.pop_front();
        }
        let latest = self.ended.back().map_or(visit.end, |(_, latest)| latest.max(visit.end));
        self.ended.push_back((visit, latest));
    }

    /// Lists the visits to the same replica that overlap this one. Returns whether it could.
    pub fn neighbors(&self, visit: &Visit, found: &mut Vec<Visit>) -> bool {
        found.clear();
        if self.open.len() > MAX_COMPARED {
            return false;
        }
        let recent = self.ended.iter().rev().take_while(|&&(_, latest)| latest > visit.sent);
        found.extend(self.open.values().chain(recent.map(|(other, _)| other)).filter(|other| {
            other.replica == visit.replica && other.end > visit.sent && other.sent < visit.end
        }));
        true
    }
}
