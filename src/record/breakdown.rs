//! Where a request's time went.

use serde::{Deserialize, Serialize};

use super::{Micros, Part, QueueSource, SpanId};

/// The parts do not overlap, and add up to the request's duration. A part that cannot be told is
/// `None`, and its time is in `unknown_ms`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Breakdown {
    pub proxy_ms: Option<Micros>,
    pub upload_ms: Option<Micros>,
    pub load_ms: Option<Micros>,
    pub queue_ms: Option<Micros>,
    pub prefill_ms: Option<Micros>,
    pub decode_ms: Option<Micros>,
    pub paused_ms: Option<Micros>,
    pub client_ms: Option<Micros>,
    pub unknown_ms: Micros,
    pub queue_source: Option<QueueSource>,
    /// The request whose end or first token released this one.
    pub queued_behind: Option<SpanId>,
}

impl Breakdown {
    /// A request waits for the current step even on an engine with room, so less is no queue.
    pub const SUBSTANTIAL_QUEUE: Micros = Micros::from_millis(250);

    pub fn part(&self, part: Part) -> Option<Micros> {
        match part {
            Part::Proxy => self.proxy_ms,
            Part::Upload => self.upload_ms,
            Part::Load => self.load_ms,
            Part::Queue => self.queue_ms,
            Part::Prefill => self.prefill_ms,
            Part::Decode => self.decode_ms,
            Part::Paused => self.paused_ms,
            Part::Client => self.client_ms,
            Part::Unknown => Some(self.unknown_ms),
        }
    }

    /// The parts that could be told.
    pub fn parts(&self) -> impl Iterator<Item = (Part, Micros)> {
        Part::ALL.iter().filter_map(|&part| Some((part, self.part(part)?)))
    }
}
