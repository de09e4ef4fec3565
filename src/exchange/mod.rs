//! The proxy's observer. It joins tap, dialect and measure for one request, contains their
//! panics, and yields exactly one record.

mod classify;
mod client;
mod factory;
mod inference;
mod meter;
mod offload;
mod passthrough;
mod rate_limit;
#[cfg(test)]
mod tests;
mod trace;
mod websocket;
mod worker;

pub use factory::{MeasureContext, ObserverFactory};
pub use meter::{EndReason, FinishOutput, Meter, MeterConfig};
pub use worker::MeterWorker;
