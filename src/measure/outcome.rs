//! Decides how a request ended, and whether its reply was of any use.

use super::choice::Choice;
use super::{MeasureConfig, StreamState};
use crate::dialect::{classify_finish, is_failure, is_pause};
use crate::record::{Api, Finish, Modality, Note, Outcome, Record, TokenSource};

/// How the exchange ended, as the proxy saw it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EndReason {
    Clean,
    ClientLeft,
    UpstreamBroke,
    Unreachable,
    Timeout,
    Rejected,
    Aborted,
}

impl EndReason {
    /// The outcome as far as the upstream's status and the transport tell.
    pub fn outcome(self, status: Option<u16>) -> Outcome {
        match (status, self) {
            (Some(400..), _) => Outcome::HttpError,
            (Some(300..), _) => Outcome::Redirected,
            (_, Self::Clean) => Outcome::Completed,
            (_, Self::ClientLeft) => Outcome::Cancelled,
            (_, Self::UpstreamBroke) => Outcome::Truncated,
            (_, Self::Unreachable) => Outcome::Unreachable,
            (_, Self::Timeout) => Outcome::Timeout,
            (_, Self::Rejected) => Outcome::Rejected,
            (_, Self::Aborted) => Outcome::Aborted,
        }
    }
}

impl Choice {
    fn finish(&self) -> Option<Finish> {
        match classify_finish(self.finish_reason.as_deref()?) {
            // Gemini, Ollama and the Responses API have no word of their own for this.
            Finish::Stop if self.calls_tool => Some(Finish::ToolCalls),
            finish => Some(finish),
        }
    }
}

impl StreamState {
    /// The top-level keys of a response that holds text, none of which could be read as output.
    pub(super) fn unknown_format(&mut self, streamed: bool) -> Option<Vec<String>> {
        if self.progress.output_events > 0 || self.error.is_some() {
            return None;
        }
        let has_finish = self.choices.iter().any(|choice| choice.finished);
        if self.evidence.recognized_events < 0 && (streamed || !has_finish) {
            return self.evidence.foreign_keys.take().map(Vec::from);
        }
        // In a stream, these get a note of their own.
        let fields = self.unknown_fields.names().filter(|_| !streamed);
        Some(fields.map(str::to_owned).collect::<Vec<_>>()).filter(|names| !names.is_empty())
    }

    /// Fills in the finish, the outcome and the error. `record` has its notes already.
    pub(super) fn judge(
        &mut self,
        ending: EndReason,
        status: Option<u16>,
        config: &MeasureConfig,
        record: &mut Record,
    ) {
        let reasons = || self.choices.iter().filter_map(|choice| choice.finish_reason.as_deref());
        record.finish_reasons = reasons().map(Into::into).collect();
        record.finish = self.choices.iter().filter_map(Choice::finish).max();
        // llama-server's Responses API calls every reply completed.
        if record.api == Api::OpenAiResponses && record.finish == Some(Finish::Stop) {
            record.finish =
                Some(if self.hit_limit(record) { Finish::Length } else { Finish::Stop });
        }
        if let Some(failure) = reasons().find(|reason| is_failure(reason)) {
            self.error.get_or_insert_default().kind.get_or_insert_with(|| failure.to_owned());
        }

        let had_it_all = self.evidence.saw_last_event || self.all_choices_finished();
        record.outcome = match ending.outcome(status) {
            outcome @ (Outcome::HttpError | Outcome::Redirected) => outcome,
            _ if self.error.is_some() => Outcome::StreamError,
            Outcome::Cancelled if !had_it_all => Outcome::Cancelled,
            Outcome::Completed | Outcome::Cancelled => self.judge_body(status, config, record),
            failed => failed,
        };
        if record.outcome != Outcome::Redirected {
            record.error = self.error.take().map(|error| *error).or(record.error.take());
        }
    }

    /// The outcome of a response that nothing interrupted, and that reported no error.
    fn judge_body(
        &self,
        status: Option<u16>,
        config: &MeasureConfig,
        record: &mut Record,
    ) -> Outcome {
        let (evidence, events) = (&self.evidence, self.progress.output_events);
        let has_image = self.modality == Modality::Image && evidence.opaque_output;
        if record.streamed && (events > 0 || has_image) {
            let all_finished = self.choices.iter().all(|it| it.finished || it.events == 0);
            let has_end = evidence.saw_last_event
                || evidence.ends_unmarked
                || evidence.missed_after == Some(events)
                || self.counts.closed_the_stream(events)
                || (all_finished && !self.choices.is_empty());
            if has_end || !config.require_finish {
                return Outcome::Completed;
            }
            record.error.get_or_insert_default().code = Some("ended_early".into());
            return Outcome::Truncated;
        }
        let said_something = events > 0
            || evidence.missed_after.is_some()
            || (evidence.opaque_output && !record.streamed)
            || self.choices.iter().any(|choice| choice.finished)
            || [Note::Background, Note::UnknownFormat].iter().any(|&it| record.notes.contains(it));
        match status {
            Some(200..300) if said_something => Outcome::Completed,
            _ => Outcome::Malformed,
        }
    }

    fn hit_limit(&self, record: &Record) -> bool {
        let choices = self.choices.len().max(1) as u64;
        let limit = record.context.parameters.max_tokens.filter(|&limit| limit > 0);
        limit.is_some_and(|limit| counted_tokens(record) >= Some(limit.saturating_mul(choices)))
    }

    /// Adds the notes that mark a broken reply. In doubt it adds none, since people gate on them.
    pub(super) fn note_broken(&self, record: &mut Record) {
        let evidence = &self.evidence;
        let unread = evidence.missed || evidence.unchecked || self.choices_overflowed;
        let has_text = matches!(self.modality, Modality::Text | Modality::Transcript);
        if unread || !has_text || record.notes.contains(Note::UnknownFormat) {
            return;
        }
        let choices = self.choices.len().max(1) as u64;
        let tokens = record.output_tokens.unwrap_or(0).saturating_sub(self.counts.extra_output());
        // vLLM says `tool_calls` also of a call that the limit cut short.
        let hit_limit = self.hit_limit(record);
        let completed = record.outcome == Outcome::Completed;

        for choice in &self.choices {
            let finish = if hit_limit { Some(Finish::Length) } else { choice.finish() };
            let finish = finish.or(Some(Finish::Stop)).filter(|_| completed);
            record.notes.extend(choice.checks.notes(finish));
        }
        if record.finish_reasons.iter().any(|reason| reason == "repetition") {
            record.notes.insert(Note::Repetition);
        }

        // A probe asks for one token, and a turn that the server pauses is yet to be answered.
        let is_probe = (record.output_tokens.is_some() && tokens <= choices)
            || record.context.parameters.max_tokens == Some(1);
        if !completed
            || is_probe
            || evidence.opaque_output
            || record.finish == Some(Finish::ContentFilter)
            || record.finish_reasons.iter().any(|it| is_pause(it))
        {
            return;
        }
        let has_ids = self.choices.iter().any(|choice| choice.ids > 0);
        if self.progress.output_events == 0 && counted_tokens(record).is_some() && !has_ids {
            record.notes.insert(Note::EmptyReply);
        }
        let reasoned_unseen = choices == 1 && record.reasoning_tokens > Some(0);
        let is_unanswered = |choice: &Choice| {
            (choice.reasoning_events > 0 || reasoned_unseen) && !choice.has_answer()
        };
        if self.choices.iter().any(is_unanswered) {
            record.notes.insert(Note::NoAnswer);
        }
    }
}

fn counted_tokens(record: &Record) -> Option<u64> {
    record.output_tokens.filter(|_| record.token_source != Some(TokenSource::Events))
}
