//! The live page's lists of open and finished requests.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::Admin;
use super::buckets::RetainedRecord;
use super::history::{HistorySnapshot, Period};
use super::query::{ViewQuery, labels, shown_phase};
use crate::diagnosis::Diagnosis;
use crate::live::OpenRequest;
use crate::record::{Micros, Record};
use crate::stats::{
    Figure, Segment, abandoned_wait, censored_latency, explain_prefix, is_exact, segments, slowness,
};

/// More than a menu shows well. Any other value can still be given in the page's URL.
const MAX_MENU_VALUES: usize = 100;
/// They are sent again every second while a request's dialog is open.
pub const MAX_SESSION_ROWS: usize = 100;

pub fn open_list(admin: &Admin, query: &ViewQuery, mut open: Vec<&OpenRequest>) -> Value {
    open.sort_unstable_by_key(|request| Reverse((request.stalled, request.age)));
    let listed: Vec<_> = open.iter().filter(|request| query.lists_open(request)).collect();
    let mut phases = BTreeMap::<_, u64>::new();
    for request in &open {
        *phases.entry(shown_phase(request)).or_default() += 1;
    }
    json!({
        "count": open.len(),
        "phases": phases,
        "matching": listed.len(),
        "requests": listed.iter().take(query.limit).map(|r| open_row(admin, r)).collect::<Vec<_>>(),
    })
}

fn open_row(admin: &Admin, request: &OpenRequest) -> Value {
    json!({
        "trace_id": request.trace_id,
        "span_id": request.span_id,
        "proxy": admin.proxies.get(request.proxy_index).map(|proxy| &proxy.name),
        "api": request.api,
        "model": request.model,
        "phase": request.progress.phase,
        "streaming": request.progress.streaming,
        "stalled": request.stalled,
        "age_ms": request.age,
        "ttft_ms": request.progress.first_output,
        "first_answer_ms": request.progress.first_answer,
        "last_output_ms": request.progress.last_output,
        "output_events": request.progress.output_events,
    })
}

#[derive(Serialize)]
pub struct FinishedRow {
    record: Arc<Record>,
    segments: Vec<Segment>,
    estimated: bool,
    /// Lower bounds, for waits that the end of the request cut short.
    at_least: BTreeMap<&'static str, Micros>,
    /// The prefix verdict in plain words.
    prefix_help: Option<String>,
}

impl FinishedRow {
    fn new(record: &Arc<Record>) -> Self {
        let waited = record.ttft_ms.is_some() || abandoned_wait(record).is_some();
        let bounded = [Figure::Ttft, Figure::FirstAnswer, Figure::WorstGap];
        let at_least = bounded.into_iter().filter(|_| waited).filter_map(|figure| {
            Some((figure.key(), Micros::from_micros(censored_latency(figure, record)?)))
        });
        Self {
            record: record.clone(),
            segments: segments(record),
            estimated: record.token_source.is_some_and(|source| !is_exact(source)),
            at_least: at_least.collect(),
            prefix_help: explain_prefix(record),
        }
    }
}

#[derive(Serialize)]
pub struct FinishedList {
    rows: Vec<FinishedRow>,
    /// How many of the retained records pass the filters.
    matching: usize,
    labels: Vec<String>,
    clients: Vec<String>,
}

impl FinishedList {
    /// `is_chosen` applies the choice of proxy, model and period.
    pub fn new(
        query: &ViewQuery,
        history: &HistorySnapshot,
        period: &Period,
        is_chosen: impl Fn(&RetainedRecord) -> bool,
        diagnosis: &Diagnosis,
    ) -> Self {
        let chosen = history.records.iter().filter(|it| is_chosen(it)).map(|it| &it.record);
        let held = history.records.iter().chain(period.slowest());
        let mut records: Vec<&Arc<Record>>;
        if query.id.is_some() {
            // Someone who has an id wants that request, whatever else is chosen.
            records = held.map(|it| &it.record).filter(|it| query.finds_record(it)).collect();
        } else {
            records = match query.sort {
                Some(_) => held.filter(|it| is_chosen(it)).map(|it| &it.record).collect(),
                None => chosen.clone().collect(),
            };
            let kinds = diagnosis.kinds_by_request();
            records.retain(|record| {
                query.lists(record, kinds.get(&record.span_id).copied().unwrap_or(0))
            });
        }
        let mut seen = HashSet::new();
        records.retain(|record| seen.insert(record.span_id));
        if let Some(figure) = query.sort {
            records.sort_by_key(|record| Reverse(slowness(figure, record)));
        }
        // A finding's link promises all of its requests, and retention bounds them.
        let limit = if query.finding.is_some() { records.len() } else { query.limit };
        let rows = records.iter().take(limit).copied().map(FinishedRow::new);
        Self {
            rows: rows.collect(),
            matching: records.len(),
            labels: menu(chosen.clone().flat_map(|record| labels(record))),
            clients: menu(chosen.filter_map(|r| r.client.as_deref().map(String::from))),
        }
    }
}

/// One session's retained requests, whatever the period and the filters are.
#[derive(Serialize)]
pub struct SessionList {
    id: String,
    /// The latest ones, in the order of their starts.
    rows: Vec<FinishedRow>,
    matching: usize,
}

impl SessionList {
    pub fn new(id: &str, history: &HistorySnapshot) -> Self {
        let records = history.records.iter().map(|retained| &retained.record);
        let mut records: Vec<_> = records.filter(|record| record.is_in_session(id)).collect();
        records.sort_by_key(|record| record.start);
        let latest = &records[records.len().saturating_sub(MAX_SESSION_ROWS)..];
        let rows = latest.iter().copied().map(FinishedRow::new).collect();
        Self { id: id.into(), rows, matching: records.len() }
    }
}

/// The first distinct values, sorted.
fn menu(values: impl Iterator<Item = String>) -> Vec<String> {
    let mut distinct = BTreeSet::new();
    for value in values {
        if distinct.insert(value) && distinct.len() == MAX_MENU_VALUES {
            break;
        }
    }
    distinct.into_iter().collect()
}

/// The request that the viewer is watching, whether or not a list has it.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FollowedRequest {
    Open(Value),
    Finished(FinishedRow),
}

impl FollowedRequest {
    pub fn find(
        admin: &Admin,
        span_id: &str,
        history: &HistorySnapshot,
        period: &Period,
        open: &[OpenRequest],
    ) -> Option<Self> {
        let mut records =
            history.records.iter().chain(period.slowest()).map(|retained| &retained.record);
        match records.find(|record| record.span_id.to_string() == span_id) {
            Some(record) => Some(Self::Finished(FinishedRow::new(record))),
            None => {
                let request = open.iter().find(|request| request.span_id.to_string() == span_id)?;
                Some(Self::Open(open_row(admin, request)))
            }
        }
    }
}
