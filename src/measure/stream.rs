//! Follows one response, event by event.

use std::sync::Arc;

use smallvec::SmallVec;

use super::bursts::{Bursts, Extent};
use super::choice::{Choice, OutputMark, TextContext};
use super::counts::UsageTracker;
use super::evidence::Evidence;
use super::gaps::Gaps;
use super::stalls::StallDetector;
use super::unknown_fields::UnknownFields;
use super::{PauseDetector, Progress, ReasoningTags, TextScans, Transcript};
use crate::dialect::{Banner, Delta, Event, OutputKind, OutputPart, classify_finish, identifier};
use crate::record::{
    ChangedIn, ErrorInfo, Finish, Micros, MissReason, Modality, Note, Notes, Phase, ServerTimings,
};
use crate::tap::MemoryReservation;

/// Twice what OpenAI allows. The events of further choices are counted but not timed.
const MAX_CHOICES: usize = 256;
/// Until a stream has shown its own pace, it may be this slow.
const SLOW_GAP: Micros = Micros::from_millis(100);
/// A tool call's arguments are dense, but a token seldom has fewer bytes.
const MIN_BYTES_PER_TOKEN: u64 = 2;
/// A shorter piece of them is no backlog.
const MIN_BACKLOG_BYTES: usize = 32;

/// The settings that measuring depends on.
#[derive(Debug, Clone)]
pub struct MeasureConfig {
    pub stall: Micros,
    pub tags: Arc<ReasoningTags>,
    /// A stream that stops with no sign of its end is truncated.
    pub require_finish: bool,
}

#[repr(C)] // What every event touches comes first and together: with many streams, caches are cold.
#[derive(Debug)]
pub struct StreamState {
    pub(super) progress: Progress,
    pub(super) notes: Notes,
    /// Reasoning streamed as the model wrote it, or only in summary.
    pub(super) raw_reasoning: bool,
    pub(super) summarised_reasoning: bool,
    pub(super) withheld_reasoning: bool,
    pub(super) choices_overflowed: bool,
    pub offers_tools: bool,
    pub modality: Modality,
    /// `None` unless a whole reply is being read.
    pub scans: Option<Box<TextScans>>,
    /// `None` unless a tokenizer waits for it.
    pub transcript: Option<Box<Transcript>>,
    pub(super) stalls: StallDetector,
    pub pauses: PauseDetector,
    pub bursts: Bursts,
    pub(super) gaps: Gaps,
    /// In the order of their indexes.
    pub(super) choices: SmallVec<[Choice; 1]>,

    /// What the request asked for. Both are at least 1.
    pub prompts: u32,
    pub choices_per_prompt: u32,
    pub evidence: Evidence,
    /// When the model was last seen to finish.
    pub(super) finished_at: Micros,
    pub(super) counts: UsageTracker,
    pub(super) server: ServerTimings,
    pub(super) reported_change: Option<(ChangedIn, Option<MissReason>)>,
    /// When the server last reported progress before any output, and how far it had come.
    preparation: Option<Box<(Micros, u32)>>,
    pub(super) error: Option<Box<ErrorInfo>>,
    pub(super) unknown_fields: UnknownFields,
}

impl Default for StreamState {
    fn default() -> Self {
        Self {
            progress: Progress::UNKNOWN,
            notes: Notes::default(),
            raw_reasoning: false,
            summarised_reasoning: false,
            withheld_reasoning: false,
            choices_overflowed: false,
            offers_tools: false,
            modality: Modality::Text,
            scans: None,
            transcript: None,
            stalls: StallDetector::default(),
            pauses: PauseDetector::default(),
            bursts: Bursts::default(),
            gaps: Gaps::default(),
            choices: SmallVec::new(),
            prompts: 1,
            choices_per_prompt: 1,
            evidence: Evidence::default(),
            finished_at: Micros::ZERO,
            counts: UsageTracker::default(),
            server: ServerTimings::default(),
            reported_change: None,
            preparation: None,
            error: None,
            unknown_fields: UnknownFields::default(),
        }
    }
}

impl StreamState {
    pub fn event(
        &mut self,
        at: Micros,
        event: &Event<'_>,
        config: &MeasureConfig,
        memory: &mut MemoryReservation,
    ) {
        if let Some(banner) = event.banner {
            self.banner(at, banner);
        }
        if let Some(tokens) = event.prompt_progress
            && self.preparation.as_deref().is_none_or(|&(_, earlier)| tokens > earlier)
        {
            self.preparation = Some(Box::new((at, tokens)));
        }
        self.reported_change = event.reported_change.or(self.reported_change);
        let (any_output, mut held_call) = (event.has_output(), false);
        for delta in &event.deltas {
            held_call |= self.delta(at, delta, config, memory);
        }
        self.evidence.opaque_output |= event.opaque_output;
        if event.background {
            self.notes.insert(Note::Background);
        }
        if !event.unknown.is_empty() && self.unknown_fields.update(event) && !any_output {
            self.stalls.excuse(at);
            self.pauses.excuse(at);
        }
        if any_output {
            self.count_output(at, held_call, config);
        }
        if !event.usage.is_empty() {
            self.counts.update(event, self.progress.output_events);
            if let [delta] = &event.deltas[..]
                && let Some(position) = self.position_of(delta.choice)
            {
                self.choices[position].usage.get_or_insert_default().update(event.usage);
            }
        }
        let ServerTimings { load_ms, queue_ms, prefill_ms, decode_ms } = &mut self.server;
        *load_ms = event.server.load_ms.or(*load_ms);
        *queue_ms = event.server.queue_ms.or(*queue_ms);
        *prefill_ms = event.server.prefill_ms.or(*prefill_ms);
        *decode_ms = event.server.decode_ms.or(*decode_ms);
        self.withheld_reasoning |= event.withheld_reasoning;
        self.summarised_reasoning |= event.summarised_reasoning;

        if let Some(error) = &event.error {
            self.error(at, error.clone(), config);
        }
        if event.last {
            self.last_event(at, config);
        } else if event.deltas.iter().any(|delta| delta.finished) && self.all_choices_finished() {
            self.stop_waiting(at, config);
        }
    }

    /// The short way for an event that holds one part of output and nothing else.
    #[inline]
    pub fn part(
        &mut self,
        at: Micros,
        choice: u32,
        part: OutputPart<'_>,
        config: &MeasureConfig,
        memory: &mut MemoryReservation,
    ) {
        let held_call = self.position_of(choice).is_some_and(|position| {
            self.choices[position].ids_missing = true;
            self.output(position, OutputMark { at, tokens: None }, &[part], config, memory)
        });
        self.count_output(at, held_call, config);
    }

    #[cold]
    fn banner(&mut self, at: Micros, banner: Banner) {
        if banner == Banner::Ended {
            let Self { offers_tools, prompts, choices_per_prompt, .. } = *self;
            *self = Self { offers_tools, prompts, choices_per_prompt, ..Self::default() };
        }
        self.notes.insert(Note::ColdStart);
        self.preparation = Some(Box::new((at, 0)));
    }

    pub fn last_preparation(&self) -> Option<Micros> {
        self.preparation.as_deref().map(|&(at, _)| at)
    }

    /// The first error is the cause. Later ones only fill in what it left out.
    pub fn error(&mut self, at: Micros, error: ErrorInfo, config: &MeasureConfig) {
        let known = self.error.get_or_insert_default();
        known.kind = known.kind.take().or(error.kind);
        known.code = known.code.take().or(error.code);
        self.stop_waiting(at, config);
    }

    pub fn last_event(&mut self, at: Micros, config: &MeasureConfig) {
        self.evidence.saw_last_event = true;
        self.stop_waiting(at, config);
    }

    /// Something in the response could not be read, for the reason that `note` gives.
    pub fn miss(&mut self, note: Note) {
        self.notes.insert(note);
        self.evidence.missed = true;
        self.evidence.missed_after = Some(self.progress.output_events);
    }

    /// An event is broken. No client could read it either, so it is no output and no ending.
    pub fn miss_malformed(&mut self) {
        self.notes.insert(Note::UnparsedEvent);
        self.evidence.missed = true;
    }

    /// The rest of the response cannot be read, so silence from here on means nothing.
    pub fn go_blind(&mut self, note: Note) {
        self.miss(note);
        self.stalls.excuse(Micros::from_micros(u64::MAX));
        self.progress.finished = true;
    }

    pub fn client_blocked(&mut self, from: Micros, to: Micros) {
        self.stalls.client_blocked(from, to, &mut self.notes);
        self.pauses.client_blocked(from, to);
    }

    #[inline]
    pub fn progress(&self) -> Progress {
        Progress { silent_since: self.stalls.silent_since(), ..self.progress }
    }

    #[inline]
    pub fn take_full_gap_batch(&mut self) -> Option<Vec<u32>> {
        if !self.gaps.has_full_batch() || self.bursts.are_undecided(self.progress.output_events) {
            return None;
        }
        Some(self.gaps.take_batch()).filter(|_| !self.is_buffered())
    }

    pub(super) fn extent(&self) -> Extent {
        let Progress { output_events: events, first_output, last_output, .. } = self.progress;
        let window = last_output.unwrap_or_default().since(first_output.unwrap_or_default());
        Extent { events, choices: self.choices.len(), window }
    }

    /// A slow client causes bursts too, and so does a parser that holds a tool call back.
    pub(super) fn is_buffered(&self) -> bool {
        let is_one_call = |choice: &Choice| choice.began_with_tool_call && self.bursts.count() == 1;
        self.bursts.show_buffering(self.extent())
            && self.modality == Modality::Text
            && !self.notes.contains(Note::SlowClient)
            && !self.choices.iter().any(is_one_call)
    }

    pub(super) fn all_choices_finished(&self) -> bool {
        let expected = self.prompts.saturating_mul(self.choices_per_prompt) as usize;
        self.choices.len() >= expected.min(MAX_CHOICES)
            && self.choices.iter().all(|choice| choice.finished)
    }

    fn stop_waiting(&mut self, at: Micros, config: &MeasureConfig) {
        self.stalls.end(at, config.stall, &mut self.notes);
        if !std::mem::replace(&mut self.progress.finished, true) {
            self.finished_at = at;
        }
    }

    /// Returns what [`Self::output`] does.
    fn delta(
        &mut self,
        at: Micros,
        delta: &Delta<'_>,
        config: &MeasureConfig,
        memory: &mut MemoryReservation,
    ) -> bool {
        let Some(position) = self.position_of(delta.choice) else { return false };
        let choice = &mut self.choices[position];
        choice.ids_missing |= delta.ids.is_none() && !delta.parts.is_empty();
        let mark = OutputMark { at, tokens: choice.count_tokens(delta) };
        let held_call =
            !delta.parts.is_empty() && self.output(position, mark, &delta.parts, config, memory);
        let choice = &mut self.choices[position];
        choice.finished |= delta.finished;
        choice.calls_tool |= delta.calls_tool;
        // A guardrail's verdict stands, though the model's own reason may follow it.
        let is_filtered = |it: &str| classify_finish(it) == Finish::ContentFilter;
        if let Some(reason) = delta.finish_reason
            && !choice.finish_reason.as_deref().is_some_and(is_filtered)
        {
            choice.finish_reason = Some(identifier(reason).map_or("other".into(), Box::from));
        }
        held_call
    }

    #[inline]
    fn position_of(&mut self, index: u32) -> Option<usize> {
        match self.choices.binary_search_by_key(&index, |choice| choice.index) {
            Ok(position) => Some(position),
            Err(position) if self.choices.len() < MAX_CHOICES => {
                self.choices.insert(position, Choice::new(index));
                Some(position)
            }
            Err(_) => {
                self.choices_overflowed = true;
                None
            }
        }
    }

    /// One choice's part in an output event. Returns whether it is a tool call that the server's
    /// parser may have been holding.
    #[inline]
    fn output(
        &mut self,
        position: usize,
        mark: OutputMark,
        parts: &[OutputPart<'_>],
        config: &MeasureConfig,
        memory: &mut MemoryReservation,
    ) -> bool {
        let choice = &mut self.choices[position];
        // Gaps between pieces of audio are not gaps between tokens.
        let has_gap = choice.events > 0 && self.modality != Modality::Speech;
        if has_gap && !self.stalls.distorts(choice.last.at, mark.at) {
            self.gaps.add(choice.last.at, mark.at);
        }
        let held_call = parts.iter().any(|part| part.kind.is_tool())
            && (!choice.continues_tool_input(parts)
                || is_backlog(parts, mark.at.since(choice.last.at), self.pauses.usual_gap()));
        // lmdeploy streams several prompts in turn under one index.
        choice.finished = false;
        let (offers_tools, scans) = (self.offers_tools, self.scans.as_deref());
        let context = TextContext { tags: &config.tags, offers_tools, scans };
        let class = choice.output(mark, parts, &context);
        if class.reasoning {
            let summary = parts.iter().any(|part| part.kind == OutputKind::Summary);
            self.raw_reasoning |= !summary;
        }
        if self.transcript.as_mut().is_some_and(|text| !text.add(choice.index, parts, memory)) {
            self.transcript = None;
        }
        self.progress.phase = if class.answer { Phase::Answering } else { Phase::Reasoning };
        if class.revises || (class.answer && self.progress.first_answer.is_none()) {
            self.progress.first_answer = self.choices.iter().filter_map(Choice::answered_at).min();
        }
        held_call
    }

    /// An event counts once, however many choices and fields it spoke for.
    #[inline]
    fn count_output(&mut self, at: Micros, held_call: bool, config: &MeasureConfig) {
        let progress = &mut self.progress;
        let previous = progress.last_output.replace(at);
        if previous == Some(at) {
            self.notes.insert(Note::Coalesced);
        }
        self.bursts.output(previous.map(|last| at.since(last)), progress.output_events);
        progress.first_output.get_or_insert(at);
        progress.output_events += 1;
        progress.finished = false;
        // Between the parts of a summary, the model reasons unseen.
        let in_summary = (self.summarised_reasoning || !self.raw_reasoning)
            && progress.first_answer.is_none_or(|first| first == at);
        self.pauses.output(at, held_call || in_summary);
        self.stalls.output(at, held_call, config.stall, &mut self.notes);
    }
}

/// Whether the text is about as much as the model makes in `gap`, so that it never stood still.
fn is_backlog(parts: &[OutputPart<'_>], gap: Micros, usual_gap: Option<Micros>) -> bool {
    let bytes: usize = parts.iter().map(|part| part.text.0.len()).sum();
    let most_tokens = bytes as u64 / MIN_BYTES_PER_TOKEN;
    bytes >= MIN_BACKLOG_BYTES
        && most_tokens.saturating_mul(usual_gap.unwrap_or(SLOW_GAP).micros()) >= gap.micros()
}
