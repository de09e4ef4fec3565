//! Requests that gave their clients nothing.

use super::{Words, culprit, place, roughly, span};
use crate::diagnosis::case::Case;
use crate::diagnosis::entry::Entry;
use crate::diagnosis::samples::{commonest, median, ranked};
use crate::record::Outcome;
use crate::stats::units::count;
use crate::stats::{NoteHelp, OutcomeHelp};
use crate::stats::{Remedy, advice};
use crate::text::clip;

const MAX_LISTED: usize = 3;
const MAX_TYPE_BYTES: usize = 64;

/// Like "status 503 overloaded_error".
fn failure(entry: &Entry) -> String {
    let kind = entry.error.as_ref().and_then(|error| error.kind.as_ref().or(error.code.as_ref()));
    let what = match (entry.outcome, entry.status) {
        (Outcome::HttpError, Some(status)) => format!("status {status}"),
        (outcome, _) => outcome.to_string(),
    };
    let is_news = |kind: &&String| !what.ends_with(kind.as_str()) && !kind.ends_with(&what);
    kind.filter(is_news)
        .map_or(what.clone(), |kind| format!("{what} {}", clip(kind, MAX_TYPE_BYTES)))
}

/// The commonest first.
fn failures(case: &Case) -> String {
    let all = ranked(case.victims().map(|(entry, weight)| (failure(entry), weight)));
    if let [(only, _)] = &all[..] {
        return only.clone();
    }
    let listed = all
        .iter()
        .take(MAX_LISTED)
        .map(|(what, n)| format!("{what} ({})", count(n.round() as u64)));
    let more = if all.len() > MAX_LISTED { ", and others" } else { "" };
    format!("{}{more}", Vec::from_iter(listed).join(", "))
}

fn repeats(case: &Case) -> Option<String> {
    let repeats: f64 = case.victims().filter(|it| it.0.is_repeat).map(|it| it.1).sum();
    (repeats >= 2.0).then(|| format!("{} of them were retries.", count(repeats.round() as u64)))
}

pub fn errors(case: &Case) -> Words {
    let kinds = case.victims().map(|(entry, weight)| ((entry.outcome, entry.status), weight));
    let action = match commonest(kinds).map(|it| it.0) {
        Some((Outcome::HttpError, Some(401 | 403))) => {
            "Check the client's API key and its permissions."
        }
        Some((Outcome::HttpError, Some(404))) => {
            "Check the model name and the path that the client sends."
        }
        Some((Outcome::HttpError, Some(..500))) => {
            "The server refuses these requests as they are, so check their parameters and the length of their prompts."
        }
        Some((Outcome::HttpError, _)) => {
            "Look in the log of the server, or of its gateway, at those times."
        }
        Some((Outcome::Unreachable, _)) if case.until.is_some() => {
            "The server is back, so look in its log for a crash or a restart at that time."
        }
        Some((outcome, _)) => OutcomeHelp::from(outcome).action,
        None => "",
    };
    Words::new(format!("failed with {}", failures(case)), [place(case), repeats(case)], action)
}

pub fn rate_limited(case: &Case) -> Words {
    let who = match case.culprit {
        Some(group) if group.is_sender() => {
            culprit(case, |name| format!("Most of the added load is from {name}."))
        }
        _ => place(case),
    };
    let event = format!("hit a rate limit, with {}", failures(case));
    let limits = || {
        case.victims().filter_map(|(entry, weight)| Some((entry.rate_limit.as_deref()?, weight)))
    };
    let quotas = limits().filter_map(|(it, weight)| Some(((it.exhausted?, it.limit), weight)));
    let quota = commonest(quotas).map(|((quota, limit), _)| {
        let size = limit.map(|limit| format!(", which is {}", count(limit))).unwrap_or_default();
        format!(
            "The headers say that the limit on {} ran out{size}.",
            quota.name().replace('_', " ")
        )
    });
    let waits = limits().filter_map(|(it, _)| Some(it.retry_after_ms?.as_millis_f64()));
    let wait = median(waits).map(|wait| format!("Clients were asked to wait {}.", span(wait)));
    let action = match event.contains("insufficient_quota") {
        true => "The account's credit or quota is used up, so check its plan and billing.",
        false => advice(Remedy::RateLimit, case.server()),
    };
    Words::new(event, [quota, wait, who, repeats(case)], action)
}

pub fn broken(case: &Case) -> Words {
    let notes = commonest(
        case.victims().filter_map(|(entry, weight)| Some((entry.broken_note()?, weight))),
    );
    let Some((note, share)) = notes else { return Words::new("got a broken reply", [], "") };
    let often = if share < 1.0 { "most often " } else { "" };
    let NoteHelp { meaning, action } = NoteHelp::new(note, case.server());
    Words::new(
        format!("got a broken reply, {often}with the note {note}"),
        [Some(meaning.into()), place(case)],
        action,
    )
}

pub fn context_truncated(case: &Case) -> Words {
    let entries = || case.victims().map(|it| it.0);
    let cut = median(entries().map(|it| it.cut_tokens.into())).unwrap_or(0.0);
    let most = entries().map(|it| it.profile.input_tokens as u64).max().unwrap_or(0);
    let evidence = format!(
        "The server counted at most {} tokens, which is too few for their text, so the model missed an \
         estimated {} tokens of each.",
        count(most),
        roughly(cut)
    );
    Words::new(
        "had their prompt cut by the server, without an error",
        [Some(evidence), place(case)],
        advice(Remedy::LargerContext, case.server()),
    )
}

pub fn hangs(case: &Case) -> Words {
    let silence = median(case.victims().filter_map(|it| it.0.hang.map(f64::from))).unwrap_or(0.0);
    let event = format!("got no token for about {} until the client left", span(silence));
    Words::new(event, [place(case), repeats(case)], advice(Remedy::Hangs, case.server()))
}

pub fn timeouts(case: &Case) -> Words {
    let age = span(median(case.victims().map(|it| it.0.duration())).unwrap_or(0.0));
    let (whose, action) =
        match commonest(case.victims().map(|it| (it.0.outcome, it.1))).map(|it| it.0) {
            Some(Outcome::Cancelled) => (
                "the client, or a proxy before streamtap,",
                "Raise that timeout, or ask for shorter replies.",
            ),
            Some(Outcome::Timeout) => {
                ("streamtap", "Raise that setting under [timeouts] if such waits are normal.")
            }
            _ => (
                "the server, or a gateway behind streamtap,",
                "Raise that timeout, or stream the replies so that the connection is never idle.",
            ),
        };
    let evidence = format!("So {whose} very likely has a timeout of that length.");
    Words::new(
        format!("ended unfinished at the same age of {age}"),
        [Some(evidence), place(case)],
        action,
    )
}

pub fn retries(case: &Case) -> Words {
    let abandonment = &case.patterns.abandonment;
    let causes = || case.each().map(|(_, loss, _)| loss.cause);
    let timeout = median(causes().filter_map(|cause| abandonment.habits(cause).timeout));
    let age = timeout.or(median(causes().map(|cause| cause.duration.into()))).unwrap_or(0.0);
    let who =
        case.culprit.map_or("A client".into(), |group| group.describe().replacen("the", "The", 1));
    let when = if timeout.is_some() { "a timeout of" } else { "about" };
    let habit =
        format!("{who} gives up after {when} {}, and sends the same request again.", span(age));
    let others = Some(case.time_of_others()).filter(|&time| time >= 100.0);
    let others =
        others.map(|time| format!("Other requests lost about {} to that work.", span(time)));
    Words::new(
        "were abandoned and repeated, or held up by such work",
        [Some(habit), others],
        "Raise its timeout above the time that a reply takes, and make it wait between attempts.",
    )
}
