//! Predicts a prefix cache's hit rate at other sizes, replica counts and routing.
//!
//! The model is vLLM's and SGLang's: the least recently used block goes first, and a request uses
//! its blocks from the last to the first. One pass then gives the hit rate at every size.

mod curve;
mod prediction;
mod recency;
#[cfg(test)]
mod tests;
mod trace;
mod tree;

pub use prediction::{Placement, Prediction, Today};
pub use trace::{CacheRequest, CacheTrace, MAX_REPLICAS, PromptUse};
pub use tree::{PrefixTree, PromptId};
