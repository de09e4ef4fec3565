//! The part of the live page's data that the terminal shows. Times are in milliseconds.

use serde::Deserialize;

#[derive(Deserialize)]
pub struct View {
    pub instance: String,
    pub simulated: bool,
    pub findings: Vec<Finding>,
    pub alerts: Vec<Alert>,
    pub no_findings: String,
    pub total: Figures,
    pub by_model: Vec<(Option<String>, Figures)>,
    pub open: OpenList,
}

#[derive(Deserialize)]
pub struct Finding {
    pub text: String,
}

#[derive(Deserialize)]
pub struct Alert {
    pub summary: String,
}

#[derive(Deserialize)]
pub struct Figures {
    pub seconds: f64,
    pub requests: u64,
    pub errors: u64,
    /// The seconds in each part of the breakdown.
    pub time: Vec<(String, f64)>,
    pub ttft: Percentiles,
    pub tpot: Percentiles,
    pub output_rate: Option<f64>,
    pub estimated: bool,
    pub cache_reached: Option<f64>,
}

#[derive(Deserialize)]
pub struct Percentiles {
    pub p50: Option<f64>,
    pub p95: Option<f64>,
}

#[derive(Deserialize)]
pub struct OpenList {
    pub count: u64,
    /// The stalled ones first, and then the oldest.
    pub requests: Vec<OpenRequest>,
}

#[derive(Deserialize)]
pub struct OpenRequest {
    pub model: Option<String>,
    pub phase: String,
    pub streaming: bool,
    pub stalled: bool,
    pub age_ms: f64,
    pub ttft_ms: Option<f64>,
    pub output_events: u64,
}
