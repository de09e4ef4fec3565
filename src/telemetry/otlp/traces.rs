//! Sends the queued spans in batches, so that no batch holds up the others.
//!
//! A batch that fails is set aside and tried again beside the new ones. One that takes too long or
//! keeps failing is halved, which also finds the span that is at fault, if there is one.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::delivery::{Delivery, Retry};
use super::env::{millis_variable, variable};
use super::response::{OtlpErrorKind, Reply};
use super::span_client::SpanClient;
use super::span_queue::{QueuedSpan, SpanQueue};
use super::split::MAX_MESSAGE_BYTES;
use super::stop::StopSignal;
use crate::config::Settings;
use crate::telemetry::spans::{SpanBuilder, SpanLimits};

/// The specification's default.
const MAX_BATCH_SIZE: usize = 512;

/// The specification has 5 s, which feels broken to someone who is trying a backend out.
const DEFAULT_SCHEDULE_DELAY: Duration = Duration::from_secs(1);

/// A second batch sets out when one has taken this long. More would burden a slow collector.
const PATIENCE: Duration = Duration::from_secs(1);
const MAX_IN_FLIGHT: usize = 2;

/// That a batch this small timed out says nothing about the size that the collector can take.
const MIN_BATCH_SIZE: usize = 16;

const FAILURES_TO_HALVE: u32 = 3;

/// One span is given up after failing this often while others got through. A collector that fails
/// half of all requests then loses one span in 65,000.
const FAILURES_TO_GIVE_UP: u32 = 16;

struct Batch {
    spans: Vec<QueuedSpan>,
    is_retry: bool,
    failures: u32,
    /// How often it failed although another batch got through since its previous attempt.
    lone_failures: u32,
    /// The number of batches that had been delivered at that attempt.
    delivered_before: u64,
}

pub struct SpanSender {
    queue: SpanQueue,
    builder: Arc<SpanBuilder>,
    client: Arc<SpanClient>,
    delivery: Delivery,
    schedule_delay: Duration,
    max_batch_size: usize,
    /// Smaller than the maximum while the collector is slow.
    batch_size: usize,
    /// How many queued spans are to be sent now. Later ones wait, or batches would shrink to nothing.
    due: usize,
    set_aside: VecDeque<Batch>,
    in_flight: JoinSet<(Batch, Duration, Option<Reply>)>,
    retry_in_flight: bool,
    last_start: Instant,
    next_new: Instant,
    next_retry: Instant,
    delivered: u64,
}

impl SpanSender {
    pub fn new(
        settings: &Settings,
        queue: SpanQueue,
        client: SpanClient,
        delivery: Delivery,
    ) -> Self {
        let (max_batch_size, now) = (queue.batch_size.unwrap_or(MAX_BATCH_SIZE), Instant::now());
        Self {
            queue,
            builder: Arc::new(SpanBuilder::new(settings, SpanLimits::new(variable))),
            client: Arc::new(client),
            delivery,
            schedule_delay: millis_variable("OTEL_BSP_SCHEDULE_DELAY")
                .unwrap_or(DEFAULT_SCHEDULE_DELAY),
            max_batch_size,
            batch_size: max_batch_size,
            due: 0,
            set_aside: VecDeque::new(),
            in_flight: JoinSet::new(),
            retry_in_flight: false,
            last_start: now,
            next_new: now,
            next_retry: now,
            delivered: 0,
        }
    }

    pub async fn run(mut self, mut stop: StopSignal) {
        let (mut tick, mut stopping) = (Instant::now() + self.schedule_delay, false);
        loop {
            let next = self.next_start();
            let is_done =
                stopping && next.is_none_or(|(at, _)| !self.delivery.is_worth_waiting(at));
            if is_done && self.in_flight.is_empty() {
                return;
            }
            let (start_at, is_retry) = next.unwrap_or((tick, false));
            tokio::select! {
                biased;
                Some(Ok((batch, took, reply))) = self.in_flight.join_next() => {
                    self.conclude(batch, took, reply);
                }
                () = stop.wait(), if !stopping => {
                    (stopping, self.due) = (true, self.queue.spans.len());
                    let now = self.delivery.begin_shutdown();
                    (self.next_new, self.next_retry) = (now, now);
                }
                () = sleep_until(tick) => {
                    (self.due, tick) = (self.queue.spans.len(), Instant::now() + self.schedule_delay);
                }
                () = self.queue.batch_ready.notified() => self.due = self.queue.spans.len(),
                () = sleep_until(start_at), if next.is_some() && !is_done => self.start(is_retry),
            }
        }
    }

    /// When the next batch may set out, and whether it is one that was set aside.
    fn next_start(&self) -> Option<(Instant, bool)> {
        let free_at = match self.in_flight.len() {
            0 => self.last_start,
            // A retry may well be the slow one, so nothing waits for it.
            1 if self.retry_in_flight => self.last_start,
            MAX_IN_FLIGHT.. => return None,
            _ => self.last_start + PATIENCE,
        };
        let can_retry = !self.set_aside.is_empty() && !self.retry_in_flight;
        let retry = can_retry.then(|| (self.next_retry.max(free_at), true));
        let new = (self.due > 0).then(|| (self.next_new.max(free_at), false));
        retry.into_iter().chain(new).min_by_key(|&(at, _)| at)
    }

    fn start(&mut self, is_retry: bool) {
        let batch = if is_retry { self.set_aside.pop_front() } else { Some(self.take_batch()) };
        let Some(mut batch) = batch else { return };
        if batch.spans.len() > self.batch_size {
            let spans = batch.spans.split_off(self.batch_size);
            self.set_aside.push_front(Batch { spans, ..batch });
        }
        (self.last_start, self.retry_in_flight) =
            (Instant::now(), self.retry_in_flight || is_retry);
        let records = Vec::from_iter(batch.spans.iter().map(|span| span.record.clone()));
        let (builder, client) = (self.builder.clone(), self.client.clone());
        let attempt = self.delivery.attempt(async move {
            client.send(records.iter().flat_map(|record| builder.spans(record))).await
        });
        let started = self.last_start;
        self.in_flight.spawn(async move {
            let reply = attempt.await;
            (batch, started.elapsed(), reply)
        });
    }

    fn take_batch(&mut self) -> Batch {
        let (mut spans, mut bytes) = (Vec::new(), 0);
        while spans.len() < self.batch_size && bytes < MAX_MESSAGE_BYTES {
            let Ok(span) = self.queue.spans.try_recv() else { break };
            bytes += span.bytes;
            spans.push(span);
        }
        self.due = self.due.saturating_sub(spans.len());
        Batch {
            spans,
            is_retry: false,
            failures: 0,
            lone_failures: 0,
            delivered_before: self.delivered,
        }
    }

    fn conclude(&mut self, mut batch: Batch, took: Duration, reply: Option<Reply>) {
        self.retry_in_flight &= !batch.is_retry;
        let (size, now) = (batch.spans.len(), Instant::now());
        let failure = reply.as_ref().and_then(|reply| Some(reply.as_ref().err()?.kind));
        let is_too_much = matches!(failure, Some(OtlpErrorKind::Timeout | OtlpErrorKind::TooLarge));
        if failure == Some(OtlpErrorKind::TooLarge) && size > 1 {
            return self.set_aside(batch, true);
        }
        let Err(Retry { at, throttled }) = self.delivery.conclude(reply, size as u64) else {
            let growth = if took < self.delivery.timeout / 2 { size } else { size / 8 };
            self.batch_size = (size + growth).clamp(self.batch_size, self.max_batch_size);
            self.delivered += 1;
            let now = self.delivery.not_before().unwrap_or(now);
            return (self.next_new, self.next_retry) = (now, now);
        };
        self.next_retry = at;
        if throttled || !batch.is_retry {
            self.next_new = at;
        }
        let failed_alone = !throttled && self.delivered > batch.delivered_before;
        batch.failures += u32::from(!throttled);
        batch.lone_failures += u32::from(failed_alone);
        batch.delivered_before = self.delivered;
        if is_too_much && !failed_alone && size >= 2 * MIN_BATCH_SIZE {
            self.batch_size = self.batch_size.min(size.div_ceil(2));
        }
        if size == 1 && batch.lone_failures >= FAILURES_TO_GIVE_UP {
            return self.delivery.give_up_one();
        }
        let halve = is_too_much || batch.failures >= FAILURES_TO_HALVE;
        self.set_aside(batch, halve && size > 1);
    }

    fn set_aside(&mut self, mut batch: Batch, halve: bool) {
        batch.is_retry = true;
        if halve {
            (batch.failures, batch.lone_failures) = (0, 0);
            let spans = batch.spans.drain(..batch.spans.len() / 2).collect();
            self.set_aside.push_back(Batch { spans, ..batch });
        }
        self.set_aside.push_back(batch);
    }
}
