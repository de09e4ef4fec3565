//! What to change, by cause and by kind of server. All advice on speed stands here.

use crate::record::ServerKind::{self, *};
use crate::record::{ChangedIn, MissReason, PrefixVerdict};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    Slots,
    KvMemory,
    Prefills,
    UnknownLimit,
    LongPrompts,
    KeepLoaded,
    LoadSeveral,
    SteadyOptions,
    SteadyContext,
    FixedPrompt(Option<ChangedIn>),
    SteadySetting(MissReason),
    AskForCache(MissReason),
    Affinity,
    Cache,
    CacheOn,
    EnableCache,
    NameReplicas,
    LargerContext,
    NoBuffering,
    Batch,
    Contexts,
    Machine,
    Freezes,
    Stalls,
    Hangs,
    RateLimit,
}

impl Remedy {
    pub fn for_miss(
        verdict: PrefixVerdict,
        part: Option<ChangedIn>,
        reason: Option<MissReason>,
    ) -> Self {
        use MissReason::*;
        match (verdict, reason) {
            (PrefixVerdict::OtherReplica, _) => Self::Affinity,
            (_, Some(NeverHit)) => Self::CacheOn,
            (_, Some(CacheOff)) => Self::EnableCache,
            (_, Some(SeveralCaches)) => Self::NameReplicas,
            (PrefixVerdict::NotRequested, reason) => {
                Self::AskForCache(reason.unwrap_or(CacheControl))
            }
            (PrefixVerdict::PromptChanged, Some(NumCtx)) if part == Some(ChangedIn::Settings) => {
                Self::SteadyContext
            }
            (PrefixVerdict::PromptChanged, Some(NumCtx) | None) => Self::FixedPrompt(part),
            (PrefixVerdict::PromptChanged, Some(reason)) => Self::SteadySetting(reason),
            _ => Self::Cache,
        }
    }
}

pub fn advice(remedy: Remedy, server: ServerKind) -> &'static str {
    match remedy {
        Remedy::Slots => match server {
            Vllm => "Raise --max-num-seqs, or add a replica.",
            Sglang => "Raise --max-running-requests, or add a replica.",
            LlamaServer => "Raise --parallel, and --ctx-size with it, or add a replica.",
            Ollama => "Raise OLLAMA_NUM_PARALLEL, or add a replica.",
            Hosted | Unknown => {
                "Raise the server's limit on concurrent requests, or add a replica."
            }
        },
        Remedy::KvMemory => match server {
            Vllm => {
                "Give the KV cache more room with --gpu-memory-utilization or --kv-cache-dtype fp8, shorten the contexts, or add a replica. More slots will not help."
            }
            Sglang => {
                "Give the KV cache more room with --mem-fraction-static or --kv-cache-dtype, shorten the contexts, or add a replica. More slots will not help."
            }
            LlamaServer | Ollama | Hosted | Unknown => {
                "Give the KV cache more memory, shorten the contexts, or add a replica. More slots will not help."
            }
        },
        Remedy::Prefills => {
            "Send fewer uncached tokens, or add a replica. More slots will not help."
        }
        Remedy::UnknownLimit => match server {
            Hosted => "Send fewer requests at once, or ask the provider for more capacity.",
            Vllm | Sglang | LlamaServer | Ollama | Unknown => {
                "Add a replica, or look in the server's log for which limit it reaches."
            }
        },
        Remedy::LongPrompts => match server {
            Vllm => {
                "Shorten those prompts, or send them to a replica of their own. A lower --max-num-batched-tokens makes the pauses shorter, but not fewer seconds in all."
            }
            Sglang => {
                "Shorten those prompts, or send them to a replica of their own. A lower --chunked-prefill-size makes the pauses shorter, but not fewer seconds in all."
            }
            LlamaServer => {
                "Shorten those prompts, or send them to a replica of their own. A lower --batch-size makes the pauses shorter, but not fewer seconds in all."
            }
            Ollama | Hosted | Unknown => {
                "Shorten those prompts, or send them to a replica of their own."
            }
        },
        Remedy::KeepLoaded => match server {
            Ollama => "Raise OLLAMA_KEEP_ALIVE, and check that no client sends a short keep_alive.",
            Vllm | Sglang | LlamaServer | Hosted | Unknown => {
                "Keep the model loaded for longer, as llama-swap does with a higher ttl."
            }
        },
        Remedy::LoadSeveral => match server {
            Ollama => {
                "Raise OLLAMA_MAX_LOADED_MODELS if the memory holds them all, or else use one model or a second server."
            }
            Vllm | Sglang | LlamaServer | Hosted | Unknown => {
                "Keep them loaded together if the memory holds them all, or else use one model or a second server."
            }
        },
        Remedy::SteadyOptions => match server {
            Ollama => {
                "Send the same num_ctx in every request and no keep_alive of 0, and leave OLLAMA_KEEP_ALIVE above 0."
            }
            Vllm | Sglang | LlamaServer | Hosted | Unknown => {
                "Look in the server's log for why it unloads the model."
            }
        },
        Remedy::SteadyContext => {
            "Send the same num_ctx in every request, or send none and set OLLAMA_CONTEXT_LENGTH."
        }
        Remedy::FixedPrompt(part) => match part {
            Some(ChangedIn::System) => {
                "Keep the system prompt fixed, and move what varies to the end."
            }
            Some(ChangedIn::Tools) => "Send the same tools, in the same order, on every turn.",
            Some(ChangedIn::Message) => {
                "Only append to the history, and keep earlier messages and their reasoning unchanged."
            }
            Some(ChangedIn::Model) => "Keep each conversation on one model.",
            Some(ChangedIn::Settings) => "Keep the request's settings the same on every turn.",
            None => "Keep the start of the prompt fixed, and move what varies to the end.",
        },
        Remedy::SteadySetting(MissReason::BillingHeader) => {
            "Set CLAUDE_CODE_ATTRIBUTION_HEADER=0 for Claude Code, or use a server that removes that block."
        }
        Remedy::SteadySetting(_) => "Keep that setting the same on every turn.",
        Remedy::AskForCache(reason) => match reason {
            MissReason::Breakpoint => {
                "Put a prompt_cache_breakpoint at the end of the part that requests share."
            }
            MissReason::PromptLogprobs => "Ask for prompt_logprobs only where they are needed.",
            MissReason::CachePrompt => "Leave cache_prompt out of the request.",
            _ => {
                "Put cache_control, or a cachePoint for Bedrock's Converse, on the system prompt and on the last message."
            }
        },
        Remedy::Affinity => match server {
            Hosted => "Keep each conversation with one provider and one region.",
            Vllm | Sglang | LlamaServer | Ollama | Unknown => {
                "Route each session to one replica, with session affinity or a prefix-aware load balancer."
            }
        },
        Remedy::Cache => match server {
            Vllm => {
                "Check that --no-enable-prefix-caching is not set, and give the KV cache more room with --gpu-memory-utilization."
            }
            Sglang => {
                "Check that --disable-radix-cache is not set, and give the KV cache more room with --mem-fraction-static."
            }
            LlamaServer => {
                "Check that --no-cache-prompt is not set, and raise --cache-ram or --parallel so that each conversation keeps its cache."
            }
            Ollama => "Raise OLLAMA_NUM_PARALLEL, since each slot caches one conversation.",
            Hosted => {
                "Send turns sooner after each other, or ask the provider for a longer cache lifetime."
            }
            Unknown => {
                "Check that prefix caching is on, that the cache is large enough, and that the chat template leaves earlier turns unchanged."
            }
        },
        // Only vLLM says that its cache is off.
        Remedy::EnableCache => "Start vLLM with --enable-prefix-caching.",
        Remedy::CacheOn => match server {
            Vllm => {
                "Start vLLM with --enable-prefix-caching, and check in its log that a block is shorter than the prefix."
            }
            Sglang => {
                "Check that --disable-radix-cache is not set, and that --enable-cache-report is."
            }
            LlamaServer => "Check that --no-cache-prompt is not set.",
            Hosted => {
                "Check that the provider caches prompts for this model, and from what length."
            }
            Ollama | Unknown => {
                "Check that its prefix cache is on, and that it reports hits, which vLLM does with --enable-prompt-tokens-details and SGLang with --enable-cache-report."
            }
        },
        Remedy::NameReplicas => match server {
            Hosted => "Send a prompt_cache_key, or whatever else the provider routes by.",
            Vllm | Sglang | LlamaServer | Ollama | Unknown => {
                "If so, route each session to one of them, and set measure.replica_header to tell them apart. If not, the cache is too small for the conversations that take turns in it."
            }
        },
        Remedy::LargerContext => match server {
            Ollama => {
                "Raise num_ctx in the request, or OLLAMA_CONTEXT_LENGTH, or shorten the prompts."
            }
            Vllm | Sglang | LlamaServer | Hosted | Unknown => {
                "Raise the server's context length, which is num_ctx for Ollama, or shorten the prompts."
            }
        },
        Remedy::NoBuffering => match server {
            Hosted => {
                "Turn off buffering in any proxy on the way, and ask the provider whether a content filter holds streams back."
            }
            Vllm | Sglang | LlamaServer | Ollama | Unknown => {
                "Turn off buffering and compression for streams in the gateway before the server, as nginx does with proxy_buffering off and gzip off."
            }
        },
        Remedy::Batch => {
            "Add a replica. A lower limit on concurrent requests would only move the time into the queue."
        }
        Remedy::Contexts => {
            "Shorten or compact those contexts, or send them to a replica of their own."
        }
        Remedy::Machine => match server {
            Hosted => "Check the provider's status page, or use another region or provider.",
            Vllm | Sglang | LlamaServer | Ollama | Unknown => {
                "Look on the server's machine for other processes, throttling or a changed configuration, and for traffic that bypasses streamtap."
            }
        },
        Remedy::Freezes => match server {
            Hosted => "Check the network to the provider, and its status page.",
            Vllm | Sglang | LlamaServer | Ollama | Unknown => {
                "Look at those times for CPU throttling, swapping or garbage collection on the server, and for long prompts that bypass streamtap."
            }
        },
        Remedy::Stalls => match server {
            Hosted => "Give the provider their request ids, and check any proxy on the way.",
            Vllm | Sglang | LlamaServer | Ollama | Unknown => {
                "Look for those requests in the server's log, and check any proxy between streamtap and the server."
            }
        },
        Remedy::Hangs => match server {
            Hosted => "Check the provider's status page, and the network to it.",
            Vllm | Sglang | LlamaServer | Ollama | Unknown => {
                "Check whether the engine is stuck, and restart it if it is. /healthz/upstream can do that check for a liveness probe."
            }
        },
        Remedy::RateLimit => match server {
            Hosted => {
                "Send fewer requests, wait as long as Retry-After says, or ask the provider for a higher limit."
            }
            Vllm | Sglang | LlamaServer | Ollama | Unknown => {
                "Send fewer requests and wait between retries, or raise the limit at the server or its gateway."
            }
        },
    }
}
