//! Loads tokenizers, and counts a reply's text with them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tokenizers::Tokenizer;

use crate::config::Measure;
use crate::measure::{ReasoningTags, TpotWindow, Transcript, reasoning_length};
use crate::record::{Record, TokenSource};
use crate::tap::{BoundedBuf, MemoryReservation};
use crate::text::{clip, printable};

#[derive(Debug, thiserror::Error)]
pub enum TokenizerError {
    #[error("cannot read the tokenizer {}: {cause}", .file.display())]
    Read { file: PathBuf, cause: std::io::Error },
    #[error("{} is not a Hugging Face tokenizer.json: {cause}", .file.display())]
    Parse { file: PathBuf, cause: String },
    #[error("cannot start the tokenizer's thread: {0}")]
    Thread(std::io::Error),
}

/// A reply's text, on its way to the tokenizer.
pub struct TokenizerJob {
    text: Transcript,
    window: TpotWindow,
    /// The total is known, and only the reasoning's share is not.
    reasoning_only: bool,
    /// Keeps the text charged to the tap's memory for as long as it waits.
    _memory: MemoryReservation,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct TokenCounts {
    all: u64,
    reasoning: u64,
}

impl TokenizerJob {
    /// `None` if the server has already said all that a tokenizer could.
    pub fn of(
        record: &Record,
        text: Transcript,
        window: TpotWindow,
        memory: MemoryReservation,
    ) -> Option<Self> {
        let may_reason = record.reasoning_events != Some(0) && window.covers_reasoning();
        let reasoning_only =
            record.token_source.is_some_and(|source| source != TokenSource::Events);
        let useful = !reasoning_only || (record.reasoning_tokens.is_none() && may_reason);
        (useful && !text.is_empty()).then_some(Self {
            text,
            window,
            reasoning_only,
            _memory: memory,
        })
    }

    pub(super) fn apply(self, counted: TokenCounts, record: &mut Record) {
        if !self.reasoning_only {
            record.output_tokens = Some(counted.all);
            record.token_source = Some(TokenSource::Tokenizer);
        }
        if record.reasoning_tokens.is_none() && counted.reasoning > 0 {
            record.reasoning_tokens = record.output_tokens.min(Some(counted.reasoning));
        }
        record.tpot_ms = self.window.tpot(record);
    }
}

pub struct Tokenizers {
    /// A file that several models share is loaded once.
    by_file: BTreeMap<PathBuf, Tokenizer>,
    by_model: BTreeMap<String, PathBuf>,
    default: Option<PathBuf>,
    tags: ReasoningTags,
}

impl Tokenizers {
    pub fn load(measure: &Measure) -> Result<Option<Self>, TokenizerError> {
        let mut by_file = BTreeMap::new();
        for file in measure.tokenizer.iter().chain(measure.tokenizers.values()) {
            if !by_file.contains_key(file) {
                by_file.insert(file.clone(), load(file)?);
            }
        }
        Ok((!by_file.is_empty()).then(|| Self {
            by_file,
            by_model: measure.tokenizers.clone(),
            default: measure.tokenizer.clone(),
            tags: ReasoningTags::new(&measure.think_tags),
        }))
    }

    pub fn of(&self, record: &Record) -> Option<&Tokenizer> {
        let mut models = [&record.request_model, &record.response_model].into_iter().flatten();
        let file =
            models.find_map(|model| self.by_model.get(model.as_str())).or(self.default.as_ref());
        self.by_file.get(file?)
    }

    pub fn count(&self, tokenizer: &Tokenizer, job: &TokenizerJob) -> Option<TokenCounts> {
        let mut counted = TokenCounts::default();
        for choice in &job.text.choices {
            let separated = !choice.reasoning.is_empty();
            let tagged = reasoning_length(text(&choice.content)?, separated, &self.tags);
            let parts =
                [(&choice.reasoning, usize::MAX), (&choice.content, tagged), (&choice.other, 0)];
            for (held, reasoning_end) in parts {
                if held.is_empty() || (job.reasoning_only && reasoning_end == 0) {
                    continue;
                }
                let tokens = tokenizer.encode(text(held)?, false).ok()?;
                // A token that takes in the space before the answer's first word is the answer's.
                let reasoning = tokens
                    .get_offsets()
                    .iter()
                    .filter(|(start, end)| *start < reasoning_end && *end <= reasoning_end);
                counted.reasoning += reasoning.count() as u64;
                counted.all += tokens.len() as u64;
            }
        }
        Some(counted).filter(|counted| counted.all > 0)
    }
}

fn text(held: &BoundedBuf) -> Option<&str> {
    str::from_utf8(held.bytes()?).ok()
}

fn load(file: &Path) -> Result<Tokenizer, TokenizerError> {
    // A model's folder is as good as the file in it.
    let file = if file.is_dir() { file.join("tokenizer.json") } else { file.to_owned() };
    let bytes = match std::fs::read(&file) {
        Ok(bytes) => bytes,
        Err(cause) => return Err(TokenizerError::Read { file, cause }),
    };
    let invalid = |cause: tokenizers::Error| TokenizerError::Parse {
        file: file.clone(),
        cause: printable(clip(&cause.to_string(), 200)).into_owned(),
    };
    let json = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
    let mut tokenizer = Tokenizer::from_bytes(json).map_err(invalid)?;
    // Files made for training cut or pad every text to one length.
    tokenizer.with_padding(None).with_truncation(None).map_err(invalid)?;
    Ok(tokenizer)
}
