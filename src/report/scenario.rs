//! What `what-if` has found.

use crate::diagnosis::{Placement, Prediction, Today};

pub struct Scenario {
    pub requests: u64,
    pub input_tokens: u64,
    /// The requests with no input count, or whose prompts were not compared.
    pub left_out: u64,
    pub seconds_per_token: Option<f64>,
    /// `None` for a trace, which has no set-up of its own.
    pub today: Option<Today>,
    pub placement: Placement,
    /// For each replica. `None` stands for no limit.
    pub size: Option<u64>,
    /// `None` if the model does not match today's hit rate.
    pub prediction: Option<Prediction>,
}

impl Scenario {
    /// The prefill time that this hit rate saves: beyond today's if that was observed, and
    /// otherwise beyond having no cache.
    pub fn seconds_saved(&self, share: f64) -> Option<f64> {
        let gain = share - self.checked_today().unwrap_or(0.0);
        Some(gain * self.input_tokens as f64 * self.seconds_per_token?)
    }

    pub fn checked_today(&self) -> Option<f64> {
        let today = self.today.as_ref()?;
        today.observed.map(|_| today.prediction.at(today.size))
    }
}
