//! The integration tests, as one binary so that they link once.

mod cli;
mod demo;
mod engine_metrics;
mod proxy;
mod reading;
mod report;
mod run;
mod support;
mod telemetry;
mod top;
mod unmeasured;
mod websocket;
