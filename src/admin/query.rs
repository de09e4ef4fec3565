//! The viewer's choices, and which requests they select.

use percent_encoding::percent_decode_str;

use super::Admin;
use super::buckets::SORTABLE;
use super::retention::MAX_RECORDS;
use crate::diagnosis::FindingKind;
use crate::live::OpenRequest;
use crate::record::Record;
use crate::stats::{Figure, MissCause};

/// The rows of a list, unless the viewer asks for more.
const DEFAULT_LIST_ROWS: usize = 50;

/// A filter with an unknown value matches nothing. Other unknown values give the default.
#[derive(Debug, Clone, PartialEq)]
pub struct ViewQuery {
    pub model: Option<String>,
    proxy: Option<String>,
    pub seconds: u64,
    /// Newest first, without one.
    pub sort: Option<Figure>,
    pub limit: usize,
    /// Whether each model's figures are wanted beside the total.
    pub by_model: bool,
    /// An outcome, `error` for any error, or `abandoned`.
    outcome: Option<String>,
    /// A note, or `broken` for any that makes a reply broken.
    note: Option<String>,
    finish: Option<String>,
    pub finding: Option<String>,
    /// A prefix verdict.
    verdict: Option<String>,
    /// The title of a cause of cache misses.
    miss: Option<String>,
    /// As `name=value`.
    label: Option<String>,
    client: Option<String>,
    /// A phase, or `stalled`.
    phase: Option<String>,
    /// All or part of an id, in lower case.
    pub id: Option<String>,
    /// The span id of the request that the viewer is watching or has asked for.
    pub follow: Option<String>,
    /// The session of the request that the viewer has opened.
    pub session: Option<String>,
    /// A paused page's period start and last sequence number, from an earlier view.
    pub frozen: Option<(u64, u64)>,
}

impl ViewQuery {
    pub fn parse(query: &str) -> Self {
        let get = |name: &str| parameter(query, name);
        let number = |name| get(name).and_then(|text| text.parse::<u64>().ok());
        let sort = get("sort").and_then(|name| Figure::from_name(&name));
        let limit = number("limit").map(|rows| rows.clamp(1, MAX_RECORDS as u64) as usize);
        Self {
            model: get("model"),
            proxy: get("proxy"),
            seconds: number("window").unwrap_or(300),
            sort: sort.filter(|figure| SORTABLE.contains(figure)),
            limit: limit.unwrap_or(DEFAULT_LIST_ROWS),
            by_model: get("by").is_some_and(|key| key == "model"),
            outcome: get("outcome"),
            note: get("note"),
            finish: get("finish"),
            finding: get("finding"),
            verdict: get("verdict"),
            miss: get("miss"),
            label: get("label"),
            client: get("client"),
            phase: get("phase"),
            id: get("id").map(|id| id.trim().to_ascii_lowercase()).filter(|id| !id.is_empty()),
            follow: get("follow"),
            session: get("session"),
            frozen: number("since").zip(number("until")),
        }
    }

    /// The choice of proxy and model, which applies to the whole page.
    pub fn selects(&self, admin: &Admin, proxy_index: usize, model: Option<&str>) -> bool {
        let proxy = admin.proxies.get(proxy_index).map(|proxy| &*proxy.name);
        self.model.as_deref().is_none_or(|wanted| model == Some(wanted))
            && self.proxy.as_deref().is_none_or(|wanted| proxy == Some(wanted))
    }

    /// The filters of the list of finished requests. `findings` has the kinds of its losses.
    pub fn lists(&self, record: &Record, findings: u32) -> bool {
        let outcome = |wanted: &str| match wanted {
            "error" => record.outcome.is_error(),
            "abandoned" => crate::stats::abandoned_wait(record).is_some(),
            name => record.outcome.name() == name,
        };
        let note = |wanted: &str| match wanted {
            "broken" => record.is_broken(),
            name => record.notes.iter().any(|note| note.name() == name),
        };
        let finish = |wanted: &str| record.finish.is_some_and(|finish| finish.name() == wanted);
        let finding =
            |wanted: &str| FindingKind::each_in(findings).any(|kind| kind.name() == wanted);
        let verdict = |wanted: &str| {
            record.prefix.as_ref().is_some_and(|prefix| prefix.verdict.name() == wanted)
        };
        let miss =
            |wanted: &str| MissCause::of(record).is_some_and(|cause| cause.title() == wanted);
        self.outcome.as_deref().is_none_or(outcome)
            && self.miss.as_deref().is_none_or(miss)
            && self.verdict.as_deref().is_none_or(verdict)
            && self.finding.as_deref().is_none_or(finding)
            && self.note.as_deref().is_none_or(note)
            && self.finish.as_deref().is_none_or(finish)
            && self.label.as_deref().is_none_or(|wanted| labels(record).any(|own| own == wanted))
            && self.client.as_deref().is_none_or(|wanted| record.client.as_deref() == Some(wanted))
    }

    /// The filters of the list of requests in flight.
    pub fn lists_open(&self, request: &OpenRequest) -> bool {
        match &self.id {
            Some(_) => self.finds(&[&request.trace_id.to_string(), &request.span_id.to_string()]),
            None => self.phase.as_deref().is_none_or(|wanted| shown_phase(request) == wanted),
        }
    }

    /// Whether the search text is part of one of the record's ids.
    pub fn finds_record(&self, record: &Record) -> bool {
        let (trace_id, span_id) = (record.trace_id.to_string(), record.span_id.to_string());
        let given = [&record.request_id, &record.response_id].map(Option::as_deref);
        let [request_id, response_id] = given.map(Option::unwrap_or_default);
        let session_id = record.session.as_ref().map_or("", |session| &session.id);
        self.finds(&[&trace_id, &span_id, request_id, response_id, session_id])
    }

    fn finds(&self, ids: &[&str]) -> bool {
        let Some(text) = self.id.as_deref() else { return false };
        // A pasted `traceparent` stands for its trace id.
        let trace_id = text.strip_prefix("00-").and_then(|rest| rest.split_once('-'));
        let text = trace_id.map(|(id, _)| id).filter(|id| id.len() == 32).unwrap_or(text);
        ids.iter().any(|id| id.to_ascii_lowercase().contains(text))
    }
}

/// The first value of a query string's parameter that is not empty, decoded.
pub fn parameter(query: &str, name: &str) -> Option<String> {
    let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.find(|&(key, value)| key == name && !value.is_empty())?;
    Some(percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into_owned())
}

/// A record's labels, as the `label` filter spells them.
pub fn labels(record: &Record) -> impl Iterator<Item = String> {
    record.labels.iter().map(|(name, value)| format!("{name}={value}"))
}

/// A stalled request is not described as reasoning or answering.
pub fn shown_phase(request: &OpenRequest) -> &'static str {
    if request.stalled { "stalled" } else { request.progress.phase.name() }
}
