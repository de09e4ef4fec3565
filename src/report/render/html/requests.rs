//! The requests behind the findings, each of which opens as a waterfall.

use std::collections::HashSet;

use super::markup::{self, escape};
use crate::record::{Micros, Outcome, SpanId};
use crate::report::affected::{AffectedRequests, ListedRequest};
use crate::report::render::units::{self, counted, percent};
use crate::stats::{Segment, TimelineRow};

/// A finding's other requests are behind a click, and are not printed.
const SHOWN: usize = 3;
/// A smaller part of a request gets no row of its own.
const MIN_SHARE: f64 = 0.002;

pub struct RequestLists<'a> {
    affected: &'a AffectedRequests,
    /// The requests that have an anchor already.
    written: HashSet<SpanId>,
}

pub fn time(time: Micros) -> String {
    units::time(time.micros() as f64)
}

pub fn describe(Segment { part, interval, is_estimate }: &Segment) -> String {
    format!("{part} {}{}", if *is_estimate { "~" } else { "" }, time(interval.length))
}

/// A link if the page lists that request.
pub fn link(affected: &AffectedRequests, id: SpanId) -> String {
    match affected.get(id) {
        Some(_) => format!("<a href=\"#r{id}\">{id}</a>"),
        None => id.to_string(),
    }
}

impl<'a> RequestLists<'a> {
    pub fn render(affected: &'a AffectedRequests) -> String {
        let mut this = Self { affected, written: HashSet::new() };
        let mut cards = String::new();
        for (rank, list) in (1..).zip(&affected.by_finding) {
            let rows = this.rows(&list.worst);
            let (first, others) = rows.split_at(rows.len().min(SHOWN));
            let mut content = first.concat();
            if !others.is_empty() {
                content += &format!(
                    "<a class=\"more\" href=\"#finding-{rank}\">{}</a><div class=\"others\">{}</div>",
                    counted(others.len() as u64, "more request"),
                    others.concat()
                );
            }
            if list.requests > list.worst.len() as u64 {
                let hint =
                    format!("For all of them, run export --format jsonl --where {}", list.filter);
                content += &format!("<p class=\"faint\">{}</p>", escape(&hint));
            }
            let title = format!("Finding {rank}: the requests that lost the most");
            let card = markup::card(&title, &content);
            cards += &format!("<div id=\"finding-{rank}\" class=\"listed\">{card}</div>");
        }
        let related = affected.related.iter().filter(|id| !this.written.contains(id));
        let related = this.rows(&Vec::from_iter(related.copied())).concat();
        cards + &markup::extra("Their causes, and the other turns of their sessions", &related)
    }

    /// Their bars share one scale.
    fn rows(&mut self, ids: &[SpanId]) -> Vec<String> {
        let affected = self.affected;
        let requests = Vec::from_iter(ids.iter().filter_map(|&id| affected.get(id)));
        let longest = requests.iter().map(|it| it.row.duration_ms).max().unwrap_or_default();
        requests.into_iter().map(|request| self.row(request, longest)).collect()
    }

    fn row(&mut self, request: &ListedRequest, scale: Micros) -> String {
        let row = &request.row;
        let start = jiff::Timestamp::from_microsecond(row.start_us).ok().map(units::instant);
        let outcome = row.outcome.filter(|&it| it != Outcome::Completed).map(|outcome| {
            let status = request.status.filter(|&it| it >= 300).map(|it| format!(" {it}"));
            format!(" <span class=\"bad\">{outcome}{}</span>", status.unwrap_or_default())
        });
        let anchor = self.written.insert(row.span_id).then(|| format!(" id=\"r{}\"", row.span_id));
        format!(
            "<details class=\"request\"><summary><span>{} <span class=\"faint\">{}</span>{}</span>\
             <span class=\"number\">{}</span>{}</summary><div{}>{}{}</div></details>\n",
            units::or_dash(start),
            escape(&[row.model.as_deref().unwrap_or_default(), &row.labels].join(" ")),
            outcome.unwrap_or_default(),
            time(row.duration_ms),
            track(&row.segments, scale),
            anchor.unwrap_or_default(),
            waterfall(row),
            self.links(request),
        )
    }

    fn links(&self, ListedRequest { row, session, .. }: &ListedRequest) -> String {
        let link = |id| link(self.affected, id);
        let mut sentences = vec![format!("Request {} in trace {}.", row.span_id, row.trace_id)];
        sentences
            .extend(row.queued_behind.map(|id| format!("It queued behind request {}.", link(id))));
        sentences.extend(row.paused_by().map(|id| {
            format!("Other prompts paused it, most of all that of request {}.", link(id))
        }));
        sentences.extend(session.as_ref().map(|session| {
            let previous =
                session.previous_span_id.map(|id| format!(", after request {}", link(id)));
            let (turn, id) = (session.turn, escape(&session.id));
            format!("It is turn {turn} of session {id}{}.", previous.unwrap_or_default())
        }));
        format!("<p>{}</p>", sentences.join(" "))
    }
}

fn track(segments: &[Segment], scale: Micros) -> String {
    let share = |time: Micros| 100.0 * time.micros() as f64 / scale.micros().max(1) as f64;
    let bars = segments.iter().map(|Segment { part, interval, .. }| {
        let (left, width) = (share(interval.at), share(interval.length));
        format!("<span class=\"part-{part}\" style=\"left:{left:.2}%;width:{width:.2}%\"></span>")
    });
    format!("<span class=\"track\">{}</span>", String::from_iter(bars))
}

fn waterfall(row: &TimelineRow) -> String {
    let share = |segment: &Segment| segment.interval.length.seconds() / row.duration_ms.seconds();
    let lines = row.segments.iter().filter(|it| share(it) >= MIN_SHARE).map(|segment| {
        let (bar, share) = (track(&[*segment], row.duration_ms), percent(share(segment)));
        format!(
            "<span>{}</span>{bar}<span class=\"faint number\">{share}</span>",
            describe(segment)
        )
    });
    format!("<div class=\"waterfall\">{}</div>", String::from_iter(lines))
}
