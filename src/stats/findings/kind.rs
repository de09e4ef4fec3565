//! The kinds of finding, and what each cost one request.

use crate::record::{ChangedIn, Micros, Note, Outcome, Prefix, PrefixVerdict, Record};
use crate::stats::hang;

/// Less than this is hard to notice in a stream.
const MIN_INTERFERENCE: Micros = Micros::from_millis(100);
/// A request waits for the current batch even on a server with room, so short waits are normal.
const MIN_QUEUE_TIME: Micros = Micros::from_millis(250);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingKind {
    Errors,
    Broken,
    Hangs,
    CacheMiss(PrefixVerdict),
    Interference,
    Queueing,
    ColdStart,
}

/// What tells the requests of one kind apart, and decides the advice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FindingCause {
    Outcome(Outcome),
    Note(Note),
    ChangedIn(ChangedIn),
}

#[derive(Default)]
pub(super) struct RequestCost {
    /// `None` when the record has nothing to estimate it from.
    pub time: Option<Micros>,
    pub missed_tokens: u64,
    pub cause: Option<FindingCause>,
}

impl FindingKind {
    pub const ALL: [Self; 9] = [
        Self::Errors,
        Self::Broken,
        Self::Hangs,
        Self::CacheMiss(PrefixVerdict::PromptChanged),
        Self::CacheMiss(PrefixVerdict::OtherReplica),
        Self::CacheMiss(PrefixVerdict::NotReused),
        Self::Interference,
        Self::Queueing,
        Self::ColdStart,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Errors => "errors",
            Self::Broken => "broken",
            Self::Hangs => "hangs",
            Self::CacheMiss(verdict) => verdict.name(),
            Self::Interference => "interference",
            Self::Queueing => "queueing",
            Self::ColdStart => "cold_start",
        }
    }

    /// The kinds of finding that count this request.
    pub fn of(record: &Record) -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|kind| kind.cost(record).is_some())
    }

    pub(super) fn cost(self, record: &Record) -> Option<RequestCost> {
        let delay = |time| RequestCost { time, ..RequestCost::default() };
        let wasted = |cause| RequestCost { cause: Some(cause), ..delay(Some(record.duration_ms)) };
        match self {
            Self::Errors => {
                record.outcome.is_error().then(|| wasted(FindingCause::Outcome(record.outcome)))
            }
            Self::Broken => {
                let note = Note::BROKEN.into_iter().find(|&note| record.notes.contains(note))?;
                Some(wasted(FindingCause::Note(note)))
            }
            Self::Hangs => hang(record).map(|silence| delay(Some(silence))),
            Self::CacheMiss(verdict) => {
                let prefix = record.prefix.as_ref().filter(|prefix| prefix.verdict == verdict)?;
                Some(RequestCost {
                    missed_tokens: prefix
                        .missed_tokens
                        .filter(|&n| n >= Prefix::SUBSTANTIAL_TOKENS)?,
                    time: record.missed_time(),
                    cause: prefix.changed_in.map(FindingCause::ChangedIn),
                })
            }
            Self::Interference => {
                let suffered = record.interference?.suffered_ms;
                (suffered >= MIN_INTERFERENCE).then(|| delay(Some(suffered)))
            }
            Self::Queueing => {
                let queued = record.server.queue_ms?;
                (queued >= MIN_QUEUE_TIME).then(|| delay(Some(queued)))
            }
            Self::ColdStart => {
                let loading = record.server.load_ms.or(record.ttft_ms);
                record.notes.contains(Note::ColdStart).then(|| delay(loading))
            }
        }
    }
}
