//! Runs the simulated engine's step loop in real time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::simulate::{BatchScheduler, EngineStep, SchedulerConfig};

/// A full chunk makes a step about six times as long as usual. The slots hold the steady traffic,
/// but not a batch job on top of it.
const CONFIG: SchedulerConfig = SchedulerConfig {
    step_time: Duration::from_millis(13),
    time_per_sequence: Duration::from_micros(150),
    time_per_prefill_token: Duration::from_micros(9),
    max_prefill_tokens: 8192,
    max_sequences: 10,
    kv_tokens: 160_000,
};
const MAX_REQUESTS: usize = 4096;

/// What a request asks of the engine.
pub struct EngineRequest {
    pub uncached_tokens: u32,
    pub output_tokens: usize,
    /// The sequence is preempted after this many tokens, for this long.
    pub preemption: Option<(usize, Duration)>,
}

/// How far the engine has come with a request. The times count from its arrival.
#[derive(Debug, Clone, Copy, Default)]
pub struct Generation {
    pub tokens: usize,
    pub scheduled: Option<Duration>,
    pub first_token: Duration,
    pub last_token: Duration,
}

struct ActiveRequest {
    request: EngineRequest,
    arrived: Instant,
    resume_at: Option<Instant>,
    progress: watch::Sender<Generation>,
}

#[derive(Clone)]
pub struct DemoEngine(Arc<Mutex<StepLoop>>);

struct StepLoop {
    scheduler: BatchScheduler,
    active: HashMap<u64, ActiveRequest>,
    next_id: u64,
    running: bool,
}

impl Default for DemoEngine {
    fn default() -> Self {
        let scheduler = BatchScheduler::new(CONFIG);
        let state = StepLoop { scheduler, active: HashMap::new(), next_id: 0, running: false };
        Self(Arc::new(Mutex::new(state)))
    }
}

impl DemoEngine {
    /// `None` if the queue is full. Dropping every receiver cancels the request.
    pub fn submit(&self, request: EngineRequest) -> Option<watch::Receiver<Generation>> {
        let mut state = self.lock();
        if state.active.len() == MAX_REQUESTS {
            return None;
        }
        state.next_id += 1;
        let (id, (progress, receiver)) = (state.next_id, watch::channel(Generation::default()));
        state.scheduler.add(id, request.uncached_tokens);
        let arrived = Instant::now();
        state.active.insert(id, ActiveRequest { request, arrived, resume_at: None, progress });
        if !std::mem::replace(&mut state.running, true) {
            tokio::spawn(self.clone().run());
        }
        Some(receiver)
    }

    async fn run(self) {
        loop {
            let Some(step) = self.lock().begin_step() else { return };
            sleep(step.duration).await;
            self.lock().end_step(&step);
        }
    }

    fn lock(&self) -> MutexGuard<'_, StepLoop> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl StepLoop {
    fn begin_step(&mut self) -> Option<EngineStep> {
        let now = Instant::now();
        self.active.retain(|&id, active| {
            let generated = active.progress.borrow().tokens;
            let done = generated >= active.request.output_tokens.max(1);
            if done || active.progress.is_closed() {
                self.scheduler.remove(id);
                return false;
            }
            if let Some((_, length)) = active.request.preemption.take_if(|it| it.0 == generated) {
                self.scheduler.remove(id);
                active.resume_at = Some(now + length);
            } else if active.resume_at.take_if(|at| *at <= now).is_some() {
                self.scheduler.resume(id, 1);
            }
            true
        });
        self.running = !self.active.is_empty();
        let step = self.running.then(|| self.scheduler.step())?;
        for active in step.prefills.iter().filter_map(|(id, _)| self.active.get(id)) {
            let waited = now - active.arrived;
            active.progress.send_modify(|it| it.scheduled = it.scheduled.or(Some(waited)));
        }
        Some(step)
    }

    fn end_step(&mut self, step: &EngineStep) {
        for active in step.outputs.iter().filter_map(|id| self.active.get(id)) {
            active.progress.send_modify(|generation| {
                generation.tokens += 1;
                generation.last_token = active.arrived.elapsed();
                if generation.tokens == 1 {
                    generation.first_token = generation.last_token;
                }
            });
        }
    }
}
