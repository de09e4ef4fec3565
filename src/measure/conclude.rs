//! Turns what was followed into the record's figures and outcome.

use super::tpot::{MIN_HELD_TIME, TpotScope};
use super::{EndReason, MeasureConfig, StreamState, TpotWindow};
use crate::record::{Micros, Modality, Note, Outcome, Phase, Record, TokenSource};
use crate::secrets::mask_name;

/// Ollama reports some load time even for a model that is in memory: tens of milliseconds, and a
/// few hundred for some.
const COLD_START: Micros = Micros::from_millis(500);

impl StreamState {
    /// Fills in `record`, which has its duration and `streamed` already. `status` is the
    /// upstream's. Returns the window for TPOT, and the gaps that no batch has taken.
    pub fn conclude(
        &mut self,
        ending: EndReason,
        status: Option<u16>,
        config: &MeasureConfig,
        record: &mut Record,
    ) -> (TpotWindow, Vec<u32>) {
        self.stalls.end(record.duration_ms, config.stall, &mut self.notes);
        record.worst_stall = self.stalls.worst_stall;
        record.client_blocked_ms = self.stalls.blocked;
        record.ended_in = self.progress.phase;
        record.server = self.server;
        record.context.reported_change = self.reported_change;
        if self.server.load_ms.is_some_and(|load| load >= COLD_START) {
            self.notes.insert(Note::ColdStart);
        }

        let succeeded = status.is_some_and(|status| (200..300).contains(&status));
        let unknown_format = self.unknown_format(record.streamed).filter(|_| succeeded);
        let (mut window, mut gaps) = Default::default();
        if let Some(keys) = unknown_format {
            record.context.unknown_format_keys =
                keys.iter().map(|key| mask_name(key).into()).collect();
            self.notes = [Note::UnknownFormat].into_iter().collect();
        } else {
            let timed = record.streamed && succeeded;
            if timed {
                self.fill_times(record);
            }
            let choices = if self.choices_overflowed { &[] } else { &self.choices[..] };
            self.counts.fill(choices, self.choices_per_prompt, record);
            let has_server_tool = self.evidence.opaque_output && self.modality == Modality::Text;
            record.context.prompt_counts = self.counts.of_prompt(has_server_tool);
            if timed {
                (window, gaps) = self.fill_rates(config.stall, record);
            }
            if self.modality != Modality::Text {
                self.drop_token_estimates(record);
            }
        }
        let single_read =
            record.notes.contains(Note::SingleRead) || self.notes.contains(Note::Buffered);
        let notes = self.notes.iter().filter(|&note| !single_read || note != Note::Coalesced);
        record.notes.extend(notes);

        self.judge(ending, status, config, record);
        self.note_broken(record);
        if record.outcome == Outcome::Completed {
            self.remark_on_completion(record);
        }
        (window, gaps)
    }

    fn fill_times(&self, record: &mut Record) {
        let progress = &self.progress;
        record.ttft_ms = progress.first_output;
        record.first_answer_ms = progress.first_answer;
        record.last_output_ms = progress.last_output;
        if progress.output_events > 0 || !self.evidence.missed {
            let reasoning = self.choices.iter().map(|choice| u64::from(choice.reasoning_events));
            record.output_events = Some(progress.output_events);
            record.reasoning_events = Some(reasoning.sum::<u64>().min(progress.output_events));
        }
        let reasoned = self.choices.iter().filter(|choice| choice.reasoning_events > 0);
        let span =
            reasoned.map(|choice| choice.reasoning).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        record.reasoning_ms = span.map(|(first, last)| {
            progress.first_answer.filter(|&answer| answer >= first).unwrap_or(last).since(first)
        });
        if progress.output_events > 1 && progress.first_output == progress.last_output {
            record.notes.insert(Note::SingleRead);
        }
    }

    fn fill_rates(&mut self, stall: Micros, record: &mut Record) -> (TpotWindow, Vec<u32>) {
        let reported =
            record.output_tokens.filter(|_| record.token_source == Some(TokenSource::Usage));
        let suspects = std::mem::take(&mut self.unknown_fields);
        record.context.unknown_fields = suspects.suspects(reported, self.progress.output_events);
        if !record.context.unknown_fields.is_empty() {
            self.miss(Note::UnknownField);
        }

        let streamed_reasoning = record.reasoning_events.is_some_and(|events| events > 0);
        let hidden = !streamed_reasoning
            && record.reasoning_tokens.map_or(self.withheld_reasoning, |tokens| tokens > 0);
        if hidden && (record.reasoning_tokens.is_some() || self.progress.output_events > 0) {
            self.notes.insert(Note::HiddenReasoning);
        }
        // Ollama streams all of its thinking under the name of a summary, and counts none of it.
        let is_raw = self.raw_reasoning || self.counts.denies_reasoning();
        let summarised = streamed_reasoning && (self.summarised_reasoning || !is_raw);
        let scope = if hidden || summarised { TpotScope::Answer } else { TpotScope::Everything };
        let timed = if self.choices_overflowed { &[] } else { &self.choices[..] };
        let mut window = TpotWindow::new(timed, scope, &self.counts);
        let is_at_once = self.bursts.is_all_at_once(self.extent());
        // Too few events to tell by themselves can still have taken the server a while.
        let took_a_while = record.server.decode_ms >= Some(MIN_HELD_TIME)
            && !timed.iter().any(|choice| choice.began_with_tool_call);
        let is_buffered = self.is_buffered() || is_at_once && took_a_while;
        if is_buffered || is_at_once || self.notes.contains(Note::SlowClient) {
            window.distrust_arrivals(!self.notes.contains(Note::SlowClient));
        }
        record.tpot_ms = window.tpot(record);
        let finished_at =
            if self.progress.finished { self.finished_at } else { record.duration_ms };
        // Behind a slow client, the times of arrival say nothing of the server's.
        if !self.notes.contains(Note::SlowClient)
            && !is_buffered
            && timed.first().is_some_and(|choice| window.held_back(choice, finished_at, record))
        {
            self.notes.insert(Note::HeldBack);
        }

        if is_buffered {
            self.note_buffering(stall, record);
            return (window, Vec::new());
        }
        let (summary, gaps) = std::mem::take(&mut self.gaps).finish();
        record.itl_ms = summary;
        let (pauses, usual_gap) =
            std::mem::take(&mut self.pauses).finish(self.progress.output_events);
        record.pauses = summary.map(|_| pauses);
        record.context.usual_gap = usual_gap;
        (window, gaps)
    }

    /// Drops the figures that show the buffer and not the model. A silence is still a stall if it
    /// is far longer than the buffer took to fill at other times.
    fn note_buffering(&mut self, threshold: Micros, record: &mut Record) {
        self.notes.insert(Note::Buffered);
        record.reasoning_ms = None;
        let last = record.last_output_ms.unwrap_or_default();
        record.worst_stall = record.worst_stall.filter(|stall| {
            let is_inner = stall.at < last;
            let others = if is_inner { last.since(stall.length) } else { last };
            let fills = self.bursts.count().saturating_sub(is_inner.into()).max(1);
            let filling = Micros::from_micros(others.micros() / u64::from(fills));
            stall.length >= threshold + filling + filling
        });
        self.notes.set(Note::Stalled, record.worst_stall.is_some());
        self.notes.set(Note::ToolCallGap, false);
    }

    /// An event of audio or of a transcript is no token, so only what was reported stays.
    fn drop_token_estimates(&mut self, record: &mut Record) {
        if record.token_source == Some(TokenSource::Events) {
            (record.output_tokens, record.token_source, record.tpot_ms) = (None, None, None);
        }
        if self.modality == Modality::Speech {
            // How audio is cut into reads says nothing of the model.
            (record.output_events, record.reasoning_events, record.tpot_ms) = (None, None, None);
            for notes in [&mut self.notes, &mut record.notes] {
                let of_reads = |note: &Note| matches!(note, Note::Coalesced | Note::SingleRead);
                *notes = notes.iter().filter(|note| !of_reads(note)).collect();
            }
        }
    }

    fn remark_on_completion(&self, record: &mut Record) {
        if record.streamed {
            let may_be_unread = self.evidence.missed_after == Some(self.progress.output_events);
            let has_reasons =
                !self.evidence.ends_unmarked && !may_be_unread && self.modality == Modality::Text;
            let spoke = self.choices.iter().filter(|choice| choice.events > 0).count();
            if record.finish_reasons.len() < spoke && has_reasons {
                record.notes.insert(Note::NoFinishReason);
            }
        }
        let is_whole = !record.streamed || self.evidence.opaque_output;
        if is_whole && record.ended_in == Phase::Waiting && !record.notes.contains(Note::Background)
        {
            // A whole reply is an answer, even one of vectors.
            record.ended_in = Phase::Answering;
        }
    }
}
