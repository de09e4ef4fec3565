//! Joins the logs of several processes, each of which saw only some turns of a conversation.
//!
//! One pass gathers a few facts about each request. These are put in order of their start and
//! compared as one process would have. Later passes then read the records with the corrections.

mod prefixes;
mod request;
mod turns;

use std::collections::HashMap;

use indicatif::ProgressBar;

use self::prefixes::PrefixJoin;
use self::request::JoinedRequest;
use self::turns::TurnJoin;
use super::diagnostic::print_diagnostic;
use super::error::ReportError;
use super::log::LogSource;
use crate::analysis::note_for;
use crate::record::{Note, Prefix, Record, Session, SpanId};

/// A request takes up to 2 KiB, with its hashes and its correction.
const MAX_JOINED_REQUESTS: usize = 250_000;

struct Correction {
    session: Option<Session>,
    prefix: Option<Prefix>,
}

/// What the joined logs show, where that differs from what a request's own process saw.
#[derive(Default)]
pub struct Corrections(HashMap<SpanId, Box<Correction>>);

impl Corrections {
    /// There are none if one process wrote all the logs, or if they can be read only once.
    pub fn find(sources: &[LogSource]) -> Result<Self, ReportError> {
        if sources.iter().any(|source| source.bytes.is_none()) || !have_several_writers(sources) {
            return Ok(Self::default());
        }
        let (mut requests, mut left_out) = (Vec::new(), 0_u64);
        for source in sources {
            source.read(&ProgressBar::hidden(), |record| match JoinedRequest::new(record) {
                Some(_) if requests.len() == MAX_JOINED_REQUESTS => left_out += 1,
                request => requests.extend(request),
            })?;
        }
        if left_out > 0 {
            let text = format!(
                "only the first {MAX_JOINED_REQUESTS} requests are joined across processes; the \
                 other {left_out} keep the session and the prefix verdict of their own process"
            );
            print_diagnostic("warning", &text);
        }
        Ok(Self::of(requests))
    }

    fn of(mut requests: Vec<JoinedRequest>) -> Self {
        requests.sort_unstable_by_key(|request| request.start);
        let (mut turns, mut prefixes) = (TurnJoin::default(), PrefixJoin::new(&requests));
        let mut corrections = HashMap::new();
        for position in 0..requests.len() {
            let (earlier, request) = (&requests[..position], &requests[position]);
            let previous = turns.previous(request, earlier);
            let session = previous.map(|previous| turns::continue_session(request, previous));
            let session = session.filter(|session| Some(session) != request.session.as_ref());
            let prefix = prefixes.revise(request, previous, earlier);
            if session.is_some() || prefix.is_some() {
                let correction = Correction { session: session.clone(), prefix };
                corrections.insert(request.span_id, Box::new(correction));
            }
            let request = &mut requests[position];
            request.session = session.or(request.session.take());
            turns.remember(request, position);
            prefixes.remember(position, &requests);
        }
        Self(corrections)
    }

    pub fn apply(&self, record: &mut Record) {
        let Some(correction) = self.0.get(&record.span_id) else { return };
        let Correction { session, prefix } = &**correction;
        record.session = session.clone().or(record.session.take());
        if let Some(prefix) = prefix {
            let others = record.notes.iter();
            let others =
                others.filter(|it| !matches!(it, Note::PromptChanged | Note::CacheNotReused));
            let note = note_for(prefix.verdict, prefix.missed_tokens.unwrap_or(0));
            record.notes = others.chain(note).collect();
            let hashes = record.prefix.take().and_then(|own| own.hashes);
            record.prefix = Some(Prefix { hashes, ..prefix.clone() });
        }
    }
}

/// Looks for two keys in each line's text, which takes far less time than parsing it.
fn have_several_writers(sources: &[LogSource]) -> bool {
    let finders = [r#""instance""#, r#""pid""#].map(memchr::memmem::Finder::new);
    let mut first: Option<[Vec<u8>; 2]> = None;
    let mut is_another = |line: &[u8]| {
        let [Some(instance), Some(pid)] = finders
            .each_ref()
            .map(|finder| line[finder.find(line)?..].split(|byte| b",}".contains(byte)).next())
        else {
            return false;
        };
        *first.get_or_insert_with(|| [instance.to_vec(), pid.to_vec()]) != [instance, pid]
    };
    sources.iter().any(|source| source.any_line(&mut is_another))
}
