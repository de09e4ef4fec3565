//! The causes behind a period's failures, with their counts.

use std::cmp::Reverse;

use serde::Serialize;
use smol_str::SmolStr;

use crate::record::{ErrorInfo, Outcome, Record};

/// A server chooses its errors' codes, so they have no bound of their own.
const MAX_CAUSES: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize)]
struct OutcomeCause {
    outcome: Outcome,
    upstream: Option<SmolStr>,
    status: Option<u16>,
    error: Option<ErrorInfo>,
}

/// Those that an upstream or the proxy brought about. The commonest come first.
#[derive(Debug, Clone, Default, Serialize)]
pub struct OutcomeCauses(Vec<(OutcomeCause, u64)>);

impl OutcomeCauses {
    pub fn add(&mut self, record: &Record) {
        let &Record { outcome, status, .. } = record;
        if !matches!(outcome, Outcome::Completed | Outcome::Cancelled) {
            let (upstream, error) = (record.upstream.clone(), record.error.clone());
            self.count(OutcomeCause { outcome, upstream, status, error }, 1);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(cause, requests)| self.count(cause.clone(), *requests));
    }

    pub fn heap_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }

    fn count(&mut self, cause: OutcomeCause, requests: u64) {
        match self.0.iter_mut().find(|(known, _)| *known == cause) {
            Some((_, sum)) => *sum += requests,
            // The rarest gives way, so that a new cause can still become the commonest.
            None => {
                self.0.truncate(MAX_CAUSES - 1);
                self.0.push((cause, requests));
            }
        }
        self.0.sort_by_key(|&(_, requests)| Reverse(requests));
    }
}
