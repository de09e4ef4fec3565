//! Tells what kind of server answered, from its address and from what it sends.

use std::net::IpAddr;

use super::{Api, Record};

/// Hosted APIs by domain, under the conventions' names where they have one.
const HOSTED_PROVIDERS: &[(&str, &str)] = &[
    ("openai.com", "openai"),
    ("anthropic.com", "anthropic"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("aiplatform.googleapis.com", "gcp.vertex_ai"),
    ("cloudcode-pa.googleapis.com", "gcp.gen_ai"),
    ("openai.azure.com", "azure.ai.openai"),
    ("ai.azure.com", "azure.ai.inference"),
    ("cohere.com", "cohere"),
    ("cohere.ai", "cohere"),
    ("deepseek.com", "deepseek"),
    ("groq.com", "groq"),
    ("mistral.ai", "mistral_ai"),
    ("openrouter.ai", "openrouter"),
    ("perplexity.ai", "perplexity"),
    ("x.ai", "x_ai"),
];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ServerKind {
    #[default]
    Unknown,
    Vllm,
    Sglang,
    LlamaServer,
    Ollama,
    Hosted,
}

impl ServerKind {
    pub fn of(record: &Record) -> Self {
        let is_hosted = record.upstream.as_deref().is_some_and(is_hosted);
        if is_hosted { Self::Hosted } else { Self::of_reply(record) }
    }

    pub fn is_self_hosted(self) -> bool {
        !matches!(self, Self::Unknown | Self::Hosted)
    }

    /// What the reply shows. The address says more, if it is a hosted API's.
    pub fn of_reply(record: &Record) -> Self {
        let by_id = || record.response_id.as_deref().map(Self::of_response_id);
        Self::of_api(record.api).or_else(by_id).unwrap_or_default()
    }

    /// `None` for an API that many servers speak.
    pub fn of_api(api: Api) -> Option<Self> {
        Some(match api {
            Api::OllamaChat | Api::OllamaGenerate => Self::Ollama,
            Api::LlamaCppCompletion => Self::LlamaServer,
            Api::SglangGenerate => Self::Sglang,
            Api::VllmGenerate => Self::Vllm,
            Api::Gemini | Api::GeminiInteractions | Api::BedrockConverse | Api::BedrockInvoke => {
                Self::Hosted
            }
            _ => return None,
        })
    }

    /// Each server makes its ids in a way of its own.
    fn of_response_id(id: &str) -> Self {
        let is_hex =
            |text: &str| text.bytes().all(|c| c.is_ascii_digit() | (b'a'..=b'f').contains(&c));
        let separator = id.bytes().position(|byte| matches!(byte, b'-' | b'_'));
        let (kind, rest) = separator.map_or(("", id), |at| (&id[..at], &id[at + 1..]));
        let is_number = || rest.bytes().all(|c| c.is_ascii_digit());
        let is_word = || rest.bytes().all(|c| c.is_ascii_alphanumeric());
        match (kind, rest.len()) {
            ("", 32) if is_hex(rest) => Self::Sglang,
            ("chatcmpl" | "cmpl", 1..=3) | ("resp", 4..=6) if is_number() => Self::Ollama,
            ("msg", 24) if is_hex(rest) => Self::Ollama,
            ("chatcmpl" | "cmpl", 16 | 32) | ("resp", 16) if is_hex(rest) => Self::Vllm,
            ("chatcmpl" | "cmpl" | "resp", 32) if is_word() && !is_hex(rest) => Self::LlamaServer,
            _ => Self::Unknown,
        }
    }
}

fn host(upstream: &str) -> &str {
    upstream.rsplit_once(':').map_or(upstream, |(host, _)| host)
}

pub fn is_hosted(upstream: &str) -> bool {
    hosted_provider(host(upstream)).is_some()
}

/// Every sidecar calls its own server `localhost`, so such an address is told apart by instance.
pub fn is_local(upstream: &str) -> bool {
    let address = || host(upstream).trim_matches(['[', ']']).parse::<IpAddr>();
    // This is asked of every record, and these two spare most of them the parsing.
    upstream.starts_with("127.0.0.1:")
        || host(upstream) == "localhost"
        || address().is_ok_and(|address| address.is_loopback() || address.is_unspecified())
}

/// The provider whose public API is at `host`.
pub fn hosted_provider(host: &str) -> Option<&'static str> {
    if host.ends_with(|last: char| last.is_ascii_digit()) {
        return None;
    }
    let host = host.to_ascii_lowercase();
    // These have the region, and perhaps a VPC endpoint, on either side of the service's name.
    let has_label = |start: &str| host.split('.').any(|label| label.starts_with(start));
    let is_aws = [".amazonaws.com", ".api.aws"].iter().any(|domain| host.ends_with(domain));
    if is_aws && has_label("bedrock") {
        return Some("aws.bedrock");
    }
    if host.ends_with(".rep.googleapis.com") && has_label("aiplatform") {
        return Some("gcp.vertex_ai");
    }
    let serves = |domain: &str| {
        // Google's regional hosts are `REGION-aiplatform.googleapis.com` and the like.
        let separators: &[char] =
            if domain.ends_with("googleapis.com") { &['.', '-'] } else { &['.'] };
        host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with(separators))
    };
    HOSTED_PROVIDERS.iter().find(|(domain, _)| serves(domain)).map(|&(_, provider)| provider)
}
