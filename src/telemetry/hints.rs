//! Prints a hint, once each, about broken replies, cache misses and data that streamtap cannot see.

use std::collections::HashSet;
use std::sync::Arc;

use smol_str::SmolStr;

use super::cache_hints::CacheHints;
use super::names::sink;
use super::sink::Sink;
use crate::config::Settings;
use crate::logging::HINT_TARGET;
use crate::record::hosted_provider;
use crate::record::{Api, Note, Notes, Outcome, Record, ServerKind, TokenSource};
use crate::stats::NoteHelp;
use crate::stats::units::count;
use crate::text::printable;

/// Bounds the memory and console output that a server with arbitrary field names can cause.
const MAX_UNKNOWN_FIELDS: usize = 32;
const MAX_UNKNOWN_FORMAT_PATHS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum MissingData {
    Usage,
    UsageDespiteRequest,
    CachedTokens,
    ServerTimings,
}

impl MissingData {
    const fn advice(self) -> &'static str {
        match self {
            Self::Usage => {
                "a stream carried no usage, so its input tokens are unknown and its output count \
                 may be too low.\n\
                 Clients can send \"stream_options\": {\"include_usage\": true}, or a server flag can \
                 do it for all:\n\
                 vLLM's --enable-force-include-usage, SGLang's --stream-response-default-include-usage.\n\
                 Clients then get a last chunk with no choices, which breaks code that reads \
                 choices[0] unchecked;\n\
                 recent vLLM also adds running usage to every chunk.\n\
                 --tokenizer FILE counts the output with no change for clients."
            }
            Self::UsageDespiteRequest => {
                "a stream carried no token counts, so events are counted instead, which may be too \
                 few.\n--tokenizer FILE counts the output with no change for clients."
            }
            Self::CachedTokens => {
                "the server reports no cached-token count, and has never reported a cache hit.\n\
                 vLLM does with --enable-prompt-tokens-details, SGLang with --enable-cache-report.\n\
                 Clients then see the count in the usage."
            }
            Self::ServerTimings => {
                "the server reports no queue or prefill time, so streamtap estimates them.\n\
                 vLLM reports them with --enable-per-request-metrics, at some CPU cost under load.\n\
                 Clients then see a \"metrics\" object beside the usage."
            }
        }
    }
}

pub struct HintSink {
    /// By proxy: whether the upstream is a hosted API, whose flags nobody here can change.
    hosted: Vec<bool>,
    given: HashSet<MissingData>,
    unknown_fields: HashSet<String>,
    unknown_format_paths: HashSet<SmolStr>,
    explained_notes: Notes,
    cache: CacheHints,
}

impl HintSink {
    pub fn new(settings: &Settings) -> Self {
        let hosts = settings.proxies.iter().map(|proxy| proxy.upstream.host());
        Self {
            hosted: hosts.map(|host| hosted_provider(host).is_some()).collect(),
            given: HashSet::new(),
            unknown_fields: HashSet::new(),
            unknown_format_paths: HashSet::new(),
            explained_notes: Notes::default(),
            cache: CacheHints::default(),
        }
    }

    /// The data that this record lacks and that no earlier hint covered.
    fn newly_missing(&mut self, record: &Record) -> Vec<MissingData> {
        if record.outcome != Outcome::Completed || record.output_tokens.is_none_or(|n| n == 0) {
            return Vec::new();
        }
        let openai = matches!(record.api, Api::OpenAiChat | Api::OpenAiCompletions);
        let no_usage = record.streamed && record.input_tokens.is_none();
        let could_ask = openai && !record.context.parameters.include_usage;
        let counted_events = record.token_source == Some(TokenSource::Events);
        let has_flags = (openai
            || matches!(record.api, Api::AnthropicMessages | Api::OpenAiResponses))
            && record.input_tokens.is_some()
            && ServerKind::of(record) != ServerKind::Ollama
            && self.hosted.get(record.context.proxy_index) == Some(&false);
        // The engine's own counters give the hit rate where they are read.
        let no_cached_count = record.cached_input_tokens.is_none() && record.engine_state.is_none();
        // vLLM reports no timings for several choices, whatever its flags.
        let has_timings =
            openai && record.context.parameters.choice_count.is_none_or(|choices| choices == 1);
        [
            (MissingData::Usage, no_usage && could_ask),
            (MissingData::UsageDespiteRequest, no_usage && !could_ask && counted_events),
            (MissingData::CachedTokens, has_flags && no_cached_count),
            (
                MissingData::ServerTimings,
                has_flags && has_timings && record.server == Default::default(),
            ),
        ]
        .into_iter()
        .filter_map(|(missing, applies)| (applies && self.given.insert(missing)).then_some(missing))
        .collect()
    }

    /// A warning for the first reply in an unknown format at each path.
    fn unknown_format_warning(&mut self, record: &Record) -> Option<String> {
        let first = record.notes.contains(Note::UnknownFormat)
            && self.unknown_format_paths.len() < MAX_UNKNOWN_FORMAT_PATHS
            && self.unknown_format_paths.insert(record.path.clone());
        first.then(|| {
            let keys = record.context.unknown_format_keys.iter().map(|key| toml_string(key));
            format!(
                "a reply from {} is not in the format of {}, so it has no token figures. \
                 Its top-level keys are [{}].\n\
                 If the path serves another API that streamtap knows, name it under [measure.paths].",
                printable(&record.path),
                record.api,
                Vec::from_iter(keys).join(", "),
            )
        })
    }

    /// A hint for the first reply with each kind of fault.
    fn broken_reply_hints(&mut self, record: &Record) -> Vec<String> {
        let is_first =
            |&note: &Note| record.notes.contains(note) && !self.explained_notes.contains(note);
        let faults = Note::BROKEN.into_iter().chain([Note::ContextTruncated, Note::Buffered]);
        let notes: Vec<_> = faults.filter(is_first).collect();
        self.explained_notes.extend(notes.iter().copied());
        let hint = |note| {
            let NoteHelp { meaning, action } = NoteHelp::new(note, ServerKind::of(record));
            let model = printable(record.model().unwrap_or("the model"));
            let cut = count(record.cut_input_tokens.unwrap_or(0));
            let what = match note {
                Note::ContextTruncated => format!("a prompt to {model} lost about {cut} tokens"),
                Note::Buffered => format!("a reply from {model} came in bursts"),
                _ => format!("a reply from {model} is broken"),
            };
            format!("{what} ({note}). {meaning}\n{action}")
        };
        notes.into_iter().map(hint).collect()
    }

    fn is_new(&mut self, field: &str) -> bool {
        self.unknown_fields.len() < MAX_UNKNOWN_FIELDS
            && !self.unknown_fields.contains(field)
            && self.unknown_fields.insert(field.to_owned())
    }
}

impl Sink for HintSink {
    fn name(&self) -> &'static str {
        sink::HINTS
    }

    fn record(&mut self, record: &Arc<Record>, _gaps: &[u32]) {
        for field in &record.context.unknown_fields {
            if self.is_new(field) {
                tracing::warn!("{}", unknown_field_warning(field));
            }
        }
        if let Some(warning) = self.unknown_format_warning(record) {
            tracing::warn!("{warning}");
        }
        for hint in self.broken_reply_hints(record) {
            tracing::info!(target: HINT_TARGET, "{hint}");
        }
        if let Some(hint) = self.cache.hint(record) {
            tracing::info!(target: HINT_TARGET, "{hint}");
        }
        for missing in self.newly_missing(record) {
            tracing::info!(target: HINT_TARGET, "{}", missing.advice());
        }
    }
}

fn unknown_field_warning(field: &str) -> String {
    let field = toml_string(field);
    format!(
        "a stream carried text in the unknown field {field}. If that is model output, the figures \
         miss it.\n\
         To count it as reasoning, add this to the configuration file:\n\
         [measure]\n\
         reasoning_fields = [{field}]\n\
         If it is the answer, write answer_fields = [{field}] instead; if it is not output, \
         ignored_fields = [{field}]."
    )
}

/// One line, with escapes where a terminal would not show the character. The `toml` crate's own
/// quoting keeps such characters, and breaks the line at a newline.
fn toml_string(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if printable(&c.to_string()) != c.to_string() => format!("\\u{:04X}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Proxy;
    use crate::telemetry::fixtures::{completed, failed, settings};

    #[test]
    fn the_suggested_lines_are_toml_that_names_the_field_exactly() {
        for field in ["thoughts", "a.b", "qu\"o\\te", "new\nline\x1b\x7f", "思考\u{202E}"] {
            let warning = unknown_field_warning(field);
            let lines: Vec<_> = warning.lines().skip(2).take(2).collect();
            let table: toml::Table = lines.join("\n").parse().unwrap();
            assert_eq!(table["measure"]["reasoning_fields"][0].as_str(), Some(field));
            assert!(warning.lines().all(|line| printable(line) == line));
        }
    }

    #[test]
    fn each_field_is_named_once_and_only_so_many() {
        let mut hints = HintSink::new(&settings());
        let named =
            (0..1000).filter(|number| hints.is_new(&format!("field{}", number / 2))).count();
        assert_eq!(named, MAX_UNKNOWN_FIELDS);
    }

    #[test]
    fn each_hint_is_given_once_and_only_for_what_a_success_lacked() {
        let mut hints = HintSink::new(&settings());
        assert_eq!(hints.newly_missing(&failed("m")), []);

        let mut bare = completed("m");
        (bare.input_tokens, bare.token_source) = (None, Some(TokenSource::Events));
        assert_eq!(hints.newly_missing(&bare), [MissingData::Usage]);
        assert_eq!(hints.newly_missing(&bare), []);
        bare.context.parameters.include_usage = true;
        assert_eq!(hints.newly_missing(&bare), [MissingData::UsageDespiteRequest]);

        let from = |id: &str| Record { response_id: Some(id.into()), ..completed("m") };
        assert_eq!(hints.newly_missing(&from("chatcmpl-417")), [], "Ollama has no such flags");
        let plain = from("chatcmpl-0123456789abcdef");
        assert_eq!(
            hints.newly_missing(&plain),
            [MissingData::CachedTokens, MissingData::ServerTimings]
        );
        assert_eq!(hints.newly_missing(&plain), []);
    }

    #[test]
    fn an_unknown_format_gets_one_warning_with_its_path_and_keys() {
        let (mut hints, mut record) = (HintSink::new(&settings()), completed("m"));
        assert_eq!(hints.unknown_format_warning(&record), None);
        record.notes.insert(Note::UnknownFormat);
        record.context.unknown_format_keys = vec!["piece".into(), "se\nq".into()];
        let warning = hints.unknown_format_warning(&record).unwrap();
        assert!(warning.contains("/v1/chat/completions"), "{warning}");
        assert!(warning.contains(r#"["piece", "se\u000Aq"]"#), "{warning}");
        assert_eq!(hints.unknown_format_warning(&record), None);
    }

    #[test]
    fn each_kind_of_broken_reply_is_explained_once() {
        let (mut hints, mut record) = (HintSink::new(&settings()), completed("m"));
        record.notes.insert(Note::Stalled);
        assert!(hints.broken_reply_hints(&record).is_empty());
        for note in Note::BROKEN {
            record.notes.insert(note);
            let [hint] = &hints.broken_reply_hints(&record)[..] else { panic!("{note}") };
            assert!(hint.contains(note.name()) && hint.contains(NoteHelp::from(note).action));
        }
    }

    #[test]
    fn server_flags_are_not_suggested_for_a_hosted_api() {
        let proxies = vec![Proxy::new("https://api.openai.com".parse().unwrap())];
        let mut hints = HintSink::new(&Settings { proxies, ..settings() });
        assert_eq!(hints.newly_missing(&completed("m")), []);
    }
}
