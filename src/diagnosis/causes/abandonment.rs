//! Finds the clients that give up and try again, and the timeouts that end many requests.

use std::collections::BTreeMap;

use crate::diagnosis::entry::{Entry, Profile};
use crate::diagnosis::ledger::Row;
use crate::record::Outcome;

const MIN_REQUESTS: usize = 3;
/// The last attempt of each series is not repeated.
const MIN_REPEATED_SHARE: f64 = 0.3;
/// Ends by chance seldom fall this close together this often.
const MIN_TIMEOUTS: usize = 4;
const TIMEOUT_SPREAD: f64 = 1.06;
/// A client may check its deadline only when a token comes.
const TIMEOUT_SLACK_MS: f64 = 20.0;
/// Nothing has so short a timeout, but many things fail at once.
const MIN_TIMEOUT_MS: f64 = 100.0;

#[derive(Debug, Clone, Copy, Default)]
pub struct Habits {
    pub retries: bool,
    /// The age at which most of its unfinished requests ended.
    pub timeout: Option<f64>,
}

/// By client, apart for the requests that it ended itself and for those that were ended for it.
pub struct Abandonment<'a>(BTreeMap<(Option<&'a str>, bool), Habits>);

/// Whether a timer could have ended the request.
fn may_have_timed_out(entry: &Entry) -> bool {
    entry.profile.by_gateway_timeout
        || matches!(entry.outcome, Outcome::Cancelled | Outcome::Timeout | Outcome::Truncated)
}

fn key(request: &Profile) -> (Option<&str>, bool) {
    (request.origin.client.as_deref().filter(|_| request.was_abandoned), request.was_abandoned)
}

impl<'a> Abandonment<'a> {
    pub fn new(rows: &'a [Row<bool>]) -> Self {
        let mut ended = BTreeMap::<_, Vec<&Row<bool>>>::new();
        for row in rows.iter().filter(|row| may_have_timed_out(&row.entry)) {
            ended.entry(key(&row.entry.profile)).or_default().push(row);
        }
        let mut repeats = BTreeMap::<_, f64>::new();
        for row in rows.iter().filter(|row| row.entry.is_repeat) {
            *repeats.entry(row.entry.origin().client.as_deref()).or_default() +=
                f64::from(row.weight);
        }
        let completed = rows.iter().filter(|row| row.entry.outcome == Outcome::Completed);
        let completed = sorted_ages(completed);
        let habits = ended.into_iter().map(|(key @ (client, by_client), rows)| {
            let count: f64 = rows.iter().map(|row| f64::from(row.weight)).sum();
            let repeats = repeats.get(&client).copied().unwrap_or(0.0);
            let retries =
                by_client && repeats >= (count * MIN_REPEATED_SHARE).max(MIN_REQUESTS as f64);
            (
                key,
                Habits { retries, timeout: common_age(&sorted_ages(rows.into_iter()), &completed) },
            )
        });
        Self(habits.collect())
    }

    pub fn habits<'b>(&'b self, request: &'b Profile) -> Habits {
        let habits: &BTreeMap<(Option<&'b str>, bool), Habits> = &self.0;
        habits.get(&key(request)).copied().unwrap_or_default()
    }

    /// Whether its client gave it up, and is one that then tries again.
    pub fn is_wasted(&self, request: &Profile) -> bool {
        request.was_abandoned && self.habits(request).retries
    }

    /// The timeout that ended the request, if one did.
    pub fn timeout(&self, entry: &Entry) -> Option<f64> {
        let timeout = self.habits(&entry.profile).timeout.filter(|_| may_have_timed_out(entry))?;
        is_near(timeout / TIMEOUT_SPREAD, entry.duration())
            .then_some(timeout)
            .or_else(|| is_near(timeout, entry.duration()).then_some(timeout))
    }
}

fn is_near(from: f64, age: f64) -> bool {
    (from..=from * TIMEOUT_SPREAD + TIMEOUT_SLACK_MS).contains(&age)
}

fn sorted_ages<'a>(rows: impl Iterator<Item = &'a Row<bool>>) -> Vec<f64> {
    let mut ages: Vec<_> = rows.map(|row| row.entry.duration()).collect();
    ages.sort_unstable_by(f64::total_cmp);
    ages
}

/// An age at which the `completed` requests end as often is only the length of the work.
fn common_age(ages: &[f64], completed: &[f64]) -> Option<f64> {
    let cluster = |from: usize| ages[from..].partition_point(|&age| is_near(ages[from], age));
    let from = (0..ages.len())
        .filter(|&from| ages[from] >= MIN_TIMEOUT_MS)
        .max_by_key(|&from| cluster(from))?;
    let size = cluster(from);
    let later = &completed[completed.partition_point(|&age| age < ages[from])..];
    let alike = later.partition_point(|&age| is_near(ages[from], age));
    let is_usual = 2 * alike * ages.len() > size * completed.len();
    (size >= MIN_TIMEOUTS && size * 5 >= ages.len() * 2 && !is_usual).then(|| ages[from + size / 4])
}
