//! From records to breakdowns: the engine model, and what each request waited for.

mod accountant;
mod breakdown;
mod engine_model;
mod estimator;
mod occupancy;
mod pause;
mod queue;
mod replay;
mod unstreamed;
mod visit;

pub use accountant::{Accountant, settle_alone};
pub use replay::LogReplay;
pub use visit::{Arrival, PromptSize, moment};
