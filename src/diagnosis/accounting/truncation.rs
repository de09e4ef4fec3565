//! Finds the prompts that a server cut to fit its context without saying so, as Ollama does.
//!
//! The only sign is an input count that is too low for the text. Bytes alone do not show that, since
//! a token can have one or sixty. But a word is never less than a token.

use std::num::NonZeroUsize;

use lru::LruCache;

use crate::record::{
    Api, Note, Outcome, Prefix, PrefixVerdict, PromptText, Record, ServerKind, SpanId,
};

const MAX_PROMPTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// The counting of words is rough, so the tokens must be this much fewer.
const MAX_TOKENS_PER_WORD: f64 = 0.75;
const MIN_WORDS: u64 = 200;
const MIN_ADDED_WORDS: u64 = 16;
/// The smallest context has twice this many tokens.
const MIN_CONTEXT_TOKENS: u64 = 256;
/// An older log has no count of words. Prose has a word in fewer bytes than this.
const MAX_BYTES_PER_WORD: u64 = 8;
/// Typical of English.
const TOKENS_PER_BYTE: f64 = 0.23;
/// An estimate of a whole prompt is off by less than this share.
const MAX_ESTIMATE_ERROR: f64 = 0.15;

#[derive(Clone, Copy)]
struct Prompt {
    text: PromptText,
    /// False for an older log, whose bytes may be an image's.
    has_counted_words: bool,
    counted: u64,
    /// An estimate of its tokens if it was cut.
    whole: Option<u64>,
}

pub struct Truncations {
    /// The latest prompts, which a next turn may extend.
    prompts: LruCache<SpanId, Prompt>,
    latest: Option<Prompt>,
    /// Whether the counts have followed the prompts' lengths, as a stub's do not.
    has_true_counts: bool,
}

impl Default for Truncations {
    fn default() -> Self {
        Self { prompts: LruCache::sparse(MAX_PROMPTS), latest: None, has_true_counts: false }
    }
}

impl Truncations {
    /// Marks the record if its prompt was cut.
    pub fn check(&mut self, record: &mut Record) {
        let Some((text, counted)) = text_of(record).zip(record.input_tokens) else { return };
        let server = ServerKind::of(record);
        // The others refuse a prompt that is too long.
        let may_cut = matches!(server, ServerKind::Ollama | ServerKind::Unknown)
            && record.outcome == Outcome::Completed
            && record.context.prompt_counts.is_none();
        if !may_cut {
            return;
        }
        let has_counted_words = record.context.prompt_text.is_some();
        let mut prompt = Prompt { text, has_counted_words, counted, whole: None };
        let previous = self.extended_by(record, counted);
        let latest = self.latest.replace(prompt);
        self.has_true_counts |= matches!(record.api, Api::OllamaChat | Api::OllamaGenerate)
            || latest.is_some_and(|it| it.counted < counted && it.text.bytes < text.bytes);

        let is_at_limit = is_limit(counted, record.context.parameters.context_size);
        let is_limit_again = latest.is_some_and(|it| {
            it.counted == counted && it.text.bytes.abs_diff(text.bytes) > 2 * MIN_CONTEXT_TOKENS
        });
        let is_credible = self.has_true_counts
            && (server == ServerKind::Ollama
                || previous.is_some_and(|it| prompt.could_fill_context_after(it)));
        let lacks_words = has_counted_words
            && text.words >= MIN_WORDS
            && (counted as f64) < MAX_TOKENS_PER_WORD * text.words as f64;
        let is_cut = is_at_limit && (text.words >= counted || is_limit_again)
            || is_credible && (lacks_words || previous.is_some_and(|it| prompt.fell_behind(it)));
        if is_cut {
            let whole = prompt.estimate_whole(previous).max(counted + 1);
            prompt.whole = Some(whole);
            mark(record, whole - counted);
        }
        self.prompts.push(record.span_id, prompt);
    }

    /// The previous turn, if this prompt holds all of it.
    fn extended_by(&mut self, record: &Record, counted: u64) -> Option<Prompt> {
        let (id, prefix) = (record.session.as_ref()?.previous_span_id?, record.prefix.as_ref()?);
        let previous = self.prompts.pop(&id)?;
        let is_whole = prefix.reusable_tokens >= Some(previous.counted.min(counted));
        (prefix.shared_with == Some(id) && is_whole).then_some(previous)
    }
}

impl Prompt {
    /// Whether the count grew by far less than the added text needs.
    fn fell_behind(self, previous: Self) -> bool {
        let added = self.text.words.saturating_sub(previous.text.words);
        let before = previous.whole.map_or(0.0, |it| it as f64 * (1.0 - MAX_ESTIMATE_ERROR));
        let growth = if self.has_counted_words { added as f64 / 2.0 } else { 1.0 };
        // A chat that has its history back gains at least half of what was cut.
        let if_restored = previous.whole.map_or(0, |whole| {
            self.estimate_whole(Some(previous)).saturating_sub((whole - previous.counted) / 2)
        });
        let least = (before.max(previous.counted as f64) + growth).max(if_restored as f64);
        let has_grown = added >= MIN_ADDED_WORDS || previous.whole.is_some();
        has_grown && !previous.text.has_reasoning && (self.counted as f64) < least
    }

    /// A gateway may count only the uncached part of a prompt, which is about what was added.
    fn could_fill_context_after(self, previous: Self) -> bool {
        let added = self.text.bytes.saturating_sub(previous.text.bytes);
        self.counted >= MIN_CONTEXT_TOKENS.max(previous.counted / 3)
            && !(added / 8..=added / 2 + 32).contains(&self.counted)
    }

    fn estimate_whole(self, previous: Option<Self>) -> u64 {
        let by_bytes = self.text.bytes as f64 * TOKENS_PER_BYTE;
        let by_previous = previous.map(|previous| {
            let tokens = previous.whole.unwrap_or(previous.counted) as f64;
            // A template's own tokens make a short prompt look dense.
            let rate = tokens / previous.text.bytes.max(1) as f64;
            let rate = if tokens >= MIN_CONTEXT_TOKENS as f64 { rate } else { TOKENS_PER_BYTE };
            tokens + rate.min(1.0) * self.text.bytes.saturating_sub(previous.text.bytes) as f64
        });
        (by_previous.unwrap_or(by_bytes) as u64).max(self.text.words)
    }
}

/// `None` if the text is unknown, or if the proxy has judged this record with more than it stored.
fn text_of(record: &Record) -> Option<PromptText> {
    if record.breakdown.is_some() {
        return None;
    }
    let is_older = record.context.held.is_none();
    let by_body = PromptText {
        bytes: record.request_bytes,
        words: record.request_bytes / MAX_BYTES_PER_WORD,
        has_reasoning: record.reasoning_events > Some(0) || record.reasoning_tokens > Some(0),
    };
    // Without the words, only a server that is known to cut is suspected.
    let by_body = (is_older && ServerKind::of(record) == ServerKind::Ollama).then_some(by_body);
    record.context.prompt_text.or(by_body)
}

/// Ollama cuts a single long message to its context, or to half of that and two tokens.
fn is_limit(counted: u64, context_size: Option<u64>) -> bool {
    let contexts = [counted, counted.saturating_add(1)].into_iter();
    let doubled = [2, 3].map(|kept| counted.saturating_sub(kept).saturating_mul(2));
    counted >= MIN_CONTEXT_TOKENS
        && contexts.chain(doubled).any(|it| context_size.map_or(it.is_power_of_two(), |n| n == it))
}

/// The text that remains has moved, so no cache could have served it.
fn mark(record: &mut Record, cut: u64) {
    record.cut_input_tokens = Some(cut);
    record.notes.insert(Note::ContextTruncated);
    let cached = record.cached_input_tokens.unwrap_or(0);
    let is_void = |it: &&mut Prefix| {
        matches!(it.verdict, PrefixVerdict::NotReused | PrefixVerdict::Unreported)
    };
    if let Some(prefix) = record.prefix.as_mut().filter(is_void) {
        (prefix.verdict, prefix.reason) = (PrefixVerdict::New, None);
        (prefix.reusable_tokens, prefix.missed_tokens) = (Some(cached), Some(0));
        record.notes.set(Note::CacheNotReused, false);
    }
}
