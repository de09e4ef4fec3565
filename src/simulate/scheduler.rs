//! Continuous batching with slots, KV memory, chunked prefill and preemption, as in vLLM. It reads
//! no clock: the demo sleeps for each step, and tests add the steps up.

use std::collections::VecDeque;
use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub struct SchedulerConfig {
    /// A step takes this long, plus the two costs below.
    pub step_time: Duration,
    pub time_per_sequence: Duration,
    pub time_per_prefill_token: Duration,
    /// The prompt tokens that one step may process.
    pub max_prefill_tokens: u32,
    pub max_sequences: usize,
    /// The tokens that the running sequences may hold together. One sequence always runs.
    pub kv_tokens: u32,
}

/// One forward pass.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct EngineStep {
    pub duration: Duration,
    /// The sequences whose prompts were worked on, with the number of tokens.
    pub prefills: Vec<(u64, u32)>,
    /// The sequences that have an output at the end of the step.
    pub outputs: Vec<u64>,
    /// The sequences that were set aside for lack of KV memory.
    pub preempted: Vec<u64>,
}

struct Sequence {
    id: u64,
    prefill_left: u32,
    /// The KV memory that it needs beyond what it shares with the cache.
    tokens: u32,
}

impl Sequence {
    fn new(id: u64, tokens: u32) -> Self {
        Self { id, prefill_left: tokens.max(1), tokens }
    }
}

/// Serves sequences in the order of their arrival, until its caller removes them.
pub struct BatchScheduler {
    config: SchedulerConfig,
    waiting: VecDeque<Sequence>,
    running: Vec<Sequence>,
}

impl BatchScheduler {
    pub fn new(config: SchedulerConfig) -> Self {
        Self { config, waiting: VecDeque::new(), running: Vec::new() }
    }

    pub fn add(&mut self, id: u64, uncached_tokens: u32) {
        self.waiting.push_back(Sequence::new(id, uncached_tokens));
    }

    /// Puts a preempted sequence at the front of the queue.
    pub fn resume(&mut self, id: u64, recomputed_tokens: u32) {
        self.waiting.push_front(Sequence::new(id, recomputed_tokens));
    }

    pub fn remove(&mut self, id: u64) {
        self.running.retain(|sequence| sequence.id != id);
        self.waiting.retain(|sequence| sequence.id != id);
    }

    /// Whether these tokens fit beside the running sequences and their next outputs.
    fn has_memory_for(&self, tokens: u32) -> bool {
        let held: u64 = self.running.iter().map(|sequence| u64::from(sequence.tokens) + 1).sum();
        held + u64::from(tokens) <= self.config.kv_tokens.into()
    }

    /// Every decoding sequence gets an output, and prompts share the budget of prefill tokens.
    pub fn step(&mut self) -> EngineStep {
        let config = self.config;
        let (mut step, mut budget) = (EngineStep::default(), config.max_prefill_tokens);
        // The sequence that was admitted last gives way, and is computed again when it resumes.
        while self.running.len() > 1 && !self.has_memory_for(0) {
            let Some(Sequence { id, tokens, .. }) = self.running.pop() else { break };
            self.resume(id, tokens);
            step.preempted.push(id);
        }
        for index in 0..config.max_sequences {
            if index == self.running.len() {
                let fits = self
                    .waiting
                    .front()
                    .is_some_and(|next| index == 0 || self.has_memory_for(next.tokens));
                let may_admit = fits && budget > 0 && step.preempted.is_empty();
                let Some(admitted) = self.waiting.pop_front_if(|_| may_admit) else { break };
                self.running.push(admitted);
            }
            let sequence = &mut self.running[index];
            let chunk = sequence.prefill_left.min(budget);
            (sequence.prefill_left, budget) = (sequence.prefill_left - chunk, budget - chunk);
            step.prefills.extend((chunk > 0).then_some((sequence.id, chunk)));
            sequence.tokens = sequence.tokens.saturating_add((sequence.prefill_left == 0).into());
            step.outputs.extend((sequence.prefill_left == 0).then_some(sequence.id));
        }
        step.duration = config.step_time
            + config.time_per_sequence * self.running.len() as u32
            + config.time_per_prefill_token * (config.max_prefill_tokens - budget);
        step
    }
}
