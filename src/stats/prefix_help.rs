//! A prefix verdict in plain words, for the console, the report and the live page.

use serde::Serialize;

use super::units::count;
use crate::record::{ChangeKind, ChangedIn, Prefix, PrefixVerdict};

/// Why prompts missed the cache. It is a closed set, so it can key a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct MissCause {
    pub verdict: PrefixVerdict,
    pub changed_in: Option<ChangedIn>,
}

impl MissCause {
    pub fn of(prefix: &Prefix) -> Option<Self> {
        let &Prefix { verdict, changed_in, .. } = prefix;
        verdict.is_miss().then_some(Self { verdict, changed_in })
    }

    pub fn title(self) -> &'static str {
        match (self.verdict, self.changed_in) {
            (PrefixVerdict::OtherReplica, _) => "Routed to another replica",
            (PrefixVerdict::NotReused, _) => "Not reused by the server",
            (_, Some(ChangedIn::Tools)) => "Tools changed",
            (_, Some(ChangedIn::System)) => "System prompt changed",
            (_, Some(ChangedIn::Message)) => "Earlier message changed",
            (_, Some(ChangedIn::Model)) => "Model changed",
            (_, None) => "Prompt changed",
        }
    }

    pub fn action(self) -> &'static str {
        match (self.verdict, self.changed_in) {
            (PrefixVerdict::OtherReplica, _) => {
                "route the turns of a session to one replica, or use a prefix-aware router"
            }
            (PrefixVerdict::NotReused, _) => {
                "check that the server's prefix cache is on, and is large enough and kept long \
                 enough, and that its chat template leaves earlier turns as they were"
            }
            (_, Some(ChangedIn::Tools)) => "send the same tools in the same order on every request",
            (_, Some(ChangedIn::Model)) => "keep a conversation on one model",
            (_, Some(ChangedIn::Message)) => {
                "append to the history, and trim it rarely and in large steps"
            }
            (_, Some(ChangedIn::System) | None) => "move what varies to the end",
        }
    }
}

/// What happened to a prompt's prefix, as a clause.
pub fn describe_prefix(prefix: &Prefix) -> String {
    match prefix.verdict {
        PrefixVerdict::New => "little of the prompt had been sent before".into(),
        PrefixVerdict::Reused => "the server reused what it had processed before".into(),
        PrefixVerdict::Unreported => {
            "the prefix had been sent before, and the server does not say whether it reused it"
                .into()
        }
        PrefixVerdict::OtherReplica => {
            "only another replica had processed the prompt's prefix".into()
        }
        PrefixVerdict::NotReused => {
            let idle =
                prefix.idle_ms.map(|idle| crate::text::format_duration(idle.micros() as f64));
            let when = idle.map_or("before".into(), |idle| format!("{idle} earlier"));
            format!("the server did not reuse a prefix that it had processed {when}")
        }
        PrefixVerdict::PromptChanged => describe_change(prefix),
    }
}

fn describe_change(prefix: &Prefix) -> String {
    let index = prefix.changed_index.unwrap_or(0);
    let item = match prefix.changed_in {
        Some(ChangedIn::Model) => return "the conversation switched to another model".into(),
        Some(ChangedIn::System) if index == 0 => "the system prompt".into(),
        Some(ChangedIn::System) => format!("the system message at index {index}"),
        Some(ChangedIn::Tools) => format!("the tool at index {index}"),
        Some(ChangedIn::Message) => format!("the message at index {index}"),
        None => "the prompt".to_owned(),
    };
    match (prefix.change, prefix.changed_at) {
        (Some(ChangeKind::Reordered), _) => format!("the order changed from {item} on"),
        (Some(ChangeKind::Added), _) => format!("{item} was added"),
        (Some(ChangeKind::Removed), _) => format!("{item} was removed"),
        (Some(ChangeKind::ReasoningRemoved), _) => format!("the reasoning of {item} was removed"),
        (_, Some(0)) => format!("{item} changed within its first 1 KiB"),
        (_, Some(offset)) => {
            format!("{item} changed in the 1 KiB that follows its first {} bytes", count(offset))
        }
        (_, None) => format!("{item} changed"),
    }
}

/// The same with its cost and its remedy, if it was a miss.
pub fn explain_prefix(prefix: &Prefix) -> String {
    let what = describe_prefix(prefix);
    let Some(cause) = MissCause::of(prefix) else { return what };
    let cost = prefix.missed_tokens.map_or_else(String::new, |tokens| {
        format!(", which cost about {} cached tokens", count(tokens))
    });
    format!("{what}{cost}; {}", cause.action())
}
