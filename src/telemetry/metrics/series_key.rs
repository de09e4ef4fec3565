//! Identifies a series, and limits the cardinality of attributes that clients and servers choose.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use opentelemetry::{Key, KeyValue};
use smol_str::SmolStr;

use crate::config::Settings;
use crate::record::{Api, Outcome, Record};
use crate::stats::CardinalityLimiter;
use crate::telemetry::conventions::{ProxyAttributes, operation};
use crate::telemetry::names::attribute;
use crate::text::printable;

/// An attribute's value after the cardinality limit is applied.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum LimitedValue {
    Absent,
    Other,
    Configured(InternedValue),
    Admitted(InternedValue),
}

/// An attribute keeps one copy of each of its values for good, so the address identifies it.
#[derive(Debug, Clone, Eq)]
pub struct InternedValue(Arc<str>);

impl PartialEq for InternedValue {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Hash for InternedValue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

impl LimitedValue {
    /// Replaces a value that was not configured with `_OTHER`.
    pub fn collapse(&mut self) {
        if matches!(self, Self::Admitted(_)) {
            *self = Self::Other;
        }
    }
}

/// One attribute and the values that it may take.
///
/// Values are made printable first, because Prometheus text has no escape for a control character,
/// and two values that print alike would put one series in a scrape twice.
struct LimitedAttribute {
    key: Key,
    configured: HashSet<Arc<str>>,
    limiter: CardinalityLimiter,
    overflowed: bool,
}

impl LimitedAttribute {
    fn new(key: impl Into<Key>, configured: &[String], limit: usize) -> Self {
        let configured = configured.iter().map(|value| printable(value).into()).collect();
        Self {
            key: key.into(),
            configured,
            limiter: CardinalityLimiter::new(limit, 0),
            overflowed: false,
        }
    }

    fn get(&self, value: &str) -> Option<LimitedValue> {
        match &*printable(value) {
            // Prometheus treats an empty label as a missing one, and would see one series twice.
            "" => Some(LimitedValue::Absent),
            attribute::OTHER => Some(LimitedValue::Other),
            value => match self.configured.get(value) {
                Some(value) => Some(LimitedValue::Configured(InternedValue(value.clone()))),
                None => self.limiter.get(value).map(InternedValue).map(LimitedValue::Admitted),
            },
        }
    }

    fn find(&self, value: Option<&str>) -> LimitedValue {
        value.map_or(LimitedValue::Absent, |value| self.get(value).unwrap_or(LimitedValue::Other))
    }

    /// Whether this value is new, and a successful request would admit it.
    fn could_admit(&self, value: Option<&str>) -> bool {
        !self.limiter.is_full() && value.is_some_and(|value| self.get(value).is_none())
    }

    fn admit(&mut self, value: Option<&str>) {
        let Some(value) = value.filter(|value| self.get(value).is_none()) else { return };
        if self.limiter.admit(&printable(value), true).is_none() && !self.overflowed {
            self.overflowed = true;
            let remedy = match self.key.as_str().starts_with(attribute::LABEL_PREFIX) {
                true => "set `metrics = false` on the label",
                false => "list the important models in metrics.models",
            };
            tracing::warn!(
                "the metric attribute {} has reached its limit of distinct values, so new ones are \
                 reported as _OTHER.\nRaise limits.label_values, or {remedy}.",
                self.key
            );
        }
    }

    fn attribute(&self, value: &LimitedValue) -> Option<KeyValue> {
        let key = self.key.clone();
        match value {
            LimitedValue::Absent => None,
            LimitedValue::Other => Some(KeyValue::new(key, attribute::OTHER)),
            LimitedValue::Configured(value) | LimitedValue::Admitted(value) => {
                Some(KeyValue::new(key, value.0.clone()))
            }
        }
    }
}

/// The attributes that all metrics of a request share.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SeriesKey {
    pub proxy_index: usize,
    /// It gives the operation and the provider, which lean metrics leave out.
    pub api: Option<Api>,
    pub request_model: LimitedValue,
    pub response_model: LimitedValue,
    /// In the configured order; empty for a metric that carries no labels.
    pub labels: Vec<LimitedValue>,
}

/// Turns requests into series keys, and series keys into attributes.
pub struct SeriesKeyResolver {
    pub proxies: Vec<ProxyAttributes>,
    lean: bool,
    request_models: LimitedAttribute,
    response_models: LimitedAttribute,
    labels: Vec<(SmolStr, LimitedAttribute)>,
}

impl SeriesKeyResolver {
    pub fn new(settings: &Settings) -> Self {
        let (models, limit) = (&settings.telemetry.metrics.models, settings.limits.label_values);
        let labels = settings.labels.iter().filter(|label| label.metrics).map(|label| {
            let key = format!("{}{}", attribute::LABEL_PREFIX, label.name);
            (label.name.clone().into(), LimitedAttribute::new(key, &label.values, limit))
        });
        Self {
            proxies: ProxyAttributes::all(settings),
            lean: settings.telemetry.metrics.lean,
            request_models: LimitedAttribute::new(attribute::REQUEST_MODEL, models, limit),
            response_models: LimitedAttribute::new(attribute::RESPONSE_MODEL, models, limit),
            labels: labels.collect(),
        }
    }

    /// Only a successful request admits new values, so that rejected requests cannot fill the limit.
    pub fn admit(&mut self, record: &Record) {
        if record.outcome == Outcome::Completed {
            self.request_models.admit(record.request_model.as_deref());
            self.response_models.admit(record.response_model.as_deref().filter(|_| !self.lean));
            for (name, label) in &mut self.labels {
                label.admit(record.labels.get(name).map(SmolStr::as_str));
            }
        }
    }

    /// Whether a successful request with these models would admit one of them.
    pub fn could_admit(&self, models: [Option<&str>; 2]) -> bool {
        self.request_models.could_admit(models[0])
            || !self.lean && self.response_models.could_admit(models[1])
    }

    pub fn series_key(&self, proxy_index: usize, api: Api, models: [Option<&str>; 2]) -> SeriesKey {
        SeriesKey {
            proxy_index,
            api: (!self.lean).then_some(api),
            request_model: self.request_models.find(models[0]),
            response_model: self.response_models.find(models[1].filter(|_| !self.lean)),
            labels: Vec::new(),
        }
    }

    pub fn labels(&self, record: &Record) -> Vec<LimitedValue> {
        let value = |name| record.labels.get(name).map(SmolStr::as_str);
        self.labels.iter().map(|(name, label)| label.find(value(name))).collect()
    }

    pub fn attributes(&self, key: &SeriesKey) -> Vec<KeyValue> {
        let proxy = &self.proxies[key.proxy_index];
        let mut attributes = vec![KeyValue::new(attribute::PROXY, proxy.name.clone())];
        if let Some(api) = key.api {
            attributes.push(KeyValue::new(attribute::OPERATION, operation(api)));
            attributes.push(KeyValue::new(attribute::PROVIDER, proxy.provider(api)));
        }
        // The upstream tells apart several processes on one host, which share an instance name.
        attributes.push(KeyValue::new(attribute::SERVER_ADDRESS, proxy.host.clone()));
        attributes.push(KeyValue::new(attribute::SERVER_PORT, i64::from(proxy.port)));
        attributes.extend(self.request_models.attribute(&key.request_model));
        attributes.extend(self.response_models.attribute(&key.response_model));
        let labels = self.labels.iter().zip(&key.labels);
        attributes.extend(labels.filter_map(|((_, label), value)| label.attribute(value)));
        attributes
    }
}
