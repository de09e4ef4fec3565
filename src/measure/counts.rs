//! Settles on the token counts, from the best source that the stream offered.

use super::choice::Choice;
use crate::dialect::{Event, Usage};
use crate::record::{PromptCounts, Record, TokenSource};

#[derive(Debug, Default)]
pub struct UsageTracker {
    usage: Usage,
    /// The counts that came before any output, which only the prompt can have had a part in.
    opening: Option<Box<PromptCounts>>,
    /// Each report was one choice's.
    per_choice: bool,
    /// The sum of the reports that came in events of their own, with no choice.
    standalone: Option<u32>,
    /// The output events that had come when the output count last did.
    events_covered: u64,
    /// Counts came beside output, so the server reports them all along.
    is_running: bool,
    /// The latest output count is the kind that a server sends once the model has finished.
    is_closing: bool,
}

impl UsageTracker {
    pub fn update(&mut self, event: &Event<'_>, output_events: u64) {
        self.usage.update(event.usage);
        let is_whole = |it: &PromptCounts| it.input > Some(0) && self.usage.cache_apart;
        if self.opening.is_none() && output_events == 0 && !event.whole && !event.has_finish() {
            self.opening = Some(counts_of(&self.usage)).filter(is_whole).map(Box::new);
        }
        let has_output = event.has_output();
        let was_running = self.is_running;
        self.is_running |= has_output;
        let Some(output) = event.usage.output_total() else { return };
        let begins_to_run = has_output && output_events == 1;
        self.is_closing =
            output > 0 && (event.deltas.is_empty() || !(was_running || begins_to_run));
        self.events_covered = output_events;
        self.per_choice = event.usage_is_per_choice;
        if event.deltas.is_empty() {
            let sum = u64::from(self.standalone.unwrap_or(0)) + output;
            self.standalone = Some(sum.try_into().unwrap_or(u32::MAX));
        }
    }

    /// The prompt's own counts, if the reply's hold more. A server that runs a tool calls the model
    /// again, and adds that call's input.
    pub fn of_prompt(&self, has_server_tool: bool) -> Option<PromptCounts> {
        let total = counts_of(&self.usage);
        let extra = self.usage.extra_input.filter(|&tokens| tokens > 0).map(u64::from);
        match (self.opening.as_deref(), extra) {
            (Some(&opening), _) => {
                let is_larger = total.input > opening.input;
                (is_larger && (opening.cached.is_some() || has_server_tool)).then_some(opening)
            }
            (_, Some(extra)) => {
                Some(PromptCounts { input: total.input.map(|it| it - extra), ..total })
            }
            _ => has_server_tool.then_some(PromptCounts { input: None, ..total }),
        }
    }

    pub fn closed_the_stream(&self, output_events: u64) -> bool {
        self.is_closing && self.events_covered == output_events
    }

    /// The part of the output count that went into something other than the reply.
    pub fn extra_output(&self) -> u64 {
        self.usage.extra_output.unwrap_or(0).into()
    }

    pub fn denies_reasoning(&self) -> bool {
        self.usage.reasoning == Some(0)
    }

    /// Whether a count beside a choice is that choice's own. Gemini's is of all its candidates.
    pub fn are_own(&self, choices: &[Choice]) -> bool {
        choices.len() == 1 || !self.usage.reasoning_apart
    }

    /// `record` has its counts of events already. `per_prompt` choices in a row share a prompt.
    pub fn fill(&self, choices: &[Choice], per_prompt: u32, record: &mut Record) {
        let events = record.output_events.unwrap_or(0);
        let unsummed = self.is_unsummed(choices, events);
        let usage = unsummed.then(|| sum_of(choices, per_prompt)).flatten().unwrap_or(self.usage);
        let PromptCounts { input, cached } = counts_of(&usage);
        (record.input_tokens, record.cached_input_tokens) = (input, cached);
        record.cache_write_tokens = usage.cache_creation.map(u64::from);
        // Servers that do not count reasoning say 0, also while they send it.
        let sent_none = choices.iter().all(|choice| choice.reasoning_events == 0);
        record.reasoning_tokens = usage.reasoning.filter(|&n| n > 0 || sent_none).map(u64::from);

        let ids = choices.iter().try_fold(0, |sum, choice| {
            (!choice.ids_missing).then_some(sum + u64::from(choice.ids))
        });
        let sources = [
            (self.reported(&usage, unsummed, events), TokenSource::Usage),
            (ids.filter(|&ids| ids > 0), TokenSource::TokenIds),
            (record.output_events.filter(|&events| events > 0), TokenSource::Events),
        ];
        (record.output_tokens, record.token_source) =
            sources.into_iter().find_map(|(count, source)| Some((count?, source))).unzip();
    }

    /// The server's count of the output, unless it cannot cover the events that were seen.
    fn reported(&self, usage: &Usage, unsummed: bool, events: u64) -> Option<u64> {
        // llama.cpp reports each choice in an event of its own, which names none.
        let standalone = self.standalone.filter(|_| unsummed).map(u64::from);
        // The latest report is the larger when it came beside several choices, as their sum.
        let tokens = usage.output_total().max(self.usage.output_total()).max(standalone)?;
        let outdated = events > self.events_covered && tokens < events;
        (!outdated && (tokens > 0 || events == 0)).then_some(tokens)
    }

    /// Whether the server reported on several choices one by one, and never on all together.
    fn is_unsummed(&self, choices: &[Choice], events: u64) -> bool {
        // Running usage is per choice, and the stream may end before the sum comes.
        let ran_from_start = |choice: &Choice| choice.events == 0 || choice.first.tokens.is_some();
        // TGI ends each choice with its own usage, just where other servers put the sum.
        let too_few_for_a_sum = self.usage.output_total().is_some_and(|tokens| tokens < events);
        let beside_each = || too_few_for_a_sum || choices.iter().all(ran_from_start);
        choices.len() > 1
            && self.are_own(choices)
            && (self.per_choice || self.standalone.is_none() && beside_each())
    }
}

fn counts_of(usage: &Usage) -> PromptCounts {
    PromptCounts {
        input: usage.input.and(usage.input_total()),
        cached: usage.cached.map(u64::from),
    }
}

fn sum_of(choices: &[Choice], per_prompt: u32) -> Option<Usage> {
    let (mut sum, mut last_prompt) = (None::<Usage>, None);
    for choice in choices {
        let Some(own) = choice.usage.as_deref() else { continue };
        let prompt = Some(choice.index / per_prompt);
        sum.get_or_insert_default().add(own, last_prompt != prompt);
        last_prompt = prompt;
    }
    sum
}
