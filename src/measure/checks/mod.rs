//! Checks a choice's text for the signs of a broken reply, as it passes and without keeping it.

mod arguments;
mod markup;
mod repetition;
mod scans;

pub use self::scans::TextScans;

use self::arguments::ArgumentChecker;
use self::markup::MarkupScanner;
use self::repetition::LoopDetector;
use self::scans::TextScan;
use super::tags::Classification;
use crate::dialect::{OutputKind, OutputPart};
use crate::record::{Finish, Note};

#[derive(Debug, Default)]
pub struct ReplyChecks {
    loops: LoopDetector,
    markup: MarkupScanner,
    /// `None` until there is a tool call.
    arguments: Option<Box<ArgumentChecker>>,
}

impl ReplyChecks {
    /// `class` says how much of a part in the answer's field is reasoning.
    #[inline]
    pub fn add(&mut self, part: OutputPart<'_>, class: Classification, offers_tools: bool) {
        match part.kind {
            OutputKind::Media => return,
            OutputKind::Content if offers_tools => self.markup.feed(part.text, class),
            OutputKind::ToolName(index) => self.arguments().begin(index),
            OutputKind::Arguments(index) => self.arguments().call(index).feed(part.text.chars()),
            OutputKind::ToolInput => drop(self.arguments()),
            _ => {}
        }
        self.loops.feed(part.text.0.as_bytes());
    }

    /// Takes a part of a whole reply, whose text was checked before its kind was known.
    pub fn add_scanned(&mut self, kind: OutputKind, scan: &TextScan) {
        match kind {
            OutputKind::Media => return,
            OutputKind::Content => self.markup.merge(scan.markup),
            OutputKind::Arguments(index) => *self.arguments().call(index) = scan.json.clone(),
            _ => {}
        }
        self.loops = scan.loops.clone();
    }

    fn arguments(&mut self) -> &mut ArgumentChecker {
        self.arguments.get_or_insert_default()
    }

    /// `finish` is `None` unless the model itself, or a limit on its length, ended the reply.
    pub fn notes(&self, finish: Option<Finish>) -> impl Iterator<Item = Note> {
        let ended_freely = matches!(finish, Some(Finish::Stop | Finish::ToolCalls));
        let invalid = self.arguments.as_ref().is_some_and(|calls| calls.any_invalid());
        let signs = [
            (Note::InvalidToolCall, invalid && ended_freely),
            (Note::LeakedToolCall, self.markup.found() && self.arguments.is_none()),
            (Note::Repetition, self.loops.ends_in_loop(ended_freely)),
        ];
        signs.into_iter().filter_map(|(note, seen)| seen.then_some(note))
    }
}
