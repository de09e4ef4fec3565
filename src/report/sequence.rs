//! A run's requests in the order of their arrival, for what sums and sketches cannot show.

use crate::record::Record;
use crate::stats::Figure;

/// About 9 MB. A longer run is judged by its sums, which by then say enough.
const MAX_SAMPLES: usize = 100_000;

#[derive(Clone)]
pub struct Sample {
    /// In seconds.
    pub start: f64,
    /// NaN where the request lacks the figure.
    figures: [f32; Figure::ALL.len()],
    /// The input tokens that no earlier request of the run had sent, with their prefill in ms.
    pub new_work: Option<(f32, f32)>,
}

impl Sample {
    pub fn get(&self, figure: Figure) -> Option<f64> {
        Some(self.figures[figure as usize].into()).filter(|value: &f64| !value.is_nan())
    }
}

#[derive(Default)]
pub struct Sequence {
    pub samples: Vec<Sample>,
    pub is_cut: bool,
}

impl Sequence {
    pub fn add(&mut self, record: &Record) {
        self.is_cut |= self.samples.len() == MAX_SAMPLES;
        if self.is_cut {
            return;
        }
        let new_work = || {
            let seen = record.prefix.as_ref()?.reusable_tokens?;
            let prefill = record.breakdown?.prefill_ms.filter(|_| record.streamed)?;
            Some((record.input_tokens?.saturating_sub(seen) as f32, prefill.as_millis_f64() as f32))
        };
        self.samples.push(Sample {
            start: record.start.as_microsecond() as f64 / 1e6,
            figures: Figure::ALL.map(|it| it.of(record).map_or(f32::NAN, |value| value as f32)),
            new_work: new_work(),
        });
    }

    /// Call it once, after the last `add`.
    pub fn sort(&mut self) {
        self.samples.sort_by(|a, b| a.start.total_cmp(&b.start));
    }

    pub fn values(&self, figure: Figure) -> impl Iterator<Item = f64> + Clone {
        self.samples.iter().filter_map(move |sample| sample.get(figure))
    }
}
