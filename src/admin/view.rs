//! What the live page fetches. `page/types.js` describes the same shapes; they are not stable.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::alerts::{Alert, alerts};
use super::buckets::{RetainedRecord, SeriesStats};
use super::history::Period;
use super::lists::{FinishedList, FollowedRequest, SessionList, open_list};
use super::outcome_causes::OutcomeCauses;
use super::query::ViewQuery;
use super::timeline::Timeline;
use super::{Admin, ProxyInfo};
use crate::diagnosis::{ChangeNotice, Finding};
use crate::live::UnmeasuredPath;
use crate::record::{Finish, Note, Outcome, PrefixVerdict};
use crate::stats::{MissSummary, NoteHelp, OutcomeHelp, Ratio, Sketch};

#[derive(Serialize)]
pub struct PageView<'a> {
    instance: &'a str,
    simulated: bool,
    proxies: &'a [ProxyInfo],
    /// No request has been seen since start-up.
    idle: bool,
    models: BTreeSet<Arc<str>>,
    now_ms: i64,
    started_ms: i64,
    step_seconds: u64,
    findings: Vec<Value>,
    alerts: Vec<Alert>,
    /// What to say if there are none.
    no_findings: String,
    changes: Vec<ChangeNotice>,
    cache_misses: Vec<MissSummary>,
    verdicts: &'static [PrefixVerdict],
    total: Value,
    /// Only for `streamtap top`. The busiest come first.
    by_model: Vec<(Option<Arc<str>>, Value)>,
    points: Vec<Value>,
    open: Value,
    recent: FinishedList,
    timeline: Timeline,
    follow: Option<String>,
    followed: Option<FollowedRequest>,
    session: Option<SessionList>,
    /// What a paused page sends back, to list the requests of this moment again.
    since: u64,
    until: u64,
    causes: OutcomeCauses,
    outcome_help: BTreeMap<Outcome, OutcomeHelp>,
    advice: BTreeMap<Note, NoteHelp>,
    broken_notes: &'static [Note],
    unmeasured: Vec<UnmeasuredPath>,
}

impl<'a> PageView<'a> {
    pub fn new(admin: &'a Admin, query: &ViewQuery, now: Instant) -> Self {
        let history = admin.history.snapshot(now);
        let open = admin.live.snapshot(now);
        let period = Period::new(&history, query.seconds);
        let (since, until) = query.frozen.unwrap_or((period.start, history.ended));
        let is_chosen = |RetainedRecord { ended, sequence, record }: &RetainedRecord| {
            *ended >= since
                && *sequence <= until
                && query.selects(admin, record.context.proxy_index, record.model())
        };
        let finished = Vec::from_iter(history.records.iter().filter(|it| is_chosen(it)));
        let selected_open: Vec<_> = (open.iter())
            .filter(|request| query.selects(admin, request.proxy_index, request.model.as_deref()))
            .collect();

        let began =
            admin.history.started + Duration::from_secs(since.min(history.uptime.as_secs()));
        let traffic = admin.live.ledger.traffic(now, |ended, model| {
            ended.at >= began && query.selects(admin, ended.proxy_index, model)
        });
        let diagnosis = traffic.diagnose();

        let uptime = history.uptime.as_secs_f64();
        let (mut total, mut total_samples) = (SeriesStats::default(), 0);
        let (mut points, mut by_model) = (Vec::new(), BTreeMap::<_, SeriesStats>::new());
        for start in (period.start..=history.uptime.as_secs()).step_by(period.step as usize) {
            let (mut stats, mut samples) = (SeriesStats::default(), 0);
            for bucket in period.buckets_at(start) {
                samples += bucket.samples;
                for (series, part) in &bucket.by_model {
                    if query.selects(admin, series.proxy_index, series.model.as_deref()) {
                        stats.merge(part);
                        if query.by_model {
                            by_model.entry(series.model.clone()).or_default().merge(part);
                        }
                    }
                }
            }
            if query.model.is_some() {
                stats.cache.drop_engine_counts();
            }
            let age = uptime - start as f64;
            points.push(figures(&stats, samples, age, age.min(period.step as f64)));
            total.merge(&stats);
            total_samples += samples;
        }
        let covered = uptime - period.start as f64;
        let mut by_model = Vec::from_iter(by_model);
        by_model.retain(|(_, stats)| stats.counts.requests > 0);
        if by_model.len() > 1 {
            by_model.iter_mut().for_each(|(_, stats)| stats.cache.drop_engine_counts());
        }
        by_model.sort_by_key(|(_, stats)| Reverse(stats.counts.requests));
        let of_model = |(model, stats)| (model, figures(&stats, total_samples, covered, covered));
        let series = period.buckets.iter().flat_map(|bucket| bucket.by_model.keys());
        Self {
            instance: &admin.instance,
            simulated: admin.simulated,
            proxies: &admin.proxies,
            idle: history.ended == 0 && open.is_empty(),
            models: series.filter_map(|series| series.model.clone()).collect(),
            now_ms: Timestamp::now().as_millisecond(),
            started_ms: admin.history.started_at.as_millisecond(),
            step_seconds: period.step,
            cache_misses: total.cache.misses(),
            verdicts: PrefixVerdict::ALL,
            total: figures(&total, total_samples, covered, covered),
            by_model: by_model.into_iter().map(of_model).collect(),
            points,
            timeline: Timeline::new(&history, &open, &finished, selected_open.clone()),
            alerts: alerts(&selected_open, total.slowest_reply),
            open: open_list(admin, query, selected_open),
            recent: FinishedList::new(query, &history, &period, is_chosen, &diagnosis),
            follow: query.follow.clone(),
            followed: (query.follow.as_deref()).and_then(|span_id| {
                FollowedRequest::find(admin, span_id, &history, &period, &open)
            }),
            session: query.session.as_deref().map(|id| SessionList::new(id, &history)),
            since,
            until,
            causes: total.causes,
            outcome_help: Outcome::ALL.iter().map(|&outcome| (outcome, outcome.into())).collect(),
            broken_notes: &Note::BROKEN,
            findings: diagnosis.findings.iter().map(finding).collect(),
            no_findings: diagnosis.all_clear,
            changes: diagnosis.changes,
            unmeasured: admin.live.unmeasured.snapshot(),
            advice: Note::ALL.iter().map(|&note| (note, note.into())).collect(),
        }
    }
}

fn finding(Finding { kind, requests, text, wording, .. }: &Finding) -> Value {
    json!({"kind": kind, "requests": requests, "text": text, "wording": wording})
}

/// The figures of a stretch that began `age` seconds ago and has lasted `seconds`.
fn figures(stats: &SeriesStats, samples: u64, age: f64, seconds: f64) -> Value {
    let counts = &stats.counts;
    // Where no request ended, no tokens were counted. Where some did, their counts may be unknown.
    let rate = |tokens: Option<u64>| {
        let tokens = tokens.or((counts.requests == 0).then_some(0))?;
        (seconds >= 1.0).then(|| tokens as f64 / seconds)
    };
    let finishes = Finish::ALL.iter().copied().zip(stats.finishes);
    let [ttft, first_answer, tpot] = stats.times.each_ref().map(percentiles);
    json!({
        "age": age,
        "seconds": seconds,
        "requests": counts.requests,
        "errors": counts.count(Ratio::Errors),
        "abandoned": stats.counts.count(Ratio::Abandoned),
        "broken": stats.broken,
        "finishes": finishes.filter(|&(_, count)| count > 0).collect::<BTreeMap<_, _>>(),
        "outcomes": counts.outcomes().filter(|&(_, count)| count > 0).collect::<BTreeMap<_, _>>(),
        "notes": counts.notes().collect::<BTreeMap<_, _>>(),
        "time": counts.time().filter_map(|(part, seconds)| Some((part, seconds?))).collect::<Vec<_>>(),
        "ttft": ttft,
        "first_answer": first_answer,
        "tpot": tpot,
        "itl": percentiles(&stats.gaps),
        "output_rate": rate(counts.output),
        "input_rate": rate(counts.input),
        "estimated": counts.exact_share().is_some_and(|share| share < 1.0),
        "cache_reached": stats.cache.overall_share(),
        "has_cached_counts": stats.cache.reached_share().is_some(),
        "cache_possible": stats.cache.possible_share(),
        "in_flight": (samples > 0).then(|| stats.open as f64 / samples as f64),
    })
}

fn percentiles(sketch: &Sketch) -> Value {
    let millis = |percent| sketch.percentile(percent).map(|micros| micros / 1e3);
    json!({"count": sketch.count(), "p50": millis(50.0), "p95": millis(95.0), "p99": millis(99.0)})
}
