//! One metric's series: bound to their attributes once, and capped in number.
//!
//! Each attribute has a cardinality limit, but their combinations do not. The SDK's own cap would merge the excess
//! into one series with no outcome or token type, and sums by those would be wrong. So past the cap
//! here, only the values that clients chose become `_OTHER`.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::AHashMap;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{BoundCounter, BoundHistogram, Counter, Histogram, Meter};

use super::exemplars::{ExemplarReservoir, ExemplarStore};
use super::series_key::{LimitedValue, SeriesKey, SeriesKeyResolver};
use super::{buckets, lean};
use crate::config::Settings;
use crate::record::{ChangedIn, Finish, Note, Outcome, Part, PrefixVerdict, Record, TokenSource};
use crate::telemetry::conventions::ErrorType;
use crate::telemetry::names::{MetricDefinition, MetricKind, attribute};

/// One record adds to a series for each part of its breakdown.
const MAX_RECENT_SERIES: usize = Part::ALL.len();

/// The series that a metric may have before values become `_OTHER`: 2,000 by default.
pub fn series_limit(settings: &Settings) -> usize {
    settings.limits.label_values.saturating_mul(20).clamp(2000, 20_000)
}

/// The attributes that tell apart the series with one key. Each has a closed set of values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ExtraAttributes {
    None,
    Error(ErrorType),
    Outcome(Outcome),
    Finish(Finish),
    Note(Note),
    Part(Part),
    Miss(PrefixVerdict, Option<ChangedIn>),
    Prompt { size: &'static str, cache_share: Option<&'static str> },
    Source(TokenSource),
    TokenType(&'static str),
    Tokens(&'static str, TokenSource),
}

impl ExtraAttributes {
    /// Leaves out the attributes that multiply a histogram's buckets.
    fn lean(self) -> Self {
        match self {
            Self::Error(_) | Self::Source(_) => Self::None,
            Self::Prompt { size, .. } => Self::Prompt { size, cache_share: None },
            other => other,
        }
    }

    fn attributes(self) -> Vec<KeyValue> {
        let one = |key, value| vec![KeyValue::new(key, value)];
        match self {
            Self::None => Vec::new(),
            Self::Error(error) => vec![KeyValue::new(attribute::ERROR_TYPE, error.name())],
            Self::Outcome(outcome) => one(attribute::OUTCOME, outcome.name()),
            Self::Finish(finish) => one(attribute::FINISH, finish.name()),
            Self::Part(part) => one(attribute::PART, part.name()),
            Self::Note(note) => one(attribute::NOTE, note.name()),
            Self::Miss(verdict, changed_in) => {
                let place = changed_in.map(|place| one(attribute::PREFIX_CHANGED_IN, place.name()));
                [one(attribute::PREFIX_VERDICT, verdict.name()), place.unwrap_or_default()].concat()
            }
            Self::Prompt { size, cache_share } => {
                let share = cache_share.map(|class| one(attribute::CACHE_SHARE, class));
                [one(attribute::PROMPT_SIZE, size), share.unwrap_or_default()].concat()
            }
            Self::Source(source) => one(attribute::TOKEN_SOURCE, source.name()),
            Self::TokenType(kind) => one(attribute::TOKEN_TYPE, kind),
            Self::Tokens(kind, source) => {
                [Self::TokenType(kind).attributes(), Self::Source(source).attributes()].concat()
            }
        }
    }
}

enum SyncInstrument {
    Counter(Counter<u64>),
    Seconds(Counter<f64>),
    Histogram(Histogram<f64>),
}

/// One series.
pub enum BoundSeries {
    Counter(BoundCounter<u64>),
    Seconds(BoundCounter<f64>),
    Histogram(BoundHistogram<f64>, Option<Arc<ExemplarReservoir>>),
}

impl BoundSeries {
    pub fn record(&self, value: f64) {
        match self {
            Self::Counter(counter) => counter.add(value as u64),
            Self::Seconds(counter) => counter.add(value),
            Self::Histogram(histogram, _) => histogram.record(value),
        }
    }

    /// Links a value that was recorded to the record's span.
    pub fn add_exemplar(&self, value: f64, record: &Record) {
        if let Self::Histogram(_, Some(reservoir)) = self {
            reservoir.offer(value, record);
        }
    }
}

pub struct MetricFamily {
    definition: MetricDefinition,
    instrument: SyncInstrument,
    boundaries: Arc<[f64]>,
    exemplars: Option<ExemplarStore>,
    lean: bool,
    limit: usize,
    by_key: AHashMap<(SeriesKey, ExtraAttributes), usize>,
    /// Most records are like the one before, so its series are tried before the map.
    recent: VecDeque<(SeriesKey, ExtraAttributes, usize)>,
    series: Vec<BoundSeries>,
}

impl MetricFamily {
    pub fn new(metric: MetricDefinition, meter: &Meter, settings: &Settings) -> Self {
        let MetricDefinition { name, unit, help, kind } = metric;
        let lean = settings.telemetry.metrics.lean;
        let mut boundaries = Vec::new();
        let instrument = if let MetricKind::Histogram(bucket_set) = kind {
            if !lean || lean::keeps_buckets(metric) {
                boundaries = buckets::boundaries(bucket_set, &settings.telemetry.metrics);
            }
            let histogram = meter.f64_histogram(name).with_boundaries(boundaries.clone());
            SyncInstrument::Histogram(histogram.with_unit(unit).with_description(help).build())
        } else if unit == "s" {
            SyncInstrument::Seconds(
                meter.f64_counter(name).with_unit(unit).with_description(help).build(),
            )
        } else {
            SyncInstrument::Counter(
                meter.u64_counter(name).with_unit(unit).with_description(help).build(),
            )
        };
        Self {
            definition: metric,
            instrument,
            boundaries: boundaries.into(),
            exemplars: None,
            lean,
            limit: series_limit(settings),
            by_key: AHashMap::new(),
            recent: VecDeque::new(),
            series: Vec::new(),
        }
    }

    pub fn with_exemplars(self, store: &ExemplarStore) -> Self {
        Self { exemplars: Some(store.clone()), ..self }
    }

    pub fn series(
        &mut self,
        resolver: &SeriesKeyResolver,
        key: &SeriesKey,
        extra: ExtraAttributes,
    ) -> &BoundSeries {
        let recent = self.recent.iter().find(|recent| recent.1 == extra && recent.0 == *key);
        if let Some(&(.., index)) = recent {
            return &self.series[index];
        }
        let index = self.find_or_bind(resolver, key, extra);
        self.recent.truncate(MAX_RECENT_SERIES - 1);
        self.recent.push_front((key.clone(), extra, index));
        &self.series[index]
    }

    fn find_or_bind(
        &mut self,
        resolver: &SeriesKeyResolver,
        key: &SeriesKey,
        extra: ExtraAttributes,
    ) -> usize {
        let extra = if self.lean { extra.lean() } else { extra };
        let mut key = (key.clone(), extra);
        if self.lean && !lean::keeps_labels(self.definition) {
            key.0.labels.clear();
        }
        let mut found = self.by_key.get(&key);
        if found.is_none() && self.series.len() >= self.limit {
            key.0.response_model.collapse();
            key.0.labels.iter_mut().for_each(LimitedValue::collapse);
            found = self.by_key.get(&key);
        }
        if found.is_none() && self.series.len() >= self.limit + self.limit / 2 {
            key.0.request_model.collapse();
            found = self.by_key.get(&key);
        }
        found.copied().unwrap_or_else(|| {
            let attributes = [resolver.attributes(&key.0), extra.attributes()].concat();
            self.series.push(match &self.instrument {
                SyncInstrument::Counter(counter) => BoundSeries::Counter(counter.bind(&attributes)),
                SyncInstrument::Seconds(counter) => BoundSeries::Seconds(counter.bind(&attributes)),
                SyncInstrument::Histogram(histogram) => {
                    let reservoir = self.exemplars.as_ref().map(|store| {
                        store.reservoir(self.definition.name, &attributes, self.boundaries.clone())
                    });
                    BoundSeries::Histogram(histogram.bind(&attributes), reservoir)
                }
            });
            self.by_key.insert(key, self.series.len() - 1);
            self.series.len() - 1
        })
    }
}
