//! Sends the metrics at an interval, and once more at shutdown.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use tokio::time::{MissedTickBehavior, interval, sleep_until};

use super::delivery::{Delivery, Retry};
use super::split::split;
use super::stop::StopSignal;
use crate::config::{Settings, Temporality};
use crate::telemetry::metrics::MetricStore;

/// A backend that accepts no metrics is tried again only this often, in case it was still starting.
const UNSUPPORTED_RETRY_INTERVAL: Duration = Duration::from_secs(300);

pub struct MetricSender {
    interval: Duration,
    /// A cumulative export replaces all earlier ones, but every delta must arrive.
    cumulative: bool,
    store: MetricStore,
    delivery: Delivery,
    /// What is left of one collection, or of two at shutdown.
    messages: VecDeque<ExportMetricsServiceRequest>,
    /// Exemplars from before this time have been exported.
    exemplars_since: SystemTime,
}

impl MetricSender {
    pub fn new(settings: &Settings, store: MetricStore, delivery: Delivery) -> Self {
        let metrics = &settings.telemetry.metrics;
        Self {
            interval: metrics.interval.max(Duration::from_millis(1)),
            cumulative: metrics.temporality == Temporality::Cumulative,
            store,
            delivery,
            messages: VecDeque::new(),
            exemplars_since: SystemTime::UNIX_EPOCH,
        }
    }

    pub async fn run(mut self, mut stop: StopSignal) {
        let mut ticks = interval(self.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks.reset();
        loop {
            tokio::select! {
                biased;
                () = stop.wait() => break,
                _ = ticks.tick() => self.export(&mut stop).await,
            }
            if self.delivery.unsupported {
                ticks.reset_after(UNSUPPORTED_RETRY_INTERVAL.max(self.interval));
            }
        }
        self.collect();
        let mut at = self.delivery.begin_shutdown();
        while self.delivery.is_worth_waiting(at) {
            sleep_until(at).await;
            let Err(retry) = self.send().await else { return };
            at = retry.at;
        }
    }

    /// While a delta waits, no other is collected: the SDK keeps adding to the next one, so an
    /// outage of any length takes no more memory.
    async fn export(&mut self, stop: &mut StopSignal) {
        let (mut until, mut collected_at) = (self.collect(), Instant::now());
        while let Err(retry) = self.send().await {
            if !stop.sleep_until(retry.at).await {
                return;
            }
            if self.cumulative && collected_at.elapsed() >= self.interval {
                (until, collected_at) = (self.collect(), Instant::now());
            }
        }
        self.exemplars_since = until;
    }

    /// Queues the current values, and returns the time up to which they include exemplars.
    fn collect(&mut self) -> SystemTime {
        if self.cumulative {
            self.delivery.discard(self.messages.drain(..).len() as u64);
        }
        let now = SystemTime::now();
        let exemplars = self.exemplars_since..now;
        match catch_unwind(AssertUnwindSafe(|| split(self.store.collect(exemplars)))) {
            Ok(messages) => {
                self.delivery.unsent.fetch_add(messages.len() as u64, Relaxed);
                self.messages.extend(messages);
            }
            Err(_) => {
                self.delivery.unsent.fetch_add(1, Relaxed);
                self.delivery.conclude(None, 1).ok();
            }
        }
        now
    }

    /// Sends the messages in order, since a backend may refuse a delta that is older than its last.
    async fn send(&mut self) -> Result<(), Retry> {
        while let Some(message) = self.messages.front().cloned() {
            let client = self.delivery.client.clone();
            let attempt = self.delivery.attempt(async move { client.send_metrics(message).await });
            self.delivery.conclude(attempt.await, 1)?;
            self.messages.pop_front();
        }
        Ok(())
    }
}
