//! Percentiles and summaries of many records, in memory that does not grow with their number.

mod advice;
mod cache;
mod cardinality;
mod censored;
mod figure;
mod interval;
mod log_model;
mod note_help;
mod outcome_help;
mod prefix_help;
mod request;
mod sketch;
mod summary;
mod timeline;
pub mod units;

pub use advice::{Remedy, advice};
pub use cache::{CacheTotals, MissSummary};
pub use cardinality::CardinalityLimiter;
pub use censored::{censored_latency, slowness};
pub use figure::{Figure, Ratio, Statistic};
pub use interval::{Confidence, Estimate, MIN_SAMPLES, dependence, fisher_mid_p};
pub use log_model::{Adjustment, LogChange, LogSamples};
pub use note_help::NoteHelp;
pub use outcome_help::OutcomeHelp;
pub use prefix_help::{MissCause, describe_reason, explain_prefix};
pub use request::{
    abandoned_wait, finish, hang, is_empty_reply, is_exact, is_receipt, served, uncached_tokens,
    worst_stall,
};
pub use sketch::Sketch;
pub use summary::{Summary, Totals};
pub use timeline::{EngineName, Segment, TimelinePause, TimelineRow, label_list, segments};
