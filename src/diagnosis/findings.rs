//! Draws the findings from a ledger's rows: the root causes that are large enough to act on.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::case::{BookedLoss, Case};
use super::causes::changes::changes;
use super::causes::culprit::{Culprit, Group};
use super::causes::patterns::Patterns;
use super::entry::Entry;
use super::kind::FindingKind::{self, *};
use super::ledger::Row;
use super::limit::{Limit, QueueLimit};
use super::parallel;
use super::samples::median;
use super::words::{self, Wording};
use crate::record::{Outcome, Part, Prefix, SpanId, WaitedFor};

/// Failures stand out above this share of the requests.
const MIN_FAILURE_SHARE: f64 = 0.002;
/// Cache misses cost compute even when they are quick, so their number alone can stand out.
const MIN_MISS_SHARE: f64 = 0.05;
const MIN_LOSS_MS: f64 = 1000.0;
/// A loss stands out by its share of all the time, of the time of its own episode, or of the waits
/// for a first token.
const MIN_SHARE: f64 = 0.05;
const MIN_SHARE_OF_EPISODE: f64 = 0.2;
const MIN_SHARE_OF_TTFT: f64 = 0.3;
/// So does a smaller share that falls on few requests, each of which loses this much.
const MIN_SEVERE_SHARE: f64 = 0.01;
const SEVERE_MS: f64 = 2000.0;
const MIN_TOOL_SHARE: f64 = 0.3;
/// A model must be loaded once, so a single load stands out only if it is this long.
const SLOW_LOAD_MS: f64 = 10_000.0;
/// A request with no answer ranks as this many usual requests' time.
const FAILURE_WEIGHT: f64 = 5.0;

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub requests: u64,
    /// `None` when no request had a time to go by.
    pub seconds: Option<f64>,
    pub since: Option<Timestamp>,
    /// `None` while it may still be going on.
    pub until: Option<Timestamp>,
    pub culprit: Option<Culprit>,
    pub limit: Option<Limit>,
    pub slots: Option<u32>,
    /// As the engine counted them, for `queueing` and `preemption`.
    pub preemptions: Option<u64>,
    pub text: String,
    #[serde(skip)]
    pub wording: Wording,
    /// The condition for `report --where` that selects these requests.
    pub filter: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct ChangeNotice {
    pub at: Timestamp,
    pub text: String,
}

#[derive(Debug, Clone, Default)]
pub struct Diagnosis {
    /// The most urgent first.
    pub findings: Vec<Finding>,
    pub changes: Vec<ChangeNotice>,
    /// What to say when there are no findings.
    pub all_clear: String,
    /// Those of the selected requests and of the others.
    pub losses: Vec<RequestLoss>,
    /// Whether the requests were too many, so that some stand for others.
    pub is_sampled: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct RequestLoss {
    pub request: SpanId,
    /// In milliseconds since 1970.
    pub start: f64,
    pub is_selected: bool,
    pub kind: FindingKind,
    /// For all the requests that this one stands for, of which there are `weight`.
    pub seconds: f64,
    pub weight: f32,
}

/// The rows to diagnose, in the order of their starts. A row's tag says whether it is selected.
#[derive(Default)]
pub struct Traffic(Vec<Row<bool>>);

impl Diagnosis {
    /// The kinds of each request's losses, as in a record's `context.findings`.
    pub fn kinds_by_request(&self) -> ahash::HashMap<SpanId, u32> {
        let mut kinds = ahash::HashMap::default();
        self.losses
            .iter()
            .for_each(|loss| *kinds.entry(loss.request).or_default() |= loss.kind.bit());
        kinds
    }
}

impl FromIterator<Row<bool>> for Traffic {
    fn from_iter<I: IntoIterator<Item = Row<bool>>>(rows: I) -> Self {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_cached_key(|row| (row.entry.start() * 1e3) as i64);
        // What came later cannot have caused a selected request's loss.
        let ends =
            rows.iter().filter(|row| row.tag).map(|row| row.entry.start() + row.entry.duration());
        let end = ends.fold(f64::MIN, f64::max);
        rows.retain(|row| row.entry.start() <= end);
        Self(rows)
    }
}

/// What losses are measured against, in milliseconds.
struct Totals {
    requests: f64,
    time: f64,
    ttft: f64,
}

impl Totals {
    fn of(rows: &[Row<bool>]) -> Self {
        let sum = |value: fn(&Entry) -> f64| {
            rows.iter()
                .filter(|row| row.tag)
                .map(|row| f64::from(row.weight) * value(&row.entry))
                .sum()
        };
        Self {
            requests: sum(|_| 1.0),
            time: sum(Entry::duration),
            ttft: sum(|it| it.ttft.map_or(0.0, f64::from)),
        }
    }
}

impl Traffic {
    pub(super) fn rows(&self) -> &[Row<bool>] {
        &self.0
    }

    /// Every request's losses, whether or not they add up to a finding.
    pub fn losses(&self) -> Vec<RequestLoss> {
        let patterns = Patterns::new(&self.0);
        self.list(&book(&self.0, &patterns))
    }

    fn list(&self, by_kind: &LossesByKind) -> Vec<RequestLoss> {
        let booked =
            by_kind.iter().flat_map(|(&kind, losses)| losses.iter().map(move |it| (kind, it)));
        let losses = booked.map(|(kind, &(index, loss))| {
            let row = &self.0[index];
            let seconds = loss.time * f64::from(row.weight) / 1e3;
            RequestLoss {
                request: row.id(),
                start: row.entry.start(),
                is_selected: row.tag,
                kind,
                seconds,
                weight: row.weight,
            }
        });
        losses.collect()
    }

    pub fn diagnose(&self) -> Diagnosis {
        let (rows, patterns) = (self.rows(), Patterns::new(&self.0));
        let by_kind = book(rows, &patterns);
        let (losses, totals) =
            parallel::join(rows.len(), || self.list(&by_kind), || Totals::of(rows));
        let completed = rows.iter().filter(|row| row.entry.outcome == Outcome::Completed);
        let usual = median(completed.map(|row| row.entry.profile.served.into())).unwrap_or(1000.0);
        let judged = parallel::map(rows.len(), by_kind, |(kind, losses)| {
            let case = Case::new(kind, rows, &patterns, losses);
            (stands_out(&case, &totals).then(|| urgency(&case, usual)), case)
        });
        let (mut cases, minor): (Vec<_>, Vec<_>) =
            judged.into_iter().partition(|(urgency, _)| urgency.is_some());
        cases.sort_by(|a, b| b.0.unwrap_or(0.0).total_cmp(&a.0.unwrap_or(0.0)));

        let onsets: Vec<_> = cases.iter().filter_map(|(_, case)| case.since).collect();
        let first = rows.iter().find(|row| row.tag).map_or(f64::MAX, |row| row.entry.start());
        let changes = changes(rows, &onsets, &patterns.pace);
        let findings = parallel::map(rows.len(), cases.iter().enumerate(), |(rank, (_, case))| {
            let limit = (case.kind == Queueing).then(|| QueueLimit::of(case));
            let change = changes.iter().find(|change| Some(change.at) == case.since && rank == 0);
            let wording = words::finding(case, change, totals.requests);
            Finding {
                kind: case.kind,
                requests: case.requests().round() as u64,
                seconds: Some(case.time().round() / 1e3)
                    .filter(|_| case.time() > 0.0 || case.kind.harms_the_answer()),
                since: case.since.map(words::timestamp),
                until: case.until.map(words::timestamp),
                culprit: case.culprit.map(Group::culprit),
                limit: limit.and_then(|it| it.limit),
                slots: limit.and_then(|it| it.slots),
                preemptions: (case.engine.and_then(|it| it.preemptions))
                    .filter(|_| matches!(case.kind, Queueing | Preemption)),
                text: wording.text(),
                wording,
                filter: format!("finding={}", case.kind.name()),
            }
        });
        let notices = changes.iter().filter(|change| change.at >= first);
        let notices =
            notices.map(|it| ChangeNotice { at: words::timestamp(it.at), text: words::change(it) });
        let scattered: f64 =
            minor.iter().filter(|it| it.1.kind != BetweenTurns).map(|it| it.1.time()).sum();
        Diagnosis {
            findings,
            changes: notices.collect(),
            all_clear: words::all_clear(rows, scattered / totals.time.max(1.0)),
            losses,
            is_sampled: rows.iter().any(|row| row.tag && row.weight > 1.0),
        }
    }
}

type LossesByKind<'a> = BTreeMap<FindingKind, Vec<BookedLoss<'a>>>;

fn book<'a>(rows: &'a [Row<bool>], patterns: &'a Patterns) -> LossesByKind<'a> {
    let mut by_kind = LossesByKind::new();
    let half = rows.len() / 2;
    let booked = parallel::map(rows.len(), [0..half, half..rows.len()], |indices| {
        let losses = |index: usize| patterns.losses(&rows[index].entry).into_iter();
        Vec::from_iter(indices.flat_map(|index| losses(index).map(move |loss| (index, loss))))
    });
    for booked in booked.into_iter().flatten() {
        by_kind.entry(booked.1.kind).or_default().push(booked);
    }
    // The cause of some losses shows only once their culprit is known.
    let mut shift =
        |of: FindingKind, from: FindingKind, to: FindingKind, test: fn(Group, &Entry) -> bool| {
            let losses = by_kind.get(&of).cloned();
            let Some(culprit) =
                losses.and_then(|losses| Case::culprit_of(of, rows, patterns, losses))
            else {
                return;
            };
            let is_moved = |(index, loss): &mut BookedLoss| {
                culprit.holds(loss.cause) && test(culprit, &rows[*index].entry)
            };
            let moved: Vec<_> = by_kind.entry(from).or_default().extract_if(.., is_moved).collect();
            let target = by_kind.entry(to).or_default();
            target.extend(moved);
            target.sort_by_key(|&(index, _)| index);
        };
    // The long prompts that pause streams also keep other prompts waiting.
    shift(Interference, Queueing, Interference, |_, entry| {
        entry.engine.release.is_some_and(|release| release.waited_for == WaitedFor::Prefills)
    });
    shift(Unexplained, Unexplained, SlowGroup, |culprit, _| !matches!(culprit, Group::Context(_)));
    by_kind.retain(|_, losses| !losses.is_empty());
    by_kind
}

fn stands_out(case: &Case, all: &Totals) -> bool {
    let (time, requests) = (case.time(), case.requests());
    if requests == 0.0 {
        return false;
    }
    let in_episode = case.losses.iter().filter(|(index, _)| case.episode.contains(index));
    let in_episode: f64 = in_episode.map(|(index, loss)| loss.time * case.weight(*index)).sum();
    let is_late =
        |part| matches!(part, Some(Part::Load | Part::Queue | Part::Prefill | Part::Unknown));
    let late: f64 = case.each().filter(|(_, loss, _)| is_late(loss.part)).map(|it| it.2).sum();
    let is_slow = time >= MIN_LOSS_MS
        && (time >= MIN_SHARE * all.time
            || time >= MIN_SEVERE_SHARE * all.time && time >= SEVERE_MS * requests
            || late >= MIN_SHARE_OF_TTFT * all.ttft && late >= 250.0 * requests && all.ttft > 0.0
            || case.since.is_some()
                && requests >= 10.0
                && in_episode
                    >= MIN_SHARE_OF_EPISODE * Totals::of(&case.rows[case.episode.clone()]).time);
    match case.kind {
        Errors | RateLimited | Broken | ContextTruncated | Hangs | Timeouts => {
            is_slow || requests >= MIN_FAILURE_SHARE * all.requests
        }
        PromptChanged | OtherReplica | NotReused | NotRequested => {
            let is_large = |it: &Entry| {
                it.profile.miss.is_some_and(|miss| {
                    miss.kind == case.kind && miss.tokens >= Prefix::SUBSTANTIAL_TOKENS as f32
                })
            };
            let misses: f64 = case.victims().filter(|it| is_large(it.0)).map(|it| it.1).sum();
            // Servers drop the ends of prefixes all the time, so small misses have to cost more.
            misses >= MIN_MISS_SHARE * all.requests
                || is_slow && (misses > 0.0 || time >= 3.0 * MIN_SHARE * all.time)
        }
        Retries | Buffering => is_slow || requests >= MIN_MISS_SHARE * all.requests,
        ColdStart => {
            let loads = case.victims().filter(|it| it.0.has_note(crate::record::Note::ColdStart));
            let loads: Vec<_> = loads.collect();
            let spread = loads
                .first()
                .zip(loads.last())
                .is_some_and(|(a, b)| b.0.start() > a.0.start() + a.0.duration());
            is_slow && (spread || time >= SLOW_LOAD_MS * loads.len().max(1) as f64)
        }
        BetweenTurns => {
            let in_model: f64 =
                case.victims().map(|(entry, weight)| entry.duration() * weight).sum();
            is_slow && requests >= 2.0 && time >= MIN_TOOL_SHARE * (time + in_model)
        }
        // Every engine that is worth its cost runs somewhat slower than it could alone.
        BusyEngine | LongContext => {
            is_slow && (time >= 0.25 * all.time || case.since.is_some()) && requests >= 5.0
        }
        Queueing => is_slow && (requests >= 3.0 || time >= MIN_SHARE * all.time),
        Interference | EnginePauses | Preemption | Stalls | SlowerEngine | SlowGroup
        | Unexplained => is_slow,
    }
}

/// In milliseconds. `usual` is the time that a request takes.
fn urgency(case: &Case, usual: f64) -> f64 {
    match case.kind {
        kind if kind.harms_the_answer() => {
            case.time().max(case.requests() * usual * FAILURE_WEIGHT)
        }
        // These come with the work itself, and most other causes make them worse.
        BusyEngine | LongContext => case.time() / 2.0,
        BetweenTurns => case.time() / 4.0,
        // It hides all else, and on average a token waits for a good part of the reply.
        Buffering => {
            let durations: f64 = case.victims().map(|(it, weight)| it.duration() * weight).sum();
            case.time().max(durations / 4.0)
        }
        _ => case.time(),
    }
}
