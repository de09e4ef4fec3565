//! Chooses the requests that the HTML report lists under its findings.

use std::rc::Rc;

use ahash::HashMap;

use crate::diagnosis::Diagnosis;
use crate::record::{Record, Session, SpanId};
use crate::stats::TimelineRow;

/// For each finding. A request takes about 2 KB of the page.
const MAX_LISTED: usize = 200;

pub struct ListedRequest {
    pub row: TimelineRow,
    pub status: Option<u16>,
    pub session: Option<Session>,
}

pub struct FindingRequests {
    pub filter: String,
    pub requests: u64,
    /// Those that lost the most come first.
    pub worst: Vec<SpanId>,
}

#[derive(Default)]
pub struct AffectedRequests {
    /// In the order of the findings.
    pub by_finding: Vec<FindingRequests>,
    /// The requests that the listed ones name, and those that the timeline does, by their starts.
    pub related: Vec<SpanId>,
    requests: HashMap<SpanId, Rc<ListedRequest>>,
}

impl ListedRequest {
    pub fn new(record: &Record) -> Self {
        Self {
            row: TimelineRow::new(record),
            status: record.status,
            session: record.session.clone(),
        }
    }

    fn named(&self) -> impl Iterator<Item = SpanId> + use<> {
        let previous = self.session.as_ref().and_then(|session| session.previous_span_id);
        [self.row.queued_behind, self.row.paused_by(), previous].into_iter().flatten()
    }
}

impl AffectedRequests {
    /// `held` are the requests that the diagnosis was drawn from. `worst` is the timeline's.
    pub fn new(
        diagnosis: &Diagnosis,
        held: impl Iterator<Item = Rc<ListedRequest>>,
        worst: Option<Rc<ListedRequest>>,
    ) -> Self {
        let held = HashMap::from_iter(held.chain(worst.clone()).map(|it| (it.row.span_id, it)));
        let by_finding = diagnosis.findings.iter().map(|finding| {
            let mut lost = HashMap::<_, f64>::default();
            let losses =
                diagnosis.losses.iter().filter(|it| it.is_selected && it.kind == finding.kind);
            losses.for_each(|loss| {
                *lost.entry(loss.request).or_default() += loss.seconds / f64::from(loss.weight)
            });
            let mut lost = Vec::from_iter(lost);
            lost.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.0.cmp(&b.0.0)));
            let worst = lost.into_iter().take(MAX_LISTED).map(|(id, _)| id).collect();
            FindingRequests { filter: finding.filter.clone(), requests: finding.requests, worst }
        });
        let by_finding = Vec::from_iter(by_finding);
        let listed = by_finding.iter().flat_map(|list| &list.worst).filter_map(|id| held.get(id));
        let listed = Vec::from_iter(listed.chain(&worst));
        let named = listed.iter().flat_map(|it| it.named()).filter_map(|id| held.get(&id));
        let requests = HashMap::from_iter(
            named.chain(listed.iter().copied()).map(|it| (it.row.span_id, it.clone())),
        );
        let mut related =
            Vec::from_iter(requests.values().map(|it| (it.row.start_us, it.row.span_id)));
        related.sort_by_key(|&(start, id)| (start, id.0));
        Self { by_finding, related: related.into_iter().map(|(_, id)| id).collect(), requests }
    }

    pub fn get(&self, id: SpanId) -> Option<&ListedRequest> {
        self.requests.get(&id).map(Rc::as_ref)
    }
}
