//! The admin address: the live page, `/metrics` and the probes.

mod alerts;
mod buckets;
mod history;
mod hosts;
mod lists;
mod outcome_causes;
mod query;
mod retention;
mod routes;
mod scrape;
mod server;
mod timeline;
mod upstream_health;
mod view;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::Serialize;

pub use history::History;
pub use hosts::AllowedHosts;
pub use server::serve;

use crate::lag::LagMonitor;
use crate::live::LiveRequests;

/// What the admin address shows.
pub struct Admin {
    pub history: Arc<History>,
    pub live: Arc<LiveRequests>,
    pub metrics: scrape::MetricsWriter,
    pub ready: Arc<AtomicBool>,
    pub lag: Arc<LagMonitor>,
    pub hosts: AllowedHosts,
    /// In the order of the configured proxies.
    pub proxies: Vec<ProxyInfo>,
    pub instance: Arc<str>,
    /// The traffic is the demo's, and the page says so.
    pub simulated: bool,
}

#[derive(Debug, Clone, Serialize)]
pub struct ProxyInfo {
    pub name: Arc<str>,
    /// Like `http://127.0.0.1:8400`.
    pub base_url: String,
    pub upstream: String,
}

#[cfg(test)]
mod tests;
