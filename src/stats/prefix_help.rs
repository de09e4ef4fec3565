//! A prefix verdict in plain words, for the console, the report and the live page.

use serde::Serialize;

use super::advice::{Remedy, advice};
use super::units::count;
use crate::record::{ChangeKind, ChangedIn, MissReason, Prefix, PrefixVerdict, Record, ServerKind};

/// Why prompts missed the cache. It is a closed set, so it can key a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct MissCause {
    pub verdict: PrefixVerdict,
    pub changed_in: Option<ChangedIn>,
    pub reason: Option<MissReason>,
    #[serde(skip)]
    pub server: ServerKind,
}

impl MissCause {
    pub fn of(record: &Record) -> Option<Self> {
        let &Prefix { verdict, changed_in, reason, .. } = record.prefix.as_ref()?;
        verdict.is_miss().then(|| Self {
            verdict,
            changed_in,
            reason,
            server: ServerKind::of(record),
        })
    }

    pub fn title(self) -> &'static str {
        match (self.verdict, self.changed_in) {
            (PrefixVerdict::OtherReplica, _) => "Routed to another replica",
            (PrefixVerdict::NotReused, _) => match self.reason {
                Some(MissReason::NeverHit) => "No hit reported so far",
                Some(MissReason::SeveralCaches) => "Hits and misses alternate",
                Some(MissReason::CacheOff) => "The cache is off",
                _ => "Not reused by the server",
            },
            (PrefixVerdict::NotRequested, _) => "Caching not requested",
            (_, Some(ChangedIn::Settings)) => "Settings changed",
            (_, Some(ChangedIn::Tools)) => "Tools changed",
            (_, Some(ChangedIn::System)) => "System prompt changed",
            (_, Some(ChangedIn::Message)) => "Earlier message changed",
            (_, Some(ChangedIn::Model)) => "Model changed",
            (_, None) => "Prompt changed",
        }
    }

    pub fn action(self) -> &'static str {
        advice(Remedy::for_miss(self.verdict, self.changed_in, self.reason), self.server)
    }
}

/// What happened to a prompt's prefix, as a clause.
fn describe_prefix(prefix: &Prefix) -> String {
    match prefix.verdict {
        PrefixVerdict::New => "no long prefix of the prompt had been sent before".into(),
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
            let reason = prefix.reason.map(|reason| format!(", and {}", describe_reason(reason)));
            format!(
                "the server did not reuse a prefix that it had processed {when}{}",
                reason.unwrap_or_default()
            )
        }
        PrefixVerdict::PromptChanged => describe_change(prefix),
        PrefixVerdict::NotRequested => {
            describe_reason(prefix.reason.unwrap_or(MissReason::CacheControl)).into()
        }
    }
}

/// As a clause.
pub fn describe_reason(reason: MissReason) -> &'static str {
    match reason {
        MissReason::CacheControl => {
            "no cache_control marker asked for the shared prefix to be cached"
        }
        MissReason::Breakpoint => "no cache breakpoint stood at the end of the shared prefix",
        MissReason::PromptLogprobs => "prompt_logprobs makes the server skip its cache",
        MissReason::CachePrompt => "the request set cache_prompt to false",
        MissReason::Reasoning => "the reasoning effort or the thinking settings changed",
        MissReason::TemplateArguments => "chat_template_kwargs changed",
        MissReason::ToolChoice => "tool_choice changed",
        MissReason::BillingHeader => "the system block x-anthropic-billing-header changed",
        MissReason::OutputFormat => "the output schema changed",
        MissReason::Verbosity => "the verbosity changed",
        MissReason::CacheKey => "prompt_cache_key changed",
        MissReason::ServiceTier => "the service tier changed",
        MissReason::NumCtx => "num_ctx changed, so the model was loaded again",
        MissReason::NeverHit => "it has never reported a cache hit",
        MissReason::CacheOff => "the engine reports that its prefix cache is off",
        MissReason::SeveralCaches => {
            "hits and total misses alternate, so the address may have several caches behind it"
        }
    }
}

fn describe_change(prefix: &Prefix) -> String {
    let is_setting = prefix.changed_in == Some(ChangedIn::Settings);
    if let Some(reason) = prefix.reason.filter(|&it| is_setting || it == MissReason::BillingHeader)
    {
        return describe_reason(reason).into();
    }
    let index = prefix.changed_index.unwrap_or(0);
    let item = match prefix.changed_in {
        Some(ChangedIn::Model) => return "the conversation switched to another model".into(),
        Some(ChangedIn::Settings) => return "the request's settings changed".into(),
        Some(ChangedIn::Tools) if prefix.changed_index.is_none() => "the tools".into(),
        Some(ChangedIn::Message) if prefix.changed_index.is_none() => "an earlier message".into(),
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

/// The same with its cost and its remedy, if it was a miss. It has no capital and no full stop.
pub fn explain_prefix(record: &Record) -> Option<String> {
    let prefix = record.prefix.as_ref()?;
    let what = describe_prefix(prefix);
    let Some(cause) = MissCause::of(record) else { return Some(what) };
    let cost = prefix.missed_tokens.map_or_else(String::new, |tokens| {
        format!(", which cost about {} cached tokens", count(tokens))
    });
    let (first, rest) = cause.action().trim_end_matches('.').split_at_checked(1)?;
    Some(format!("{what}{cost}; {}{rest}", first.to_lowercase()))
}
