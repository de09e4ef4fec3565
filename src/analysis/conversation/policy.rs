//! What is known of a server's prefix cache before it has shown anything.

use crate::digest::PromptDigest;
use crate::record::{Api, MissReason, Record, ServerKind};

/// OpenAI caches nothing shorter, and vLLM's blocks for hybrid models come near it.
pub const USUAL_MIN_CACHED: u64 = 1024;
/// Some of Anthropic's and Google's models cache only from this length.
const LARGEST_MIN_CACHED: u64 = 4096;

#[derive(Debug, Clone, Copy)]
pub struct CachePolicy {
    pub is_self_hosted: bool,
    /// The shortest prefix that the server can be expected to cache.
    pub min_cached: u64,
    /// It caches by the token, so its first hit says nothing of a minimum.
    pub has_no_minimum: bool,
    /// It caches a prefix only up to a marker, which has this name.
    pub marker: Option<MissReason>,
    /// The end of each prompt counts as marked.
    pub marks_end: bool,
}

impl CachePolicy {
    /// `caches_unasked` says that the engine has hit for a prompt with no marker.
    pub fn new(record: &Record, digest: &PromptDigest, caches_unasked: bool) -> Self {
        let server = ServerKind::of(record);
        let models = || record.request_model.iter().chain(&record.response_model);
        let reports_writes = record.cache_write_tokens.is_some();
        let needs_cache_control = models().any(|model| model.contains("claude"))
            || matches!(record.api, Api::BedrockConverse | Api::BedrockInvoke)
            || record.api == Api::AnthropicMessages && reports_writes;
        let gpt = models().find_map(|model| gpt_version(model));
        let marker = match gpt {
            _ if server.is_self_hosted() => None,
            Some(version) => (version >= (5, 6)).then_some(MissReason::Breakpoint),
            None => (needs_cache_control && !caches_unasked).then_some(MissReason::CacheControl),
        };
        let is_gemini = models().any(|model| model.contains("gemini"));
        Self {
            is_self_hosted: server.is_self_hosted(),
            min_cached: match server {
                ServerKind::LlamaServer => 0,
                _ if gpt.is_some() || marker.is_some() && reports_writes => USUAL_MIN_CACHED,
                _ if server == ServerKind::Hosted || is_gemini || marker.is_some() => {
                    LARGEST_MIN_CACHED
                }
                _ => USUAL_MIN_CACHED,
            },
            has_no_minimum: server == ServerKind::LlamaServer,
            marker,
            marks_end: digest.settings.marks_end.unwrap_or(marker == Some(MissReason::Breakpoint)),
        }
    }
}

/// Like (5, 6) for `openai/gpt-5.6-mini`.
fn gpt_version(model: &str) -> Option<(u32, u32)> {
    let (_, name) = model.split_once("gpt-")?;
    let version = name.split(|c: char| !c.is_ascii_digit() && c != '.').next()?;
    let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
    // Azure writes 3.5 as 35.
    Some((major.parse().ok().filter(|&major| major != 35)?, minor.parse().ok()?))
}
