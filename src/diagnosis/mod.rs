//! Accounts for every request's time, and finds what was lost and why.
//!
//! ```text
//! records -> engine model -> breakdown -> losses -> root causes -> findings -> words
//! ```
//!
//! It reads no clock and does no I/O. The proxy, the live page and `report` all call it.

mod accounting;
mod cache;
mod case;
mod causes;
mod curve;
mod engine_evidence;
mod entry;
mod findings;
mod history;
mod kind;
mod ledger;
mod limit;
mod parallel;
mod samples;
#[cfg(test)]
mod tests;
mod words;

pub use accounting::{Accountant, Arrival, CachedCounts, LogReplay, moment, settle_alone};
pub use cache::{
    CacheRequest, CacheTrace, MAX_REPLICAS, Placement, Prediction, PrefixTree, PromptId, PromptUse,
    Today,
};
pub use findings::{ChangeNotice, Diagnosis, Finding, Traffic};
pub use history::History;
pub use kind::FindingKind;
pub use ledger::{Ledger, Row};
