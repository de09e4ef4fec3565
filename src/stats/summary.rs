//! Totals and distributions of a set of records.

use super::{Figure, Ratio, Sketch, abandoned_wait, finish, hang, is_exact};
use crate::record::{Finish, Note, Outcome, Part, Record, TokenSource};

/// Everything about a set of records that simply adds up.
#[derive(Debug, Clone, Default)]
pub struct Totals {
    pub requests: u64,
    outcomes: [u64; Outcome::ALL.len()],
    notes: [u64; Note::ALL.len()],
    finishes: [u64; Finish::ALL.len()],
    abandoned: u64,
    hung: u64,
    broken: u64,
    /// The records with a finish reason and no `finish`. The release that wrote them did not look
    /// for broken replies.
    unchecked_replies: u64,
    cache_reports: CacheReports,
    output_by_source: [u64; TokenSource::ALL.len()],
    /// The seconds in each part of the breakdown, or `None` if no request showed that part.
    time: [Option<f64>; Part::ALL.len()],
    /// Token totals. Each is `None` until a record has that count.
    pub input: Option<u64>,
    pub cached: Option<u64>,
    pub cache_write: Option<u64>,
    pub output: Option<u64>,
    pub reasoning: Option<u64>,
}

/// The requests that have both an input count and a cached count.
#[derive(Debug, Clone, Copy, Default)]
struct CacheReports {
    requests: u64,
    cached: f64,
    input: f64,
    input_squares: f64,
}

impl CacheReports {
    fn merge(&mut self, other: Self) {
        self.requests += other.requests;
        self.cached += other.cached;
        self.input += other.input;
        self.input_squares += other.input_squares;
    }
}

/// Counts come from servers and files, so a sum must not overflow.
fn add_to(total: &mut Option<u64>, count: Option<u64>) {
    if let Some(count) = count {
        *total = Some(total.unwrap_or(0).saturating_add(count));
    }
}

fn add_each(totals: &mut [u64], counts: &[u64]) {
    totals.iter_mut().zip(counts).for_each(|(total, &count)| *total = total.saturating_add(count));
}

impl Totals {
    pub fn add(&mut self, record: &Record) {
        self.requests += 1;
        self.outcomes[record.outcome as usize] += 1;
        record.notes.iter().for_each(|note| self.notes[note as usize] += 1);
        for (part, time) in record.breakdown.iter().flat_map(|breakdown| breakdown.parts()) {
            *self.time[part as usize].get_or_insert(0.0) += time.seconds();
        }
        self.abandoned += u64::from(abandoned_wait(record).is_some());
        self.hung += u64::from(hang(record).is_some());
        if let Some((source, tokens)) = record.token_source.zip(record.output_tokens) {
            let total = &mut self.output_by_source[source as usize];
            *total = total.saturating_add(tokens);
        }
        finish(record).into_iter().for_each(|finish| self.finishes[finish as usize] += 1);
        self.broken += u64::from(record.is_broken());
        self.unchecked_replies +=
            u64::from(record.finish.is_none() && !record.finish_reasons.is_empty());
        if let Some((input, cached)) = record.input_tokens.zip(record.cached_input_tokens) {
            let (input, cached) = (input as f64, cached.min(input) as f64);
            self.cache_reports.merge(CacheReports {
                requests: 1,
                cached,
                input,
                input_squares: input * input,
            });
        }
        add_to(&mut self.cache_write, record.cache_write_tokens);
        add_to(&mut self.input, record.input_tokens);
        add_to(&mut self.cached, record.cached_input_tokens);
        add_to(&mut self.output, record.output_tokens);
        add_to(&mut self.reasoning, record.reasoning_tokens);
    }

    pub fn merge(&mut self, other: &Self) {
        self.requests += other.requests;
        self.abandoned += other.abandoned;
        self.hung += other.hung;
        for (own, other) in self.time.iter_mut().zip(other.time) {
            *own = other.map(|other| own.unwrap_or(0.0) + other).or(*own);
        }
        add_each(&mut self.outcomes, &other.outcomes);
        add_each(&mut self.notes, &other.notes);
        add_each(&mut self.output_by_source, &other.output_by_source);
        add_each(&mut self.finishes, &other.finishes);
        self.broken += other.broken;
        self.unchecked_replies += other.unchecked_replies;
        self.cache_reports.merge(other.cache_reports);
        add_to(&mut self.cache_write, other.cache_write);
        add_to(&mut self.input, other.input);
        add_to(&mut self.cached, other.cached);
        add_to(&mut self.output, other.output);
        add_to(&mut self.reasoning, other.reasoning);
    }

    pub fn outcomes(&self) -> impl Iterator<Item = (Outcome, u64)> {
        Outcome::ALL.iter().copied().zip(self.outcomes)
    }

    /// Where the time went, in seconds.
    pub fn time(&self) -> impl Iterator<Item = (Part, Option<f64>)> + Clone {
        Part::ALL.iter().copied().zip(self.time)
    }

    pub fn finishes(&self) -> impl Iterator<Item = (Finish, u64)> {
        Finish::ALL.iter().copied().zip(self.finishes)
    }

    /// The notes that occur, each with its number of requests.
    pub fn notes(&self) -> impl Iterator<Item = (Note, u64)> {
        Note::ALL.iter().copied().zip(self.notes).filter(|&(_, count)| count > 0)
    }

    pub fn output_by_source(&self) -> impl Iterator<Item = (TokenSource, u64)> {
        TokenSource::ALL.iter().copied().zip(self.output_by_source)
    }

    pub fn count(&self, share: Ratio) -> u64 {
        match share {
            Ratio::Completed => self.outcomes[Outcome::Completed as usize],
            Ratio::Errors => self.outcomes().filter(|(end, _)| end.is_error()).map(|c| c.1).sum(),
            Ratio::Stalled => self.notes[Note::Stalled as usize],
            Ratio::Abandoned => self.abandoned,
            Ratio::Hung => self.hung,
            Ratio::Broken => self.broken,
            Ratio::Length => self.finishes[Finish::Length as usize],
            Ratio::Cached => self.cache_reports.cached as u64,
        }
    }

    /// The number of requests that the share is known for.
    pub fn samples(&self, share: Ratio) -> u64 {
        let never_checked = self.unchecked_replies > 0
            && self.unchecked_replies == self.finishes.iter().sum::<u64>()
            && self.broken == 0;
        match share {
            Ratio::Broken if never_checked => 0,
            Ratio::Cached => self.cache_reports.requests,
            _ => self.requests,
        }
    }

    /// How many equally weighted samples the share is worth. Long prompts dominate the cached
    /// share, so that is Kish's effective sample size.
    pub fn effective_samples(&self, share: Ratio) -> f64 {
        let CacheReports { input, input_squares, .. } = self.cache_reports;
        match share {
            Ratio::Cached => ratio(input * input, input_squares).unwrap_or(0.0),
            _ => self.samples(share) as f64,
        }
    }

    pub fn share(&self, share: Ratio) -> Option<f64> {
        match share {
            Ratio::Cached => self.cached_share(),
            _ => ratio(self.count(share) as f64, self.samples(share) as f64),
        }
    }

    /// The share of the output tokens that the server counted.
    pub fn exact_share(&self) -> Option<f64> {
        let exact = self.output_by_source().filter(|&(source, _)| is_exact(source));
        ratio(exact.map(|(_, tokens)| tokens as f64).sum(), self.output? as f64)
    }

    /// Requests with no cached count are left out, since they are not known to be misses.
    pub fn cached_share(&self) -> Option<f64> {
        ratio(self.cache_reports.cached, self.cache_reports.input)
    }
}

fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub counts: Totals,
    figures: [Sketch; Figure::ALL.len()],
    /// The earliest start and the latest end, in microseconds since 1970.
    span: Option<(i64, i64)>,
}

impl Summary {
    pub fn add(&mut self, record: &Record) {
        self.counts.add(record);
        for (figure, sketch) in Figure::ALL.into_iter().zip(&mut self.figures) {
            if let Some(value) = figure.of(record) {
                sketch.add(value);
            }
        }
        let start = record.start.as_microsecond();
        self.cover((start, start.saturating_add_unsigned(record.duration_ms.micros())));
    }

    pub fn merge(&mut self, other: &Self) {
        self.counts.merge(&other.counts);
        self.figures.iter_mut().zip(&other.figures).for_each(|(own, other)| own.merge(other));
        other.span.into_iter().for_each(|span| self.cover(span));
    }

    fn cover(&mut self, (start, end): (i64, i64)) {
        let (first, last) = self.span.unwrap_or((start, end));
        self.span = Some((first.min(start), last.max(end)));
    }

    pub fn figure(&self, figure: Figure) -> &Sketch {
        &self.figures[figure as usize]
    }

    pub fn start(&self) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_microsecond(self.span?.0).ok()
    }

    /// From the first request's start to the last one's end.
    pub fn seconds(&self) -> Option<f64> {
        self.span.map(|(start, end)| end.abs_diff(start) as f64 / 1e6)
    }

    pub fn per_second(&self, amount: Option<u64>) -> Option<f64> {
        ratio(amount? as f64, self.seconds()?)
    }
}
