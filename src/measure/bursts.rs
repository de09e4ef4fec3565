//! Tells a stream that something held back from one that its model produces in bursts.
//!
//! Speculative decoding also sends several events at once. But its first token comes alone, from
//! the prefill, and it never stops in the middle of an event. A buffer does both.

use crate::record::Micros;

/// Events that are closer together are one burst. A network can need this long for a full buffer.
const MAX_GAP_IN_BURST: Micros = Micros::from_millis(3);
/// No model makes 4,000 tokens a second for one stream.
const INSTANT_GAP_MS: f64 = 0.25;
/// Bursts that a slow link spreads out still take less than this share of the stream's time.
const MAX_SHARE_IN_BURSTS: f64 = 0.05;
/// These are in events for each choice. A parser can release a few together.
const MIN_WHOLE_REPLY: f64 = 5.0;
const MIN_FIRST_BURST: f64 = 9.0;
const MIN_MEAN_BURST: f64 = 4.0;
/// The longest drafts, which copy from the prompt, have 64 tokens.
const MIN_BEYOND_DRAFTS: f64 = 96.0;
const MIN_TEARS: u32 = 3;

#[derive(Debug, Default)]
pub struct Bursts {
    count: u32,
    /// The events in the first burst, once there is a second.
    first: u32,
    /// The sum of the gaps within bursts.
    within: Micros,
    /// How often the stream went silent in the middle of an event.
    tears: u32,
}

/// A stream so far.
#[derive(Clone, Copy)]
pub struct Extent {
    pub events: u64,
    pub choices: usize,
    /// From the first output to the last.
    pub window: Micros,
}

impl Bursts {
    /// An output event came, after `earlier` others and `gap` after the last of those.
    #[inline]
    pub fn output(&mut self, gap: Option<Micros>, earlier: u64) {
        match gap {
            Some(gap) if gap < MAX_GAP_IN_BURST => self.within = self.within + gap,
            _ => {
                if self.count == 1 {
                    self.first = earlier.try_into().unwrap_or(u32::MAX);
                }
                self.count = self.count.saturating_add(1);
            }
        }
    }

    /// The rest of an event came this long after its start.
    pub fn resumed_event(&mut self, after: Micros) {
        self.tears = self.tears.saturating_add(u32::from(after >= MAX_GAP_IN_BURST));
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether the first two bursts are large, and a third will tell whether they are a buffer's.
    pub fn are_undecided(&self, events: u64) -> bool {
        self.count == 2 && events < 3 * u64::from(self.first)
    }

    fn are_instant(&self, stream: Extent) -> bool {
        let gaps = stream.events.saturating_sub(self.count.into());
        self.within.as_millis_f64() < INSTANT_GAP_MS * gaps as f64
    }

    /// Whether several events came, all faster than any model makes them.
    pub fn is_all_at_once(&self, stream: Extent) -> bool {
        self.count == 1 && self.are_instant(stream)
    }

    pub fn show_buffering(&self, stream: Extent) -> bool {
        let per_choice = |events: f64| events / stream.choices.max(1) as f64;
        let mean = per_choice(stream.events as f64 / f64::from(self.count.max(1)));
        if self.count <= 1 {
            return self.are_instant(stream) && mean >= MIN_WHOLE_REPLY;
        }
        let first = per_choice(self.first.into());
        let later = (per_choice(stream.events as f64) - first) / f64::from(self.count - 1);
        let are_brief = self.count >= 3
            && self.within.as_millis_f64() < MAX_SHARE_IN_BURSTS * stream.window.as_millis_f64()
            && (mean / 1.5..mean * 1.5).contains(&first);
        let are_torn = self.tears >= MIN_TEARS && self.tears >= self.count / 2 && mean >= 1.5;
        (self.are_instant(stream) || are_brief)
            && (first >= MIN_FIRST_BURST && mean >= MIN_MEAN_BURST
                || later >= MIN_BEYOND_DRAFTS
                || are_torn)
    }
}
