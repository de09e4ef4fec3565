//! From records to breakdowns: the engine model, and what each request waited for.

mod accountant;
mod breakdown;
mod cached_counts;
mod engine_model;
mod estimator;
mod occupancy;
mod pause;
mod queue;
mod replay;
mod truncation;
mod unstreamed;
mod visit;

pub use accountant::{Accountant, settle_alone};
pub use cached_counts::CachedCounts;
pub use replay::LogReplay;
pub use visit::{Arrival, PromptSize, first_token, moment};
