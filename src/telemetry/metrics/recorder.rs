//! Which of a record's figures go into which metric.

use opentelemetry::metrics::Meter;

use super::exemplars::ExemplarStore;
use super::family::{ExtraAttributes, MetricFamily};
use super::series_key::{SeriesKey, SeriesKeyResolver};
use crate::config::Settings;
use crate::record::{Micros, Outcome, Record, TokenSource};
use crate::stats::{Figure, MissCause, abandoned_wait};
use crate::telemetry::conventions::ErrorType;
use crate::telemetry::names::{CACHE_SHARES, PROMPT_SIZES, metric};

/// The instruments of one meter.
pub struct MetricRecorder {
    duration: MetricFamily,
    ttft: MetricFamily,
    tpot: MetricFamily,
    first_answer: MetricFamily,
    reasoning_duration: MetricFamily,
    itl: MetricFamily,
    abandoned_wait: MetricFamily,
    queue_time: MetricFamily,
    prefill_time: MetricFamily,
    server_queue_time: MetricFamily,
    server_prefill_time: MetricFamily,
    request_time: MetricFamily,
    token_usage: MetricFamily,
    requests: MetricFamily,
    tokens: MetricFamily,
    cached_input_tokens: MetricFamily,
    reasoning_tokens: MetricFamily,
    cache_write_tokens: MetricFamily,
    reusable_tokens: MetricFamily,
    missed_tokens: MetricFamily,
    finishes: MetricFamily,
    broken_replies: MetricFamily,
    notes: MetricFamily,
    paused_time: MetricFamily,
    interference_suffered: MetricFamily,
    interference_caused: MetricFamily,
}

/// A record with its series key, both without and with the configured labels.
pub struct KeyedRecord<'a> {
    pub record: &'a Record,
    /// Whether its span was queued for export, so that exemplars may name it.
    pub span_kept: bool,
    pub resolver: &'a SeriesKeyResolver,
    pub plain: &'a SeriesKey,
    pub labelled: &'a SeriesKey,
}

impl MetricRecorder {
    pub fn new(meter: &Meter, exemplars: &ExemplarStore, settings: &Settings) -> Self {
        let family = |metric| MetricFamily::new(metric, meter, settings);
        Self {
            duration: family(metric::DURATION).with_exemplars(exemplars),
            ttft: family(metric::TTFT).with_exemplars(exemplars),
            tpot: family(metric::TPOT).with_exemplars(exemplars),
            first_answer: family(metric::FIRST_ANSWER).with_exemplars(exemplars),
            reasoning_duration: family(metric::REASONING_DURATION),
            itl: family(metric::ITL).with_exemplars(exemplars),
            abandoned_wait: family(metric::ABANDONED_WAIT),
            queue_time: family(metric::QUEUE_TIME),
            prefill_time: family(metric::PREFILL_TIME),
            server_queue_time: family(metric::SERVER_QUEUE_TIME),
            server_prefill_time: family(metric::SERVER_PREFILL_TIME),
            request_time: family(metric::REQUEST_TIME),
            token_usage: family(metric::TOKEN_USAGE),
            requests: family(metric::REQUESTS),
            tokens: family(metric::TOKENS),
            cached_input_tokens: family(metric::CACHED_INPUT_TOKENS),
            reasoning_tokens: family(metric::REASONING_TOKENS),
            cache_write_tokens: family(metric::CACHE_WRITE_TOKENS),
            reusable_tokens: family(metric::REUSABLE_TOKENS),
            missed_tokens: family(metric::MISSED_TOKENS),
            finishes: family(metric::FINISHES),
            broken_replies: family(metric::BROKEN_REPLIES),
            notes: family(metric::NOTES),
            paused_time: family(metric::PAUSED_TIME),
            interference_suffered: family(metric::INTERFERENCE_SUFFERED),
            interference_caused: family(metric::INTERFERENCE_CAUSED),
        }
    }

    pub fn record(&mut self, sample: &KeyedRecord) {
        self.counts(sample);
        self.times(sample);
        self.lost_time(sample);
    }

    pub fn gaps(&mut self, resolver: &SeriesKeyResolver, key: &SeriesKey, micros: &[u32]) {
        if !micros.is_empty() {
            let series = self.itl.series(resolver, key, ExtraAttributes::None);
            micros.iter().for_each(|&gap| series.record(f64::from(gap) / 1e6));
        }
    }

    fn counts(&mut self, &KeyedRecord { record, resolver, plain, labelled, .. }: &KeyedRecord) {
        let add = |family: &mut MetricFamily, key, extra, count: Option<u64>| {
            if let Some(count) = count {
                family.series(resolver, key, extra).record(count as f64);
            }
        };
        add(&mut self.requests, labelled, ExtraAttributes::Outcome(record.outcome), Some(1));
        if let Some(finish) = record.finish {
            add(&mut self.finishes, labelled, ExtraAttributes::Finish(finish), Some(1));
        }
        // Adding 0 creates the series, so that Prometheus sees the first broken reply as a rise.
        let broken = Some(record.is_broken().into());
        add(&mut self.broken_replies, labelled, ExtraAttributes::None, broken);
        add(
            &mut self.cache_write_tokens,
            labelled,
            ExtraAttributes::None,
            record.cache_write_tokens,
        );
        if let Some(prefix) = &record.prefix {
            add(&mut self.reusable_tokens, labelled, ExtraAttributes::None, prefix.reusable_tokens);
            if let Some(MissCause { verdict, changed_in, .. }) = MissCause::of(record) {
                add(
                    &mut self.missed_tokens,
                    labelled,
                    ExtraAttributes::Miss(verdict, changed_in),
                    prefix.missed_tokens,
                );
            }
        }
        for note in record.notes.iter() {
            add(&mut self.notes, labelled, ExtraAttributes::Note(note), Some(1));
        }
        add(
            &mut self.cached_input_tokens,
            labelled,
            ExtraAttributes::None,
            record.cached_input_tokens,
        );
        add(&mut self.reasoning_tokens, labelled, ExtraAttributes::None, record.reasoning_tokens);
        for (kind, count, source) in [
            // Only a server can count the input.
            ("input", record.input_tokens, TokenSource::Usage),
            ("output", record.output_tokens, record.token_source.unwrap_or(TokenSource::Events)),
        ] {
            add(&mut self.tokens, labelled, ExtraAttributes::Tokens(kind, source), count);
            if source != TokenSource::Events {
                add(&mut self.token_usage, plain, ExtraAttributes::TokenType(kind), count);
            }
        }
    }

    fn lost_time(&mut self, &KeyedRecord { record, resolver, labelled, .. }: &KeyedRecord) {
        for (part, time) in record.breakdown.iter().flat_map(|breakdown| breakdown.parts()) {
            self.request_time
                .series(resolver, labelled, ExtraAttributes::Part(part))
                .record(time.seconds());
        }
        for (family, time) in [
            (&mut self.paused_time, record.pauses.as_ref().map(|pauses| pauses.total_ms)),
            (&mut self.interference_suffered, record.interference.map(|it| it.suffered_ms)),
            (&mut self.interference_caused, record.interference.map(|it| it.caused_ms)),
        ] {
            if let Some(time) = time {
                family.series(resolver, labelled, ExtraAttributes::None).record(time.seconds());
            }
        }
    }

    fn times(
        &mut self,
        &KeyedRecord { record, span_kept, resolver, plain, labelled }: &KeyedRecord,
    ) {
        let observe = |family: &mut MetricFamily, key, extra, time: Option<Micros>| {
            if let Some(time) = time {
                let series = family.series(resolver, key, extra);
                series.record(time.seconds());
                if span_kept {
                    series.add_exemplar(time.seconds(), record);
                }
            }
        };
        observe(&mut self.ttft, labelled, prompt_classes(record), record.ttft_ms);
        observe(
            &mut self.abandoned_wait,
            plain,
            ExtraAttributes::Outcome(record.outcome),
            abandoned_wait(record),
        );
        let parts = record.breakdown.unwrap_or_default();
        for (family, time) in [
            (&mut self.queue_time, parts.queue_ms),
            (&mut self.prefill_time, parts.prefill_ms),
            (&mut self.server_queue_time, record.server.queue_ms),
            (&mut self.server_prefill_time, record.server.prefill_ms),
        ] {
            observe(family, plain, ExtraAttributes::None, time);
        }

        // The longest gap is the one that a spike in the histogram should lead to.
        if let Some(gaps) = record.itl_ms.filter(|_| span_kept) {
            let series = self.itl.series(resolver, plain, ExtraAttributes::None);
            series.add_exemplar(gaps.max.seconds(), record);
        }

        let time = |figure: Figure| figure.time_of(record);
        observe(&mut self.first_answer, plain, ExtraAttributes::None, time(Figure::FirstAnswer));
        let error = ErrorType::of(record.outcome, record.status)
            .map_or(ExtraAttributes::None, ExtraAttributes::Error);
        observe(&mut self.duration, plain, error, time(Figure::Duration));
        observe(
            &mut self.reasoning_duration,
            plain,
            ExtraAttributes::None,
            time(Figure::Reasoning),
        );
        let source = record.token_source.map_or(ExtraAttributes::None, ExtraAttributes::Source);
        observe(
            &mut self.tpot,
            plain,
            source,
            time(Figure::Tpot).filter(|_| record.outcome == Outcome::Completed),
        );
    }
}

fn prompt_classes(record: &Record) -> ExtraAttributes {
    let class_of = |classes: &[(&'static str, u64)], value| {
        classes[classes.partition_point(|&(_, from)| from <= value) - 1].0
    };
    let counts = record.cached_input_tokens.zip(record.input_tokens);
    let percent = counts.and_then(|(cached, input)| cached.saturating_mul(100).checked_div(input));
    ExtraAttributes::Prompt {
        size: class_of(&PROMPT_SIZES, record.request_bytes),
        cache_share: percent.map(|percent| class_of(&CACHE_SHARES, percent)),
    }
}
