//! What the engine itself said while a request was open, and what a provider said of its limits.

use serde::{Deserialize, Serialize};

use super::{Micros, Quota};

/// A figure that the engine does not publish, or that no reading covered, is `None`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineState {
    /// The highest values while the request was open.
    pub running: Option<u32>,
    pub waiting: Option<u32>,
    pub kv_usage: Option<f64>,
    /// Of any request, during that time.
    pub preemptions: Option<u32>,
    /// The engine's requests beyond those open in this process, as a rule during that time.
    pub unseen_requests: Option<u32>,
    pub slots: Option<u32>,
    pub cache_tokens: Option<u64>,
    pub block_size: Option<u32>,
    pub cache_enabled: Option<bool>,
    /// The share of the model that is not on a GPU.
    pub cpu_share: Option<f64>,
    /// The growth of the engine's counters since the previous record, so that records add up.
    #[serde(default)]
    pub counted: EngineCounts,
}

impl EngineState {
    pub fn had_queue(&self) -> bool {
        self.waiting > Some(0)
    }

    pub fn was_bypassed(&self) -> bool {
        self.unseen_requests > Some(0)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineCounts {
    pub preemptions: Option<u64>,
    pub input_tokens: Option<u64>,
    pub cached_input_tokens: Option<u64>,
}

impl EngineCounts {
    /// Combines the counters that both have.
    pub fn zip_with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        let both = |a: Option<u64>, b: Option<u64>| Some(combine(a?, b?));
        Self {
            preemptions: both(self.preemptions, other.preemptions),
            input_tokens: both(self.input_tokens, other.input_tokens),
            cached_input_tokens: both(self.cached_input_tokens, other.cached_input_tokens),
        }
    }

    /// The cached tokens and all input tokens.
    pub fn cache(self) -> Option<(u64, u64)> {
        self.cached_input_tokens.zip(self.input_tokens)
    }
}

/// From the headers of a reply with status 429.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RateLimit {
    pub exhausted: Option<Quota>,
    /// The size of that quota.
    pub limit: Option<u64>,
    pub retry_after_ms: Option<Micros>,
}
