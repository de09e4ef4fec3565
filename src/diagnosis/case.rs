//! Everything that speaks for one kind of finding: its losses, since when, and whose doing they are.

use std::ops::Range;

use super::causes::culprit::{Group, find_culprit, sum_alike};
use super::causes::losses::Loss;
use super::causes::onset::{Exposure, episode};
use super::causes::patterns::Patterns;
use super::engine_evidence::EngineEvidence;
use super::entry::{Entry, Profile};
use super::kind::FindingKind::{self, *};
use super::ledger::Row;
use super::samples::{commonest, ranked};
use crate::record::ServerKind;

/// Most of the added load must be one sender's.
const MIN_SHARE_OF_GROWTH: f64 = 0.8;

/// What it takes to say that trouble has ended.
const MIN_REQUESTS_AFTER: usize = 5;
const MIN_QUIET_MS: f64 = 5000.0;

/// A loss, with the position of the row that suffered it.
pub type BookedLoss<'a> = (usize, Loss<'a>);

pub struct Case<'a> {
    pub kind: FindingKind,
    /// All the traffic, in the order of the starts.
    pub rows: &'a [Row<bool>],
    pub patterns: &'a Patterns<'a>,
    /// Those of the selected requests.
    pub losses: Vec<BookedLoss<'a>>,
    /// The rows that hold most of the loss.
    pub episode: Range<usize>,
    pub since: Option<f64>,
    pub culprit: Option<Group<'a>>,
    pub engine: Option<EngineEvidence>,
    /// When the last request that suffered ended, if enough have gone well since to call it over.
    pub until: Option<f64>,
    requests: f64,
    time: f64,
}

impl<'a> Case<'a> {
    /// `losses` has those of the requests that are not selected too, so that a filter changes
    /// neither the start nor the culprit.
    pub fn new(
        kind: FindingKind,
        rows: &'a [Row<bool>],
        patterns: &'a Patterns<'a>,
        losses: Vec<BookedLoss<'a>>,
    ) -> Self {
        let mut series: Vec<_> = (rows.iter())
            .map(|row| Exposure { start: row.entry.start(), weight: row.weight.into(), lost: 0.0 })
            .collect();
        for &(index, loss) in &losses {
            let share = if loss.part.is_some() {
                loss.time / rows[index].entry.duration().max(1.0)
            } else {
                1.0
            };
            series[index].lost = (series[index].lost + share.max(0.01)).min(1.0);
        }
        let found = episode(&series);
        let first = losses.iter().filter(|(index, _)| *index == found.rows.start);
        // A long stream that is hit later did not bring the trouble with it.
        let began = first.map(|(index, loss)| began(&rows[*index].entry, loss)).reduce(f64::min);
        let since = began.filter(|_| found.has_onset && kind != BetweenTurns);
        let mut case =
            Self { episode: found.rows, since, ..Self::unjudged(kind, rows, patterns, losses) };
        let culprit = case.find_culprit();
        case.losses.retain(|&(index, _)| rows[index].tag);
        case.requests = case.victims().map(|(_, weight)| weight).sum();
        case.time = case.each().map(|(_, _, time)| time).sum();
        let is_own = |group: &Group| {
            let blame = case.blame();
            blame.iter().filter(|it| group.holds(it.0)).map(|it| it.1).sum::<f64>() * 2.0
                >= blame.iter().map(|it| it.1).sum()
        };
        case.culprit =
            culprit.filter(|group| kind == Queueing || kind == BusyEngine || is_own(group));
        case.engine = EngineEvidence::of(&Vec::from_iter(case.victims().map(|it| it.0)), rows);
        case.until = case.find_end();
        case
    }

    /// Whose doing these losses are, for a kind in which that does not depend on their start.
    pub fn culprit_of(
        kind: FindingKind,
        rows: &'a [Row<bool>],
        patterns: &'a Patterns<'a>,
        losses: Vec<BookedLoss<'a>>,
    ) -> Option<Group<'a>> {
        Self::unjudged(kind, rows, patterns, losses).find_culprit()
    }

    fn unjudged(
        kind: FindingKind,
        rows: &'a [Row<bool>],
        patterns: &'a Patterns<'a>,
        losses: Vec<BookedLoss<'a>>,
    ) -> Self {
        let (episode, since, culprit, engine, until, requests, time) = Default::default();
        Self {
            kind,
            rows,
            patterns,
            losses,
            episode,
            since,
            culprit,
            engine,
            until,
            requests,
            time,
        }
    }

    pub fn weight(&self, index: usize) -> f64 {
        self.rows[index].weight.into()
    }

    /// Each loss with the request that suffered it, and the time that it stands for.
    pub fn each(&self) -> impl Iterator<Item = (&'a Entry, &Loss<'a>, f64)> + Clone {
        let rows = self.rows;
        self.losses
            .iter()
            .map(move |(index, loss)| (&rows[*index].entry, loss, loss.time * self.weight(*index)))
    }

    /// The requests that suffered, each once, with their weights.
    pub fn victims(&self) -> impl Iterator<Item = (&'a Entry, f64)> + Clone {
        let (rows, groups) = (self.rows, self.losses.chunk_by(|a, b| a.0 == b.0));
        groups.map(move |group| (&rows[group[0].0].entry, self.weight(group[0].0)))
    }

    pub fn requests(&self) -> f64 {
        self.requests
    }

    /// In milliseconds.
    pub fn time(&self) -> f64 {
        self.time
    }

    /// The time that requests lost through no doing of their own.
    pub fn time_of_others(&self) -> f64 {
        self.each()
            .filter(|(entry, loss, _)| loss.cause.id != entry.profile.id)
            .map(|it| it.2)
            .sum()
    }

    fn find_end(&self) -> Option<f64> {
        // Some requests lose a little at all times.
        let least =
            if self.kind.harms_the_answer() { 0.0 } else { self.time() / self.requests() / 4.0 };
        let felt = self.each().filter(|&(_, _, time)| time >= least).map(|it| it.0);
        let starts = Vec::from_iter(felt.clone().map(Entry::start));
        let end = felt.map(|entry| entry.start() + entry.duration()).reduce(f64::max)?;
        let longest_lull = starts.windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
        let later = &self.rows[self.rows.partition_point(|row| row.entry.start() <= end)..];
        let quiet = later.last()?.entry.start() - end;
        let is_over = later.iter().filter(|row| row.tag).count() >= MIN_REQUESTS_AFTER
            && quiet >= MIN_QUIET_MS.max(3.0 * longest_lull);
        (is_over && starts.len() > 1).then_some(end)
    }

    pub fn server(&self) -> ServerKind {
        let kinds = self.victims().map(|(entry, weight)| (entry.origin().server, weight));
        let known = commonest(kinds.filter(|it| it.0 != ServerKind::Unknown));
        // A request that failed has no reply to tell by.
        let engine = self.victims().next().map(|(entry, _)| entry.origin().engine);
        let others = self.rows.iter().map(|row| row.entry.origin());
        let mut others = others.filter(|it| it.server != ServerKind::Unknown);
        let by_others = || others.find(|it| Some(it.engine) == engine).map(|it| it.server);
        known.map(|it| it.0).or_else(by_others).unwrap_or_default()
    }

    /// A failure counts the same, however quick it was.
    fn blame(&self) -> Vec<(&'a Profile, f64)> {
        let by_count =
            self.kind.harms_the_answer() || self.losses.iter().all(|it| it.1.time == 0.0);
        sum_alike(self.losses.iter().map(|(index, loss)| {
            (loss.cause, self.weight(*index) * if by_count { 1.0 } else { loss.time })
        }))
    }

    fn find_culprit(&self) -> Option<Group<'a>> {
        let (blame, Patterns { requests, tokens, .. }) = (&self.blame(), self.patterns);
        let is_where = |group: Group| group.is_place() || matches!(group, Group::Model(_));
        match self.kind {
            Queueing | BusyEngine | RateLimited => {
                self.added_load().or_else(|| find_culprit(blame, requests, is_where))
            }
            Retries | BetweenTurns => {
                let clients = blame
                    .iter()
                    .filter_map(|&(cause, time)| Some((cause.origin.client.as_deref()?, time)));
                let client =
                    commonest(clients).filter(|it| it.1 >= 0.7).map(|it| Group::Client(it.0));
                find_culprit(blame, requests, |it| it.is_sender()).or(client)
            }
            Interference | PromptChanged | NotRequested | LongContext => {
                find_culprit(blame, requests, |it| {
                    !it.is_place() && !matches!(it, Group::Context(_))
                })
            }
            Errors | Broken | ContextTruncated | Buffering | Timeouts | NotReused
            | OtherReplica => find_culprit(blame, requests, |_| true),
            // Clients only suffer these.
            Hangs | ColdStart | EnginePauses | Preemption | SlowerEngine => {
                find_culprit(blame, requests, is_where)
            }
            Stalls | Unexplained => find_culprit(blame, tokens, |it| !it.is_sender()),
            SlowGroup => {
                let groups = self.each().filter_map(|(entry, _, time)| {
                    Some((self.patterns.pace.slow_group(entry)?.group, time))
                });
                commonest(groups).map(|it| it.0)
            }
        }
    }

    /// The sender that brought most of the load that came at the start.
    fn added_load(&self) -> Option<Group<'a>> {
        self.since?;
        let (calm, during) = (&self.rows[..self.episode.start], &self.rows[self.episode.clone()]);
        let rates = |rows: &'a [Row<bool>], sign: f64| {
            let span = (rows[rows.len() - 1].entry.start() - rows[0].entry.start()).max(1000.0);
            // A refused request had no tokens, but it is load.
            let by_count = self.kind == RateLimited;
            let load = move |entry: &Entry| {
                if by_count {
                    1.0
                } else {
                    f64::from(entry.output_tokens + entry.profile.uncached_tokens / 20.0)
                }
            };
            rows.iter().map(move |row| {
                (&row.entry, sign * f64::from(row.weight) * load(&row.entry) / span)
            })
        };
        let growth = || rates(during, 1.0).chain(rates(calm, -1.0));
        let total: f64 = growth().map(|it| it.1).sum();
        let by_sender = growth()
            .flat_map(|(entry, rate)| Group::senders(entry.origin()).map(move |it| (it, rate)));
        let share = |rows: &[Row<bool>], sender: Group| {
            rows.iter().filter(|row| sender.holds(&row.entry.profile)).count() as f64
                / rows.len() as f64
        };
        let mut suspects = ranked(by_sender)
            .into_iter()
            .take_while(|it| total > 0.0 && it.1 >= total * MIN_SHARE_OF_GROWTH);
        suspects.find(|&(sender, _)| share(calm, sender) <= 0.75).map(|it| it.0)
    }
}

/// When a request's loss began, as nearly as its record says.
fn began(entry: &Entry, loss: &Loss) -> f64 {
    match loss.kind {
        Interference | Retries if loss.cause.id != entry.profile.id => loss.cause.start,
        kind if kind.is_cache_miss() => loss.cause.start,
        Hangs => entry.start() + entry.duration() - f64::from(entry.hang.unwrap_or(0.0)),
        EnginePauses | Stalls | Preemption
            if entry.longest_gap > 0.0 && loss.part == Some(crate::record::Part::Paused) =>
        {
            entry.start() + f64::from(entry.longest_gap_at)
        }
        _ => entry.start(),
    }
}
