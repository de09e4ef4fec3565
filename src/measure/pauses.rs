//! Finds the gaps that are far above a stream's usual one.
//!
//! The usual gap is the median of the first few gaps, and then follows the ordinary ones. Pauses
//! never move it, or a long prefill in small chunks would soon count as usual. Until the stream
//! has a usual gap, its engine's stands in.

use std::collections::VecDeque;

use crate::record::{Interval, Micros, Pauses, pause_threshold};

/// Events that are closer together are one burst: several choices, speculated tokens or a backlog.
const BURST_GAP: Micros = Micros::from_millis(1);
/// Speculative decoding accepts fewer tokens than this in a step.
const MAX_USUAL_BURST: u32 = 8;
const WARMUP_GAPS: usize = 5;
/// A stream that ends in this many pauses in a row, or that has the maximum, has a new pace.
const NEW_PACE_RUN: u64 = 16;
const MAX_RUN: u64 = 128;
/// One read yields fewer, so this matters only if nobody takes them.
const MAX_SIGNALS: usize = 16;

/// A gap over the threshold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct LongGap {
    pub interval: Interval,
    pub usual: Micros,
    /// Zero when a slow client or a late read explains the gap.
    pub lost: Micros,
    /// The server may have held the output back, so only other streams can show that it paused.
    pub maybe_held: bool,
}

/// What a stream has to tell the analysis. An ordinary token yields none.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StreamSignal {
    /// Replaces the previous one if both start at the same time.
    LongGap(LongGap),
    UsualGap(Micros),
}

#[derive(Debug, Default)]
pub struct PauseDetector {
    last: Micros,
    /// Zero while it is unknown.
    usual: Micros,
    /// The events in the present burst, and their running mean over ordinary bursts.
    burst: u32,
    usual_burst: f32,
    /// Nothing is pending, so an ordinary gap need not touch `history`.
    steady: bool,
    has_signals: bool,
    /// Allocated at the first output.
    history: Option<Box<PauseHistory>>,
}

#[derive(Debug, Default)]
struct PauseHistory {
    warmed_up: bool,
    warmup: Vec<Interval>,
    /// The latest long gap, for as long as the burst that ended it may grow.
    latest: Option<LongGap>,
    /// The pauses that the stream has not yet recovered from, and the sum of their lengths.
    run: Pauses,
    run_length: Micros,
    confirmed: Pauses,
    /// When the client last let the proxy read again, until the backlog is worked off.
    resumed: Option<Micros>,
    signals: VecDeque<StreamSignal>,
}

impl PauseDetector {
    /// An output event arrived.
    #[inline]
    pub fn output(&mut self, at: Micros, maybe_held: bool) {
        let from = std::mem::replace(&mut self.last, at);
        let gap = Interval { at: from, length: at.since(from) };
        if !self.steady || gap.length > pause_threshold(self.usual) {
            self.unusual_output(gap, maybe_held);
        } else if gap.length < BURST_GAP {
            self.burst = self.burst.saturating_add(1);
        } else {
            self.learn_burst(0.125);
            self.follow(gap.length);
        }
    }

    /// The model was at work until `at`, on something that could not be read as output.
    pub fn excuse(&mut self, at: Micros) {
        self.last = self.last.max(at);
    }

    pub fn client_blocked(&mut self, from: Micros, to: Micros) {
        if let Some(history) = self.history.as_mut().filter(|_| to.since(from) >= BURST_GAP) {
            history.resumed = Some(to);
            self.steady = false;
        }
    }

    pub fn usual_gap(&self) -> Option<Micros> {
        Some(self.usual).filter(|&usual| usual > Micros::ZERO)
    }

    /// Has no effect once the stream has a usual gap.
    pub fn set_engine_gap(&mut self, usual: Micros) {
        if self.usual == Micros::ZERO {
            self.usual = usual;
        }
    }

    #[inline]
    pub fn take_signal(&mut self) -> Option<StreamSignal> {
        if !self.has_signals {
            return None;
        }
        let signal = self.history.as_mut()?.signals.pop_front();
        self.has_signals = signal.is_some();
        signal
    }

    /// The pauses, and the stream's own usual gap if it showed one.
    pub fn finish(mut self, events: u64) -> (Pauses, Option<Micros>) {
        let Some(mut history) = self.history.take() else { return Default::default() };
        history.commit_latest();
        let samples = history.warmup.len() as u64;
        let mostly_bursts = events > (samples + history.run.count + 1) * u64::from(MAX_USUAL_BURST);
        if !history.warmed_up && mostly_bursts {
            self.usual = BURST_GAP;
            history.end_warmup(self.usual);
        } else if !history.warmed_up && samples >= 3 {
            self.usual = history.warmup_median();
            history.end_warmup(self.usual);
        }
        let last_pace = history.run_pace();
        let usual = last_pace.filter(|_| history.run.count >= NEW_PACE_RUN).unwrap_or(self.usual);
        history.end_run(usual);
        (history.confirmed, if history.warmed_up { Some(self.usual) } else { last_pace })
    }

    /// Steps toward each ordinary gap, and so hovers at their median.
    #[inline]
    fn follow(&mut self, gap: Micros) {
        let step = Micros::from_micros(self.usual.micros() / 16);
        self.usual = gap.clamp(self.usual.since(step), self.usual + step);
    }

    #[inline]
    fn learn_burst(&mut self, weight: f32) {
        let burst = std::mem::replace(&mut self.burst, 1).min(MAX_USUAL_BURST);
        self.usual_burst += (burst as f32 - self.usual_burst) * weight;
    }

    #[inline(never)]
    fn unusual_output(&mut self, gap: Interval, maybe_held: bool) {
        let mut history = match self.history.take() {
            Some(mut history) if gap.length < BURST_GAP => {
                self.extend_burst(&mut history);
                history
            }
            Some(mut history) => {
                self.judge(&mut history, gap, maybe_held);
                history
            }
            None => {
                (self.burst, self.usual_burst) = (1, 1.0);
                let mut history = Box::<PauseHistory>::default();
                history.warmup.reserve_exact(WARMUP_GAPS);
                history
            }
        };
        if history.run.count >= MAX_RUN {
            self.usual = history.run_pace().unwrap_or(self.usual);
            history.end_warmup(self.usual);
        }
        self.steady = history.warmed_up && history.latest.is_none() && history.resumed.is_none();
        self.has_signals = !history.signals.is_empty();
        self.history = Some(history);
    }

    /// Events that are read together were produced over time, so a gap that ends in a backlog
    /// shows a late read, not a silent model.
    fn extend_burst(&mut self, history: &mut PauseHistory) {
        self.burst = self.burst.saturating_add(1);
        let Some(gap) = history.latest.as_mut().filter(|gap| gap.lost > Micros::ZERO) else {
            return;
        };
        let steps = (self.burst as f32 / self.usual_burst).round().max(1.0) as u64;
        let backlog = Micros::from_micros(gap.usual.micros().saturating_mul(steps - 1));
        let silence = gap.interval.length.since(backlog);
        let paused = silence > pause_threshold(gap.usual).max(backlog);
        let lost = if paused { silence.since(gap.usual) } else { Micros::ZERO };
        if std::mem::replace(&mut gap.lost, lost) != lost {
            let revised = StreamSignal::LongGap(*gap);
            history.signal(revised);
        }
    }

    fn judge(&mut self, history: &mut PauseHistory, gap: Interval, maybe_held: bool) {
        let behind_client = history.resumed.is_some();
        history.resumed.take_if(|&mut resumed| gap.at >= resumed && self.burst <= MAX_USUAL_BURST);
        if history.commit_latest() || behind_client {
            self.burst = 1;
        } else {
            self.learn_burst(if history.warmed_up { 0.125 } else { 0.5 });
        }

        let usual = self.usual;
        if usual > Micros::ZERO && gap.length > pause_threshold(usual) {
            let lost = if behind_client { Micros::ZERO } else { gap.length.since(usual) };
            let long = LongGap { interval: gap, usual, lost, maybe_held };
            history.latest = Some(long);
            history.signal(StreamSignal::LongGap(long));
        } else if behind_client {
            // This gap shows the client's pace.
        } else if history.warmed_up {
            history.end_run(usual);
            self.follow(gap.length);
        } else if !maybe_held || gap.length <= pause_threshold(usual.max(history.warmup_median())) {
            history.warmup.push(gap);
            if history.warmup.len() == WARMUP_GAPS {
                self.usual = history.warmup_median();
                history.end_warmup(self.usual);
            }
        }
    }
}

impl PauseHistory {
    fn signal(&mut self, signal: StreamSignal) {
        if let (Some(StreamSignal::LongGap(unsent)), StreamSignal::LongGap(revised)) =
            (self.signals.back_mut(), signal)
            && unsent.interval == revised.interval
        {
            *unsent = revised;
        } else if self.signals.len() < MAX_SIGNALS {
            self.signals.push_back(signal);
        }
    }

    /// Returns whether there was a long gap to commit.
    fn commit_latest(&mut self) -> bool {
        let Some(gap) = self.latest.take() else { return false };
        if gap.lost > Micros::ZERO && !gap.maybe_held {
            self.run.add(gap.interval, gap.lost);
            self.run_length = self.run_length + gap.interval.length;
        }
        true
    }

    fn warmup_median(&self) -> Micros {
        let mut gaps = [Micros::ZERO; WARMUP_GAPS];
        let gaps = &mut gaps[..self.warmup.len()];
        gaps.iter_mut().zip(&self.warmup).for_each(|(slot, gap)| *slot = gap.length);
        gaps.sort_unstable();
        gaps.get(gaps.len().saturating_sub(1) / 2).copied().unwrap_or_default()
    }

    /// The first gaps can only now be judged against the stream's own pace.
    fn end_warmup(&mut self, usual: Micros) {
        self.warmed_up = true;
        self.end_run(usual);
        for interval in std::mem::take(&mut self.warmup) {
            if interval.length > pause_threshold(usual) {
                let lost = interval.length.since(usual);
                self.confirmed.add(interval, lost);
                let gap = LongGap { interval, usual, lost, maybe_held: false };
                self.signal(StreamSignal::LongGap(gap));
            }
        }
        self.signal(StreamSignal::UsualGap(usual));
    }

    /// The run's typical gap, leaving its longest ones out.
    fn run_pace(&self) -> Option<Micros> {
        let listed = self.run.longest.iter().fold(Micros::ZERO, |sum, pause| sum + pause.length);
        let others = self.run.count - self.run.longest.len() as u64;
        let mean = self.run_length.since(listed).micros().checked_div(others);
        mean.map(Micros::from_micros).or(self.run.longest.last().map(|pause| pause.length))
    }

    /// Keeps those of the run's gaps that are pauses by `usual` too.
    fn end_run(&mut self, usual: Micros) {
        let Some(pace) = self.run_pace() else { return };
        let run = std::mem::take(&mut self.run);
        self.run_length = Micros::ZERO;
        if pace > pause_threshold(usual) {
            return self.confirmed.merge(&run);
        }
        for &pause in run.longest.iter().filter(|pause| pause.length > pause_threshold(usual)) {
            self.confirmed.add(pause, pause.length.since(usual));
        }
    }
}

#[cfg(test)]
mod tests;
