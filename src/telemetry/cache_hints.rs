//! One console hint for each cause of prefix-cache misses.

use std::collections::HashSet;

use crate::record::{Note, Record};
use crate::stats::{MissCause, explain_prefix};
use crate::text::printable;

#[derive(Default)]
pub struct CacheHints(HashSet<MissCause>);

impl CacheHints {
    /// A hint for the first substantial miss with each cause.
    pub fn hint(&mut self, record: &Record) -> Option<String> {
        let prefix = record.prefix.as_ref()?;
        let is_substantial =
            [Note::PromptChanged, Note::CacheNotReused].iter().any(|&it| record.notes.contains(it));
        MissCause::of(record).filter(|&cause| is_substantial && self.0.insert(cause))?;
        let from = record.client.as_ref().map(|client| format!(" from {}", printable(client)));
        Some(format!(
            "{}.\nThis was a request{} to {} ({}, span {}). Later ones get only a note.",
            explain_prefix(record)?,
            from.unwrap_or_default(),
            printable(record.model().unwrap_or("the model")),
            prefix.verdict,
            record.span_id,
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{ChangeKind, ChangedIn, Prefix, PrefixVerdict};
    use crate::telemetry::fixtures::completed;

    #[test]
    fn each_cause_is_explained_once_and_only_when_it_cost_much() {
        let (mut hints, mut record) = (CacheHints::default(), completed("m"));
        record.prefix = Some(Prefix {
            missed_tokens: Some(8140),
            changed_in: Some(ChangedIn::System),
            changed_index: Some(0),
            changed_at: Some(0),
            change: Some(ChangeKind::Edited),
            ..Prefix::new(PrefixVerdict::PromptChanged)
        });
        assert_eq!(hints.hint(&record), None);
        record.notes.insert(Note::PromptChanged);
        assert_eq!(
            hints.hint(&record).unwrap().lines().next().unwrap(),
            "the system prompt changed within its first 1 KiB, which cost about 8,140 cached \
             tokens; keep the system prompt fixed, and move what varies to the end."
        );
        assert_eq!(hints.hint(&record), None);
        record.prefix.as_mut().unwrap().changed_in = Some(ChangedIn::Tools);
        assert!(hints.hint(&record).unwrap().contains("the tool at index 0"));
    }
}
