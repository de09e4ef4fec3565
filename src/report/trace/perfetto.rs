//! Chrome's JSON trace format, which Perfetto opens.
//!
//! Each engine is a process. Slices on one track must nest, so requests are packed into as few
//! tracks as hold them without overlap.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, HashMap};
use std::io::{self, Write};

use serde_json::{Value, json};

use super::pause_causes::link_pauses;
use crate::record::{Interval, Micros, SpanId};
use crate::report::error::ReportError;
use crate::stats::{EngineName, TimelinePause, TimelineRow};

/// Each is held in about 650 bytes until all are sorted, and writes several events.
const MAX_REQUESTS: usize = 400_000;

#[derive(Clone, Copy)]
struct Track {
    pid: usize,
    tid: usize,
}

struct TraceWriter<'a> {
    out: &'a mut dyn Write,
    /// The trace's time zero, in microseconds since 1970.
    origin: i64,
    events: u64,
}

/// A timeline that lacked some requests would mislead, so one that is too long is refused.
pub fn check_size(rows: &[TimelineRow]) -> Result<(), ReportError> {
    if rows.len() <= MAX_REQUESTS {
        return Ok(());
    }
    Err(ReportError::Usage(format!(
        "a Perfetto trace holds at most {MAX_REQUESTS} requests; choose fewer with --since, \
         --until or --where"
    )))
}

pub fn write(mut rows: Vec<TimelineRow>, out: &mut dyn Write) -> io::Result<()> {
    link_pauses(&mut rows);
    rows.sort_by(|a, b| (&a.engine, a.start_us).cmp(&(&b.engine, b.start_us)));
    let origin = rows.iter().map(|row| row.start_us).min().unwrap_or_default();
    let start = jiff::Timestamp::from_microsecond(origin).ok().map(|start| format!("{start:.6}"));
    write!(
        out,
        r#"{{"displayTimeUnit":"ms","otherData":{},"traceEvents":["#,
        json!({"start": start})
    )?;

    let mut writer = TraceWriter { out, origin, events: 0 };
    let mut tracks = Vec::with_capacity(rows.len());
    for (pid, engine_rows) in (1..).zip(rows.chunk_by(|a, b| a.engine == b.engine)) {
        writer.engine(pid, engine_rows, &mut tracks)?;
    }
    let placed = || rows.iter().zip(tracks.iter().copied());
    let by_id: HashMap<SpanId, _> =
        placed().map(|(row, track)| (row.span_id, (row, track))).collect();
    for victim in placed() {
        for (interval, cause) in
            nested_pauses(victim.0).filter_map(|it| Some((it.interval, it.cause?)))
        {
            if let Some(&cause) = by_id.get(&cause) {
                writer.arrow(cause, victim, interval)?;
            }
        }
    }
    writeln!(writer.out, "\n]}}")
}

impl TraceWriter<'_> {
    fn engine(
        &mut self,
        pid: usize,
        rows: &[TimelineRow],
        tracks: &mut Vec<Track>,
    ) -> io::Result<()> {
        let EngineName { instance, upstream, replica } = &rows[0].engine;
        let replica = replica.as_ref().map(|replica| format!(" {replica}")).unwrap_or_default();
        let name = format!("{upstream}{replica} (through {instance})");
        self.event(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))?;

        let (mut busy, mut free) = (BinaryHeap::<Reverse<(i64, usize)>>::new(), BTreeSet::new());
        for row in rows {
            while let Some(&Reverse((end, tid))) = busy.peek().filter(|it| it.0.0 <= row.start_us) {
                busy.pop();
                free.insert(tid);
                self.in_flight(pid, end, busy.len())?;
            }
            let tid = match free.pop_first() {
                Some(tid) => tid,
                None => {
                    // Perfetto takes a thread id for the same thread in every process.
                    let (tid, name) =
                        (tracks.len() + 1_000_000, format!("lane {}", busy.len() + 1));
                    self.event(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}))?;
                    tid
                }
            };
            busy.push(Reverse((row.end_us(), tid)));
            self.in_flight(pid, row.start_us, busy.len())?;
            tracks.push(Track { pid, tid });
            self.request(row, Track { pid, tid })?;
        }
        while let Some(Reverse((end, _))) = busy.pop() {
            self.in_flight(pid, end, busy.len())?;
        }
        Ok(())
    }

    fn request(&mut self, row: &TimelineRow, Track { pid, tid }: Track) -> io::Result<()> {
        let mut slice = |category: &str, name: &str, Interval { at, length }, args: Value| {
            let (ts, dur) = (row.clock(at).abs_diff(self.origin), length.micros());
            self.event(json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}))
        };
        let args = json!({
            "span_id": row.span_id,
            "trace_id": row.trace_id,
            "outcome": row.outcome,
            "labels": row.labels,
            "uncached_tokens": row.uncached_tokens,
            "estimated_interference": row.interference,
        });
        let whole = Interval { at: Micros::ZERO, length: row.duration_ms };
        slice("request", row.model.as_deref().unwrap_or("request"), whole, args)?;
        for (phase, interval) in row.phases() {
            slice("phase", phase.name(), interval, json!({}))?;
        }
        for pause in nested_pauses(row) {
            slice("pause", "pause", pause.interval, json!({"cause_span_id": pause.cause}))?;
        }
        Ok(())
    }

    /// Each end of a flow binds to the innermost slice at its time.
    fn arrow(
        &mut self,
        cause: (&TimelineRow, Track),
        victim: (&TimelineRow, Track),
        pause: Interval,
    ) -> io::Result<()> {
        let to = victim.0.clock(pause.at + Micros::from_micros(pause.length.micros() / 2));
        let prefill_end = cause.0.clock(cause.0.ttft_ms.unwrap_or(cause.0.duration_ms));
        let from = victim.0.clock(pause.at).min(prefill_end - 1).max(cause.0.start_us + 1);
        let id = self.events;
        for (kind, at, Track { pid, tid }) in [("s", from, cause.1), ("f", to, victim.1)] {
            let ts = at.abs_diff(self.origin);
            self.event(json!({"ph": kind, "bp": "e", "cat": "interference", "name": "delayed", "id": id, "pid": pid, "tid": tid, "ts": ts}))?;
        }
        Ok(())
    }

    fn in_flight(&mut self, pid: usize, at: i64, count: usize) -> io::Result<()> {
        let ts = at.abs_diff(self.origin);
        self.event(json!({"ph": "C", "name": "in flight", "pid": pid, "ts": ts, "args": {"requests": count}}))
    }

    fn event(&mut self, event: Value) -> io::Result<()> {
        self.events += 1;
        write!(self.out, "{}\n{event}", if self.events == 1 { "" } else { "," })
    }
}

/// The pauses, cut so that each lies within one phase and after the one before it.
fn nested_pauses(row: &TimelineRow) -> impl Iterator<Item = TimelinePause> {
    let mut previous_end = Micros::ZERO;
    row.pauses.iter().filter_map(move |pause| {
        let at = pause.interval.at.max(previous_end);
        let phase_end =
            row.phases().map(|(_, phase)| phase.at + phase.length).find(|&end| at < end)?;
        let length = phase_end.min(pause.interval.at + pause.interval.length).since(at);
        previous_end = at + length;
        (length > Micros::ZERO)
            .then_some(TimelinePause { interval: Interval { at, length }, ..*pause })
    })
}
