//! The moments at which latency or the workload changed, and what changed with them.

use std::collections::BTreeMap;

use super::culprit::Group;
use super::pace::PaceAnalysis;
use super::segments::{MIN_SEGMENT, segments};
use crate::diagnosis::entry::Entry;
use crate::diagnosis::kind::FindingKind;
use crate::diagnosis::ledger::Row;
use crate::diagnosis::parallel;
use crate::diagnosis::samples::{median, quantile};
use crate::record::{Outcome, Part};

/// Traffic varies by less than this all the time.
const MIN_RATIO: f64 = 2.0;
const MIN_RATE_RATIO: f64 = 1.6;
const MAX_CHANGES: usize = 8;
/// Moments that are closer together are one change.
const MIN_DISTANCE_MS: f64 = 8000.0;
/// Smaller changes of a latency are not felt.
const MIN_TTFT_CHANGE_MS: f64 = 25.0;

/// A figure before and after.
#[derive(Debug, Clone, Copy)]
pub struct Shift {
    pub from: f64,
    pub to: f64,
}

impl Shift {
    pub fn ratio(self) -> f64 {
        self.to / self.from
    }

    fn is_at_least(self, ratio: f64) -> bool {
        self.from > 0.0 && self.to > 0.0 && self.ratio().max(1.0 / self.ratio()) >= ratio
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Latency {
    Ttft,
    SlowTtft,
    Tpot,
    Duration,
}

#[derive(Debug, Clone, Copy)]
pub enum WorkloadChange<'a> {
    /// In requests a second.
    Rate(Shift),
    /// The requests that were open at once.
    Open(Shift),
    /// The sender is `None` where all of the traffic changed. In tokens.
    Prompts(Option<Group<'a>>, Shift),
    Uncached(Shift),
    Replies(Shift),
    /// `reply` is its usual length, if that is well above the others'.
    NewSender {
        sender: Group<'a>,
        per_second: f64,
        prompt: f64,
        reply: Option<f64>,
    },
    /// The work and the load do not explain it.
    SlowerEngine,
}

pub struct Change<'a> {
    pub at: f64,
    pub latency: Option<(Latency, Shift)>,
    pub workload: Vec<WorkloadChange<'a>>,
}

type Figure = fn(&Entry) -> Option<f64>;

fn reply(entry: &Entry) -> Option<f64> {
    (entry.outcome == Outcome::Completed).then_some(entry.output_tokens.into())
}

fn ttft(entry: &Entry) -> Option<f64> {
    entry.ttft.map(f64::from)
}

fn tpot(entry: &Entry) -> Option<f64> {
    let decoding = entry.part(Part::Decode) + entry.part(Part::Paused);
    (entry.step.is_some() && decoding > 0.0)
        .then(|| decoding / f64::from(entry.output_tokens - 1.0))
}

fn whole_duration(entry: &Entry) -> Option<f64> {
    (!entry.streamed && entry.outcome == Outcome::Completed).then(|| entry.duration())
}

fn prompt(entry: &Entry) -> Option<f64> {
    Some((entry.profile.input_tokens + entry.cut_tokens).into())
}

/// The rows are in the order of their starts. `onsets` are the moments at which losses began.
pub fn changes<'a>(rows: &'a [Row<bool>], onsets: &[f64], pace: &PaceAnalysis) -> Vec<Change<'a>> {
    let gap = |pair: &[Row<bool>]| {
        (pair[1].entry.start() - pair[0].entry.start()) / f64::from(pair[1].weight)
    };
    // `None` stands for the gaps between arrivals.
    let figures: [Option<Figure>; _] =
        [Some(ttft), Some(tpot), Some(whole_duration), Some(prompt), None];
    let cuts = parallel::map(rows.len(), figures, |figure| {
        let (starts, values): (Vec<_>, Vec<_>) = match figure {
            Some(of) => {
                rows.iter().filter_map(|row| Some((row.entry.start(), of(&row.entry)?))).unzip()
            }
            None => rows.windows(2).map(|pair| (pair[1].entry.start(), gap(pair))).unzip(),
        };
        Vec::from_iter(segments(&values, MIN_RATIO).iter().skip(1).map(|part| starts[part.start]))
    });
    let moments = onsets.iter().copied().chain(cuts.into_iter().flatten());

    let span =
        rows.first().zip(rows.last()).map_or(0.0, |(a, b)| b.entry.start() - a.entry.start());
    let distance = MIN_DISTANCE_MS.max(span / 100.0);
    let mut distinct: Vec<f64> = Vec::new();
    for moment in moments {
        if distinct.len() < MAX_CHANGES && distinct.iter().all(|it| (it - moment).abs() >= distance)
        {
            distinct.push(moment);
        }
    }
    distinct.sort_by(f64::total_cmp);
    let position = |moment: f64| rows.partition_point(|row| row.entry.start() < moment);
    let described = parallel::map(rows.len(), distinct.iter().enumerate(), |(index, &at)| {
        let from = index.checked_sub(1).map_or(0, |earlier| position(distinct[earlier]));
        let until = distinct.get(index + 1).map_or(rows.len(), |&later| position(later));
        compare(at, &rows[from..position(at)], &rows[position(at)..until], pace)
    });
    described.into_iter().flatten().collect()
}

fn compare<'a>(
    at: f64,
    before: &'a [Row<bool>],
    after: &'a [Row<bool>],
    pace: &PaceAnalysis,
) -> Option<Change<'a>> {
    let shift = |figure: Figure, share: f64| {
        let [from, to] = [before, after].map(|rows| {
            let values: Vec<_> = rows.iter().filter_map(|row| figure(&row.entry)).collect();
            quantile(values.iter().copied(), share).filter(|_| values.len() >= MIN_SEGMENT)
        });
        Some(Shift { from: from?, to: to? }).filter(|it| it.is_at_least(MIN_RATIO))
    };
    let is_felt = |it: &Shift| (it.to - it.from).abs() >= MIN_TTFT_CHANGE_MS;
    let has_tail = before.len().min(after.len()) >= 20;
    let latencies = [
        (Latency::Ttft, shift(ttft, 0.5).filter(is_felt)),
        (Latency::Tpot, shift(tpot, 0.5)),
        (Latency::Duration, shift(whole_duration, 0.5).filter(is_felt)),
        (
            Latency::SlowTtft,
            shift(ttft, 0.9).filter(|it| has_tail && is_felt(it) && it.is_at_least(3.0)),
        ),
    ];
    let latency = latencies.into_iter().find_map(|(which, shift)| Some((which, shift?)));

    let mut workload = sender_changes(before, after);
    if workload.is_empty() {
        workload.extend(shift(prompt, 0.5).map(|it| WorkloadChange::Prompts(None, it)));
    }
    if workload.is_empty() {
        let uncached: Figure = |entry| Some(entry.profile.uncached_tokens.into());
        let shift =
            shift(uncached, 0.5).filter(|it| it.from.max(it.to) >= 128.0 && latency.is_some());
        workload.extend(shift.map(WorkloadChange::Uncached));
    }
    workload.extend(shift(reply, 0.5).map(WorkloadChange::Replies));
    let rates = Shift { from: rate(before, before), to: rate(after, after) };
    let is_slower =
        |entry: &Entry| pace.slowdown(entry).is_some_and(|it| it.0 == FindingKind::SlowerEngine);
    // Few arrivals are too irregular to show a rate.
    let by_chance = 3.0 / (before.len().min(after.len()) as f64).sqrt();
    // Users who wait for their replies send fewer requests when those are slow.
    let follows_latency = match latency {
        Some((_, it)) => (it.ratio() > 1.0) != (rates.ratio() > 1.0),
        // Requests that hang have no latency, but their users wait all the same.
        None => rates.ratio() < 1.0 && share(after, |entry| entry.hang.is_some()) > 0.5,
    };
    let opens = Shift { from: open(before), to: open(after) };
    if share(after, is_slower) - share(before, is_slower) > 0.5 {
        workload.push(WorkloadChange::SlowerEngine);
    } else if rates.is_at_least(MIN_RATE_RATIO.max(1.0 + by_chance)) && !follows_latency {
        workload.push(WorkloadChange::Rate(rates));
    } else if workload.is_empty()
        && latency.is_some()
        && opens.is_at_least(MIN_RATIO)
        && opens.from.max(opens.to) >= 3.0
    {
        workload.push(WorkloadChange::Open(opens));
    }
    (latency.is_some() || !workload.is_empty()).then_some(Change { at, latency, workload })
}

fn share(rows: &[Row<bool>], counts: impl Fn(&Entry) -> bool) -> f64 {
    rows.iter().filter(|row| counts(&row.entry)).count() as f64 / rows.len().max(1) as f64
}

fn seconds(rows: &[Row<bool>]) -> f64 {
    let span = rows.first().zip(rows.last()).map(|(a, b)| b.entry.start() - a.entry.start());
    span.unwrap_or(0.0).max(1000.0) / 1e3
}

fn rate<'a>(rows: impl IntoIterator<Item = &'a Row<bool>>, period: &[Row<bool>]) -> f64 {
    rows.into_iter().map(|row| f64::from(row.weight)).sum::<f64>() / seconds(period)
}

/// The mean number of open requests, by Little's law.
fn open(rows: &[Row<bool>]) -> f64 {
    let end = rows.first().map_or(0.0, |row| row.entry.start()) + seconds(rows) * 1e3;
    let within = |entry: &Entry| entry.duration().min(end - entry.start()) / 1e3;
    rows.iter().map(|row| f64::from(row.weight) * within(&row.entry)).sum::<f64>() / seconds(rows)
}

/// The sender whose prompts changed most, or the largest new one. Nothing if there is only one.
fn sender_changes<'a>(before: &'a [Row<bool>], after: &'a [Row<bool>]) -> Vec<WorkloadChange<'a>> {
    let mut senders = BTreeMap::<Group, [Vec<&Row<bool>>; 2]>::new();
    for (side, rows) in [before, after].into_iter().enumerate() {
        for row in rows {
            Group::senders(row.entry.origin())
                .for_each(|it| senders.entry(it).or_default()[side].push(row));
        }
    }
    let size = |rows: &[&Row<bool>]| {
        median(rows.iter().filter_map(|row| prompt(&row.entry))).unwrap_or(0.0)
    };
    let usual_reply = median(before.iter().filter_map(|row| reply(&row.entry)));
    let changed = senders.iter().filter(|(_, [_, own])| own.len() >= 3 && own.len() < after.len());
    let changed = changed.filter_map(|(&sender, [earlier, own])| {
        let shift = Shift { from: size(earlier), to: size(own) };
        let expected = own.len() as f64 / after.len() as f64 * before.len() as f64;
        let change = match earlier.len() {
            // Its first requests can come just before the first loss that they cause.
            few @ 0..3 if expected >= 3.0 * (few + 1) as f64 => {
                let reply = median(own.iter().filter_map(|row| reply(&row.entry)))
                    .filter(|&it| usual_reply.is_some_and(|usual| it >= MIN_RATIO * usual));
                let per_second = rate(own.iter().copied(), after);
                WorkloadChange::NewSender { sender, per_second, prompt: shift.to, reply }
            }
            3.. if shift.is_at_least(MIN_RATIO) => WorkloadChange::Prompts(Some(sender), shift),
            _ => return None,
        };
        Some((change, (shift.to - shift.from).abs() * own.len() as f64))
    });
    // Of equals, the client is named.
    let largest = changed.rev().max_by(|a, b| a.1.total_cmp(&b.1));
    largest.map(|(change, _)| change).into_iter().collect()
}
