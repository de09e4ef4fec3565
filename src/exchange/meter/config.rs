//! What all meters share.

use std::sync::Arc;

use http::Method;

use super::credential::CredentialHasher;
use super::session::SessionHeaders;
use crate::config::Settings;
use crate::dialect::{Dialect, FieldRoles};
use crate::measure::{MeasureConfig, ReasoningTags};
use crate::record::Api;
use crate::tap::{MemoryBudget, MemoryReservation};

pub struct MeterConfig {
    pub(super) measure: MeasureConfig,
    pub(super) fields: FieldRoles,
    pub(in crate::exchange) event_size: usize,
    pub(super) label_length: usize,
    pub(super) hashes_prompts: bool,
    pub(super) session_headers: SessionHeaders,
    pub(super) credentials: CredentialHasher,
    budget: Arc<MemoryBudget>,
    paths: Vec<(String, Api)>,
    has_default_tokenizer: bool,
    tokenizer_models: Vec<String>,
}

impl MeterConfig {
    pub fn new(settings: &Settings) -> Self {
        let Settings { measure, limits, .. } = settings;
        let paths = measure.paths.iter().map(|(ending, api)| (bare(ending).to_owned(), *api));
        Self {
            measure: MeasureConfig {
                stall: measure.stall.into(),
                tags: Arc::new(ReasoningTags::new(&measure.think_tags)),
                require_finish: measure.require_finish,
            },
            fields: FieldRoles::new(measure),
            event_size: limits.event_size,
            label_length: limits.label_length,
            hashes_prompts: measure.prefix,
            session_headers: SessionHeaders::new(settings),
            credentials: CredentialHasher::default(),
            budget: MemoryBudget::new(limits.tap_memory_per_stream, limits.tap_memory_total),
            paths: paths.collect(),
            has_default_tokenizer: measure.tokenizer.is_some(),
            tokenizer_models: measure.tokenizers.keys().cloned().collect(),
        }
    }

    /// `None` for a request that is not inference. Configured paths come before the known ones.
    pub fn api(&self, method: &Method, path: &str) -> Option<Api> {
        if method != Method::POST {
            return None;
        }
        let path = bare(path);
        // The root, which has no ending, is where TGI and SageMaker containers also listen.
        let matches =
            |ending: &str| if ending.is_empty() { path.is_empty() } else { path.ends_with(ending) };
        let configured = self.paths.iter().filter(|(ending, _)| matches(ending));
        let longest = configured.max_by_key(|(ending, _)| ending.len());
        longest.map(|&(_, api)| api).or_else(|| Dialect::at(path))
    }

    pub fn reserve_memory(&self) -> MemoryReservation {
        MemoryReservation::new(self.budget.clone())
    }

    /// The bytes that all meters now hold against the total limit.
    pub fn memory_in_use(&self) -> usize {
        self.budget.used()
    }

    pub(super) fn has_tokenizer(&self, model: Option<&str>) -> bool {
        self.has_default_tokenizer
            || self.tokenizer_models.iter().any(|name| Some(&**name) == model)
    }

    pub(super) fn has_any_tokenizer(&self) -> bool {
        self.has_default_tokenizer || !self.tokenizer_models.is_empty()
    }
}

/// Without a query or a trailing slash.
pub(in crate::exchange) fn bare(path: &str) -> &str {
    path.split_once('?').map_or(path, |(path, _)| path).trim_end_matches('/')
}
