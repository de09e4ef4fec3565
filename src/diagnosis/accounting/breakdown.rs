//! Divides one request's duration into parts that add up.

use super::visit::{first_token, sent};
use crate::record::{Breakdown, Micros, Note, Outcome, QueueSource, Record, SpanId};
use crate::stats::{hang, worst_stall};

/// What the engine model and the other requests add to a record's own times.
#[derive(Debug, Clone, Copy, Default)]
pub struct Estimate {
    pub queue: Option<(Micros, QueueSource)>,
    pub queued_behind: Option<SpanId>,
    pub prefill: Option<Micros>,
    /// Of a reply whose tokens were not seen.
    pub decode: Option<Micros>,
}

/// Time that has not been given to a part yet.
struct Remainder(Micros);

impl Remainder {
    fn take(&mut self, time: Option<Micros>) -> Option<Micros> {
        let taken = time?.min(self.0);
        self.0 = self.0.since(taken);
        Some(taken)
    }
}

/// The server's own times come first, and then the estimate.
pub fn divide(record: &Record, estimate: Estimate) -> Breakdown {
    let (duration, server) = (record.duration_ms, record.server);
    let first = first_token(record);
    let boundary = first.or(record.ttft_ms).unwrap_or(duration).min(duration);
    let (mut before, mut after) = (Remainder(boundary), Remainder(duration.since(boundary)));

    let held = record.context.held.or(record.breakdown.and_then(|stored| stored.proxy_ms));
    let proxy_ms =
        before.take(if record.outcome == Outcome::Rejected { Some(duration) } else { held });
    let upload_ms = before.take(Some(sent(record).since(proxy_ms.unwrap_or_default())));
    let load_ms = before.take(server.load_ms);
    let reported = server.queue_ms.map(|time| (time, QueueSource::Server));
    let (queue, queue_source) = reported.or(estimate.queue).unzip();
    let queue_ms = before.take(queue);
    let prefill_ms = before.take(server.prefill_ms.or(estimate.prefill));
    // A server that only announces its loading gives no time for it.
    let is_loading = record.notes.contains(Note::ColdStart) && prefill_ms.is_some();
    let load_ms = load_ms.or_else(|| before.take(is_loading.then_some(duration)));

    let (client_ms, paused_ms, decode_ms);
    let last = record.last_output_ms.or(record.ttft_ms.map(|_| duration));
    if let Some(last) = last.filter(|_| boundary < duration || first.is_some()) {
        client_ms = after.take(Some(record.client_blocked_ms));
        let silence = final_silence(record, last);
        paused_ms = after.take(paused(record, silence));
        // A slow client or a silence can come after the last output, and is taken from that time.
        let tail = duration.since(last).since(silence).since(client_ms.unwrap_or_default());
        decode_ms = after.take(Some(after.0.since(tail)));
    } else {
        let rest = if first.is_some() { &mut after } else { &mut before };
        decode_ms = rest.take(server.decode_ms.or(estimate.decode));
        client_ms = rest.take(Some(record.client_blocked_ms));
        paused_ms = None;
    }
    Breakdown {
        proxy_ms,
        upload_ms,
        load_ms,
        queue_ms,
        prefill_ms,
        decode_ms,
        paused_ms,
        client_ms,
        unknown_ms: before.0 + after.0,
        queue_source,
        queued_behind: estimate.queued_behind,
    }
}

/// The stall in which the stream ended, if it did.
fn final_silence(record: &Record, last_output: Micros) -> Micros {
    let stall = worst_stall(record).filter(|&(at, _)| at >= last_output).map(|stall| stall.1);
    stall.or_else(|| hang(record)).unwrap_or_default()
}

fn paused(record: &Record, final_silence: Micros) -> Option<Micros> {
    let usual = record.itl_ms.map(|gaps| gaps.p50).unwrap_or_default();
    // A short stream can take a stall for its usual pace, and older logs have only the stall.
    let stall = worst_stall(record).filter(|&(at, _)| Some(at) < record.last_output_ms);
    let stall = stall.map(|(_, length)| length.since(usual));
    let between = excess_of_pauses(record).max(stall);
    between
        .map(|time| time + final_silence)
        .or((final_silence > Micros::ZERO).then_some(final_silence))
}

/// Pauses are judged as they come, by the pace at which the stream began. If most of its gaps
/// count as pauses, the pace has changed, and only the time beyond the new one is paused.
pub fn excess_of_pauses(record: &Record) -> Option<Micros> {
    let pauses = record.pauses.as_ref()?;
    let gaps = record.output_events.unwrap_or(0).saturating_sub(1);
    let at_new_pace = || {
        let usual = record.itl_ms.filter(|_| 2 * pauses.count > gaps)?.p50;
        let streaming = record.last_output_ms?.since(record.ttft_ms?);
        let excess = streaming.since(Micros::from_micros(usual.micros().saturating_mul(gaps)));
        Some(excess.max(record.interference.map(|it| it.suffered_ms).unwrap_or_default()))
    };
    Some(at_new_pace().map_or(pauses.total_ms, |excess| excess.min(pauses.total_ms)))
}
