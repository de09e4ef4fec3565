//! Enters each record in the live ledger.

use std::sync::Arc;
use std::time::Instant;

use super::names::sink;
use super::sink::Sink;
use crate::live::LiveRequests;
use crate::record::Record;

pub struct LedgerSink(pub Arc<LiveRequests>);

impl Sink for LedgerSink {
    fn name(&self) -> &'static str {
        sink::ANALYSIS
    }

    fn record(&mut self, record: &Arc<Record>, _gaps: &[u32]) {
        self.0.ledger.add(Instant::now(), record);
    }
}
