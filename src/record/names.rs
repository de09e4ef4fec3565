//! The record's closed sets of names. Each is spelled here and nowhere else.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::parse_str;

macro_rules! names {
    ($(#[$doc:meta])* $set:ident { $($variant:ident = $name:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $set {
            $(#[serde(rename = $name)] $variant,)+
        }

        impl $set {
            /// Every value, in the order of `as usize`.
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name() == name)
            }
        }

        impl fmt::Display for $set {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

names! {
    /// The inference API that a request used.
    Api {
        OpenAiChat = "openai.chat",
        OpenAiCompletions = "openai.completions",
        OpenAiResponses = "openai.responses",
        AnthropicMessages = "anthropic.messages",
        Gemini = "gemini",
        OllamaChat = "ollama.chat",
        OllamaGenerate = "ollama.generate",
        LlamaCppCompletion = "llamacpp.completion",
        SglangGenerate = "sglang.generate",
        TgiGenerate = "tgi.generate",
        Embeddings = "embeddings",
        Rerank = "rerank",
        Pooling = "pooling",
        BedrockConverse = "bedrock.converse",
        BedrockInvoke = "bedrock.invoke",
        GeminiInteractions = "gemini.interactions",
        CohereChat = "cohere.chat",
        TritonGenerate = "triton.generate",
        VllmGenerate = "vllm.generate",
        OpenAiTranscription = "openai.transcription",
        OpenAiSpeech = "openai.speech",
        OpenAiImages = "openai.images",
    }
}

names! {
    /// How a request ended.
    Outcome {
        Completed = "completed",
        Malformed = "malformed",
        StreamError = "stream_error",
        HttpError = "http_error",
        Truncated = "truncated",
        Cancelled = "cancelled",
        Unreachable = "unreachable",
        Timeout = "timeout",
        Rejected = "rejected",
        Aborted = "aborted",
        Redirected = "redirected",
    }
}

names! {
    /// Why the model stopped, whatever the server's words. When choices differ, the last of
    /// these stands for the reply.
    Finish {
        Stop = "stop",
        ToolCalls = "tool_calls",
        Other = "other",
        ContentFilter = "content_filter",
        Length = "length",
    }
}

names! {
    /// What carried the request and its reply.
    Transport {
        Http = "http",
        WebSocket = "websocket",
    }
}

names! {
    /// What the model is doing, as far as its output shows.
    Phase {
        Waiting = "waiting",
        Reasoning = "reasoning",
        Answering = "answering",
    }
}

names! {
    /// Where an output count came from, best first.
    TokenSource {
        Usage = "usage",
        TokenIds = "token_ids",
        Tokenizer = "tokenizer",
        Events = "events",
    }
}

names! {
    /// Something unusual, or the reason why a figure is missing or doubtful.
    Note {
        Stalled = "stalled",
        ToolCallGap = "tool_call_gap",
        ColdStart = "cold_start",
        HiddenReasoning = "hidden_reasoning",
        SingleRead = "single_read",
        Coalesced = "coalesced",
        NoFinishReason = "no_finish_reason",
        UnparsedEvent = "unparsed_event",
        OversizedEvent = "oversized_event",
        UnknownEncoding = "unknown_encoding",
        UnknownField = "unknown_field",
        SlowClient = "slow_client",
        TapFailed = "tap_failed",
        EmptyReply = "empty_reply",
        NoAnswer = "no_answer",
        InvalidToolCall = "invalid_tool_call",
        LeakedToolCall = "leaked_tool_call",
        Repetition = "repetition",
        HeldBack = "held_back",
        Background = "background",
        UnknownFormat = "unknown_format",
        PromptChanged = "prompt_changed",
        CacheNotReused = "cache_not_reused",
        DelayedByPrefill = "delayed_by_prefill",
        DelayedOthers = "delayed_others",
        Queued = "queued",
        RepeatedRequest = "repeated_request",
        Buffered = "buffered",
        ContextTruncated = "context_truncated",
        NotAnalysed = "not_analysed",
    }
}

names! {
    /// Something that a request uses, and that can make it slower.
    Feature {
        Tools = "tools",
        Schema = "schema",
        Images = "images",
        Audio = "audio",
        Documents = "documents",
        Logprobs = "logprobs",
        SeveralChoices = "several_choices",
    }
}

names! {
    /// A part of a request's breakdown, in the order in which they pass.
    Part {
        Proxy = "proxy",
        Upload = "upload",
        Load = "load",
        Queue = "queue",
        Prefill = "prefill",
        Decode = "decode",
        Paused = "paused",
        Client = "client",
        Unknown = "unknown",
    }
}

names! {
    /// Where a queue time came from, best first.
    QueueSource {
        Server = "server",
        Derived = "derived",
        Estimated = "estimated",
    }
}

names! {
    /// Where a session's id came from.
    SessionSource {
        Header = "header",
        Baggage = "baggage",
        Body = "body",
        Inferred = "inferred",
    }
}

names! {
    /// What became of the part of a prompt that had been sent before.
    PrefixVerdict {
        New = "new",
        Reused = "reused",
        PromptChanged = "prompt_changed",
        OtherReplica = "other_replica",
        NotReused = "not_reused",
        Unreported = "unreported",
        NotRequested = "not_requested",
    }
}

names! {
    /// What lies behind a verdict, where more is known.
    MissReason {
        CacheControl = "cache_control",
        Breakpoint = "breakpoint",
        PromptLogprobs = "prompt_logprobs",
        CachePrompt = "cache_prompt",
        Reasoning = "reasoning",
        TemplateArguments = "template_arguments",
        ToolChoice = "tool_choice",
        BillingHeader = "billing_header",
        OutputFormat = "output_format",
        Verbosity = "verbosity",
        CacheKey = "cache_key",
        ServiceTier = "service_tier",
        NumCtx = "num_ctx",
        NeverHit = "never_hit",
        SeveralCaches = "several_caches",
        CacheOff = "cache_off",
    }
}

names! {
    /// What a provider's rate limit counts.
    Quota {
        Requests = "requests",
        Tokens = "tokens",
        InputTokens = "input_tokens",
        OutputTokens = "output_tokens",
    }
}

names! {
    /// The part of a request in which its prompt first differs from the earlier one.
    ChangedIn {
        Tools = "tools",
        System = "system",
        Message = "message",
        Model = "model",
        Settings = "settings",
    }
}

names! {
    /// How that part differs.
    ChangeKind {
        Edited = "edited",
        Added = "added",
        Removed = "removed",
        Reordered = "reordered",
        ReasoningRemoved = "reasoning_removed",
    }
}

/// What an API's replies are made of, which decides the figures that mean anything.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Modality {
    Text,
    /// Vectors or scores.
    Vectors,
    Transcript,
    Speech,
    Image,
}

impl Api {
    pub fn modality(self) -> Modality {
        match self {
            Self::Embeddings | Self::Rerank | Self::Pooling => Modality::Vectors,
            Self::OpenAiTranscription => Modality::Transcript,
            Self::OpenAiSpeech => Modality::Speech,
            Self::OpenAiImages => Modality::Image,
            _ => Modality::Text,
        }
    }
}

impl Outcome {
    /// Neither a client that leaves nor a redirect is the server's error.
    pub fn is_error(self) -> bool {
        !matches!(self, Self::Completed | Self::Cancelled | Self::Redirected)
    }
}

impl Note {
    /// With these, the first output came well after the engine's first token.
    pub const LATE_FIRST_OUTPUT: [Self; 4] =
        [Self::HiddenReasoning, Self::HeldBack, Self::SingleRead, Self::Buffered];

    /// The notes that make a reply broken.
    pub const BROKEN: [Self; 5] = [
        Self::EmptyReply,
        Self::NoAnswer,
        Self::InvalidToolCall,
        Self::LeakedToolCall,
        Self::Repetition,
    ];
}

/// Defines a set of one kind of names, which is stored as a list of them.
macro_rules! name_set {
    ($set:ident, $name:ident) => {
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $set(u64);

        const _: () = assert!($name::ALL.len() <= u64::BITS as usize);

        impl $set {
            pub fn insert(&mut self, name: $name) {
                self.set(name, true);
            }

            pub fn set(&mut self, name: $name, present: bool) {
                self.0 = self.0 & !(1 << name as u32) | u64::from(present) << name as u32;
            }

            pub fn contains(self, name: $name) -> bool {
                self.0 & (1 << name as u32) != 0
            }

            pub fn iter(self) -> impl Iterator<Item = $name> {
                let without_lowest = |bits: &u64| Some(bits & bits.wrapping_sub(1));
                std::iter::successors(Some(self.0), without_lowest)
                    .map_while(|bits| $name::ALL.get(bits.trailing_zeros() as usize).copied())
            }
        }

        impl Extend<$name> for $set {
            fn extend<I: IntoIterator<Item = $name>>(&mut self, names: I) {
                names.into_iter().for_each(|name| self.insert(name));
            }
        }

        impl FromIterator<$name> for $set {
            fn from_iter<I: IntoIterator<Item = $name>>(names: I) -> Self {
                let mut set = Self::default();
                set.extend(names);
                set
            }
        }

        impl fmt::Debug for $set {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_set().entries(self.iter()).finish()
            }
        }

        impl Serialize for $set {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_seq(self.iter())
            }
        }

        impl<'de> Deserialize<'de> for $set {
            /// Skips the names that a later release may add.
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                #[derive(Deserialize)]
                struct Known(#[serde(deserialize_with = "known")] Option<$name>);

                fn known<'de, D: Deserializer<'de>>(name: D) -> Result<Option<$name>, D::Error> {
                    parse_str(name, "a name", |name| Some($name::from_name(name)))
                }

                Ok(Vec::<Known>::deserialize(deserializer)?.iter().filter_map(|it| it.0).collect())
            }
        }
    };
}

name_set!(Notes, Note);
name_set!(Features, Feature);
