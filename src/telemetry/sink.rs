//! The interface that every consumer of records implements.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::record::{Api, Record};

/// Takes finished records and gaps on the export thread. It must not wait for I/O there.
pub trait Sink: Send {
    /// The name under which its dropped items are counted.
    fn name(&self) -> &'static str;

    /// `gaps` holds the request's gaps, in microseconds, that no earlier batch carried.
    fn record(&mut self, record: &Arc<Record>, gaps: &[u32]);

    fn gaps(&mut self, _batch: &GapBatch) {}
}

/// Gaps of a stream that is still open, sent ahead so that it need not hold them all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct GapBatch {
    pub proxy_index: usize,
    pub api: Api,
    pub request_model: Option<SmolStr>,
    pub response_model: Option<SmolStr>,
    pub micros: Vec<u32>,
}
