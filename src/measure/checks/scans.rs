//! Checks the long strings of a reply that is not streamed.
//!
//! Only the start of each is kept, and what a string is shows only when the reply is read at its
//! end. So each goes through every check, and the results wait in its place.

use std::sync::Arc;

use super::markup::MarkupScanner;
use super::repetition::LoopDetector;
use crate::measure::tags::{Classification, ReasoningTags, TagScanner};
use crate::tap::{JsonValidator, ProseListener, Text, TextAssembler};

/// A reply with more long strings than this is not checked.
const MAX_SCANS: usize = 64;

#[derive(Debug, Default)]
pub struct TextScan {
    pub tags: TagScanner,
    pub class: Classification,
    pub(super) loops: LoopDetector,
    pub(super) markup: MarkupScanner,
    pub(super) json: JsonValidator,
}

#[derive(Debug)]
pub struct TextScans {
    tags: Arc<ReasoningTags>,
    offers_tools: bool,
    assembler: TextAssembler,
    current: TextScan,
    /// By where the string begins: in the reduced reply, and in memory once that is located.
    finished: Vec<(usize, TextScan)>,
    overflowed: bool,
}

impl TextScans {
    pub fn new(tags: Arc<ReasoningTags>, offers_tools: bool) -> Self {
        let (assembler, current) = Default::default();
        Self { tags, offers_tools, assembler, current, finished: Vec::new(), overflowed: false }
    }

    /// Ties the results to `reply`, of which the texts in its event are slices.
    pub fn locate(&mut self, reply: &[u8]) {
        self.finished.iter_mut().for_each(|(start, _)| *start += reply.as_ptr().addr());
    }

    /// `None` for a text that was kept whole.
    pub(in crate::measure) fn of(&self, text: Text<'_>) -> Option<&TextScan> {
        let found = self.finished.iter().find(|(start, _)| *start == text.0.as_ptr().addr());
        found.map(|(_, scan)| scan)
    }

    pub fn overflowed(&self) -> bool {
        self.overflowed
    }
}

impl ProseListener for TextScans {
    fn feed(&mut self, bytes: &[u8]) {
        let scan = &mut self.current;
        scan.loops.feed(bytes);
        self.assembler.feed(bytes, |text| {
            let class = scan.tags.scan(text, &self.tags);
            scan.class.merge(class);
            scan.json.feed(text.chars());
            if self.offers_tools {
                scan.markup.feed(text, class);
            }
        });
    }

    fn end(&mut self, start: usize) {
        let scan = std::mem::take(&mut self.current);
        self.assembler = TextAssembler::default();
        match self.finished.len() {
            ..MAX_SCANS => self.finished.push((start, scan)),
            _ => self.overflowed = true,
        }
    }
}
