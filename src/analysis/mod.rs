//! Everything that looks at more than one request.
//!
//! ```text
//! forwarding threads -> RequestEvent -> analysis thread -> whole records -> export
//! ```
//!
//! Only `worker` reads a clock or starts a thread. The rest takes events and times from its
//! caller, so its tests are exact and never sleep.

mod conversation;
mod engine_state;
mod event;
#[cfg(test)]
mod harness;
mod interference;
mod pipeline;
mod shrink;
mod silence;
mod usual_gaps;
mod worker;

pub use conversation::{
    CacheGranularity, ConversationAnalyzer, PrefixEvidence, USUAL_MIN_CACHED, note_for,
};
pub use event::{EngineId, FinishedRequest, RequestEvent, TrackedRequest};
pub use pipeline::{AnalysisPipeline, Analyzer};
pub use silence::SilenceTracker;
pub use usual_gaps::UsualGaps;
pub use worker::{AnalysisHandle, AnalysisLoss, AnalysisOutput};

use crate::config::Settings;

/// The analyzers, in the order in which they see each event.
pub fn analyzers(settings: &Settings) -> Vec<Box<dyn Analyzer>> {
    vec![Box::new(ConversationAnalyzer::new(settings))]
}
