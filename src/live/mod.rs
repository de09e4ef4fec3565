//! The open requests and their phases.
//!
//! A request takes a lock when it opens and when it closes. In between it only stores atomics,
//! and whoever looks works out stalls and waits from them, so no request needs a timer.

mod engine_readings;
mod health;
mod ledger;
mod unmeasured;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use slab::Slab;

pub use self::engine_readings::{EngineReadings, Reading};
pub use self::health::{EngineSilence, UpstreamHealth};
pub use self::ledger::LiveLedger;
pub use self::unmeasured::UnmeasuredPath;
use self::unmeasured::UnmeasuredPaths;
use crate::config::Settings;
use crate::measure::Progress;
use crate::record::{Api, Micros, Phase, SpanId, TraceId};

/// An open request, as it stood when someone looked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenRequest {
    pub proxy_index: usize,
    pub api: Api,
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub model: Option<String>,
    pub age: Micros,
    pub progress: Progress,
    pub stalled: bool,
}

pub struct LiveRequests {
    /// One table per proxy; proxies of one upstream share theirs.
    tables: Vec<Arc<RequestTable>>,
    /// By the position of an upstream's first proxy.
    engines: Vec<EngineReadings>,
    health: Arc<UpstreamHealth>,
    stall: Micros,
    pub unmeasured: UnmeasuredPaths,
    pub ledger: LiveLedger,
}

#[derive(Default)]
struct RequestTable(Mutex<Slab<Arc<Entry>>>);

impl RequestTable {
    fn lock(&self) -> MutexGuard<'_, Slab<Arc<Entry>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LiveRequests {
    pub fn new(settings: &Settings) -> Self {
        let mut tables: Vec<Arc<RequestTable>> = Vec::new();
        let upstreams: Vec<_> =
            (0..settings.proxies.len()).map(|proxy| settings.upstream_index(proxy)).collect();
        for &upstream in &upstreams {
            tables.push(tables.get(upstream).cloned().unwrap_or_default());
        }
        let health = Arc::new(UpstreamHealth::new(upstreams));
        let unmeasured = UnmeasuredPaths::default();
        Self {
            engines: tables.iter().map(|_| EngineReadings::default()).collect(),
            tables,
            health,
            stall: settings.measure.stall.into(),
            unmeasured,
            ledger: LiveLedger::default(),
        }
    }

    pub fn health(&self) -> Arc<UpstreamHealth> {
        self.health.clone()
    }

    pub fn engine(&self, upstream_index: usize) -> &EngineReadings {
        &self.engines[upstream_index]
    }

    pub fn open_count(&self, upstream_index: usize) -> usize {
        self.tables[upstream_index].lock().len()
    }

    pub fn is_idle(&self) -> bool {
        self.tables.iter().all(|table| table.lock().is_empty())
    }

    /// Lists a request until the handle is dropped.
    pub fn open(
        &self,
        proxy_index: usize,
        api: Api,
        trace_id: TraceId,
        span_id: SpanId,
        start: Instant,
    ) -> LiveHandle {
        let entry = Arc::new(Entry::new(proxy_index, api, trace_id, span_id, start));
        let table = self.tables[proxy_index].clone();
        let (key, in_flight) = {
            let mut open = table.lock();
            (open.insert(entry.clone()), open.len())
        };
        let in_flight = u32::try_from(in_flight).unwrap_or(u32::MAX);
        LiveHandle { table: Some(table), key, entry, in_flight }
    }

    pub fn snapshot(&self, now: Instant) -> Vec<OpenRequest> {
        let mut entries = Vec::new();
        for (index, table) in self.tables.iter().enumerate() {
            // Only pointers are copied under the lock, which forwarding threads also take.
            let open = table.lock();
            let own = open.iter().filter(|(_, entry)| entry.proxy_index == index);
            entries.extend(own.map(|(_, entry)| entry.clone()));
        }
        entries.iter().map(|entry| entry.read(now, self.stall)).collect()
    }
}

/// A request's place in the list.
pub struct LiveHandle {
    /// `None` once it is closed.
    table: Option<Arc<RequestTable>>,
    key: usize,
    entry: Arc<Entry>,
    /// This request and the others that its upstream had open at its start.
    pub in_flight: u32,
}

impl LiveHandle {
    pub fn reader(&self) -> ProgressReader {
        ProgressReader(Some(self.entry.clone()))
    }

    pub fn set_model(&self, model: &str) {
        self.entry.model.get_or_init(|| model.to_owned());
    }

    pub fn update(&self, progress: &Progress) {
        let entry = &*self.entry;
        entry.phase.store(progress.phase as u8, Relaxed);
        entry.streaming.store(progress.streaming, Relaxed);
        entry.finished.store(progress.finished, Relaxed);
        entry.first_output.set(progress.first_output);
        entry.first_answer.set(progress.first_answer);
        entry.last_output.set(progress.last_output);
        entry.silent_since.set(progress.silent_since);
        entry.output_events.store(progress.output_events, Relaxed);
    }

    pub fn set_last_preparation(&self, at: Option<Micros>) {
        self.entry.last_preparation.set(at);
    }

    /// While the proxy waits for the client instead of reading, silence is not the model's.
    pub fn set_reading(&self, reading: bool) {
        self.entry.reading.store(reading, Relaxed);
    }

    /// Takes the request off the list, as dropping does.
    pub fn close(&mut self) {
        if let Some(table) = self.table.take() {
            table.lock().try_remove(self.key);
        }
    }
}

impl Drop for LiveHandle {
    fn drop(&mut self) {
        self.close();
    }
}

/// Lets another thread see a request's latest output, at no cost to the forwarding thread.
#[derive(Clone, Default)]
pub struct ProgressReader(Option<Arc<Entry>>);

impl ProgressReader {
    pub fn last_output(&self) -> Option<Instant> {
        let entry = self.0.as_ref()?;
        Some(entry.start + entry.last_output.get()?)
    }

    /// The same, or before that the latest report of loading the model or processing the prompt.
    pub fn last_progress(&self) -> Option<Instant> {
        let entry = self.0.as_ref()?;
        Some(entry.start + entry.last_output.get().or(entry.last_preparation.get())?)
    }

    /// False once the model has finished, and while the client does not read.
    pub fn awaits_output(&self) -> bool {
        self.0.as_ref().is_some_and(|it| !it.finished.load(Relaxed) && it.reading.load(Relaxed))
    }
}

struct Entry {
    proxy_index: usize,
    api: Api,
    trace_id: TraceId,
    span_id: SpanId,
    start: Instant,
    model: OnceLock<String>,
    phase: AtomicU8,
    streaming: AtomicBool,
    finished: AtomicBool,
    first_output: AtomicTime,
    first_answer: AtomicTime,
    last_output: AtomicTime,
    reading: AtomicBool,
    silent_since: AtomicTime,
    output_events: AtomicU64,
    last_preparation: AtomicTime,
}

impl Entry {
    fn new(
        proxy_index: usize,
        api: Api,
        trace_id: TraceId,
        span_id: SpanId,
        start: Instant,
    ) -> Self {
        Self {
            proxy_index,
            api,
            trace_id,
            span_id,
            start,
            model: OnceLock::new(),
            phase: AtomicU8::new(Phase::Waiting as u8),
            streaming: AtomicBool::new(false),
            finished: AtomicBool::new(false),
            first_output: AtomicTime::new(None),
            first_answer: AtomicTime::new(None),
            last_output: AtomicTime::new(None),
            reading: AtomicBool::new(true),
            silent_since: AtomicTime::new(None),
            output_events: AtomicU64::new(0),
            last_preparation: AtomicTime::new(None),
        }
    }

    fn read(&self, now: Instant, stall: Micros) -> OpenRequest {
        let age = Micros::from(now.saturating_duration_since(self.start));
        let progress = Progress {
            phase: Phase::ALL[usize::from(self.phase.load(Relaxed))],
            streaming: self.streaming.load(Relaxed),
            finished: self.finished.load(Relaxed),
            first_output: self.first_output.get(),
            first_answer: self.first_answer.get(),
            last_output: self.last_output.get(),
            silent_since: self.silent_since.get(),
            output_events: self.output_events.load(Relaxed),
        };
        let stalled = self.reading.load(Relaxed) && progress.is_stalled(age, stall);
        OpenRequest {
            proxy_index: self.proxy_index,
            api: self.api,
            trace_id: self.trace_id,
            span_id: self.span_id,
            model: self.model.get().cloned(),
            age,
            progress,
            stalled,
        }
    }
}

struct AtomicTime(AtomicU64);

impl AtomicTime {
    const NONE: u64 = u64::MAX;

    fn new(time: Option<Micros>) -> Self {
        Self(AtomicU64::new(time.map_or(Self::NONE, Micros::micros)))
    }

    fn set(&self, time: Option<Micros>) {
        self.0.store(time.map_or(Self::NONE, Micros::micros), Relaxed);
    }

    fn get(&self) -> Option<Micros> {
        Some(self.0.load(Relaxed)).filter(|&micros| micros != Self::NONE).map(Micros::from_micros)
    }
}

#[cfg(test)]
mod tests;
