//! The tokens that a cache would have served, at each of many sizes.

/// Eight sizes to a doubling, from 256 tokens to a trillion.
pub fn usual_sizes() -> impl Iterator<Item = u64> {
    (64..=320).map(|eighths| 2_f64.powf(f64::from(eighths) / 8.0).round() as u64)
}

/// Each run of tokens adds a ramp: none of it fits up to some size, and then more and more does.
#[derive(Clone)]
pub struct HitCurve {
    /// Rising, and in whole blocks.
    sizes: Vec<u64>,
    /// The changes of the slope up to each size, and their sum weighted by where they are.
    bends: Vec<(i64, i128)>,
    pub total: u64,
}

impl HitCurve {
    pub fn new(sizes: Vec<u64>) -> Self {
        Self { bends: vec![(0, 0); sizes.len()], sizes, total: 0 }
    }

    /// These tokens fit once the cache is larger than `behind`.
    pub fn add(&mut self, behind: u64, tokens: u64) {
        self.total += tokens;
        for (at, slope) in [(behind, 1), (behind + tokens, -1)] {
            let index = self.sizes.partition_point(|&size| size < at);
            if let Some(bend) = self.bends.get_mut(index) {
                *bend = (bend.0 + slope, bend.1 + i128::from(slope) * i128::from(at));
            }
        }
    }

    /// Each size, with the tokens that it serves.
    pub fn points(&self) -> impl Iterator<Item = (u64, u64)> {
        self.sizes.iter().zip(&self.bends).scan((0, 0), |(slope, offset), (&size, bend)| {
            (*slope, *offset) = (*slope + bend.0, *offset + bend.1);
            Some((size, (i128::from(*slope) * i128::from(size) - *offset) as u64))
        })
    }
}
