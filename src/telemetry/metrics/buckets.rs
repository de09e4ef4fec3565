//! The histograms' built-in bucket boundaries.
//!
//! Each full set keeps the boundaries that the conventions advise. In its usual range no boundary is
//! more than 25% above the one before, so a change of that size always crosses one.

use crate::config::Metrics;
use crate::telemetry::names::BucketSet;

/// Fine-grained from 10 ms to 30 s.
const WAIT: &[f64] = &[
    0.001, 0.005, 0.01, 0.0125, 0.015, 0.0175, 0.02, 0.025, 0.03, 0.035, 0.04, 0.05, 0.06, 0.07,
    0.08, 0.1, 0.125, 0.15, 0.175, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.6, 0.75, 0.875, 1.0, 1.25,
    1.5, 1.75, 2.0, 2.5, 3.0, 3.5, 4.0, 5.0, 6.0, 7.5, 8.75, 10.0, 12.5, 15.0, 17.5, 20.0, 25.0,
    30.0, 45.0, 60.0, 90.0, 120.0, 180.0, 300.0, 600.0, 1200.0, 1800.0,
];

/// Fine-grained from 2 ms to 500 ms, with an edge at the default stall threshold.
const GAP: &[f64] = &[
    0.001, 0.0015, 0.002, 0.0025, 0.003, 0.0035, 0.004, 0.005, 0.006, 0.007, 0.008, 0.01, 0.0125,
    0.015, 0.0175, 0.02, 0.025, 0.03, 0.035, 0.04, 0.05, 0.06, 0.075, 0.0875, 0.1, 0.125, 0.15,
    0.175, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5, 0.75, 1.0, 1.5, 2.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
];

/// Fine-grained from 80 ms to 2 minutes.
const DURATION: &[f64] = &[
    0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.12, 0.14, 0.16, 0.2, 0.25, 0.28, 0.32, 0.4, 0.5, 0.56,
    0.64, 0.8, 1.0, 1.12, 1.28, 1.6, 2.0, 2.25, 2.56, 3.2, 4.0, 5.0, 5.12, 6.4, 8.0, 10.0, 10.24,
    12.5, 15.0, 17.5, 20.48, 25.0, 30.0, 35.0, 40.96, 50.0, 60.0, 70.0, 81.92, 100.0, 120.0, 180.0,
    300.0, 600.0, 1200.0, 1800.0,
];

/// From loopback to a distant host. A lost SYN is sent again after 1 s, and then after 2 s more.
const CONNECT: &[f64] =
    &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 3.0, 10.0];

/// The advised powers of four, and the powers of two between them up to a million.
const TOKENS: &[f64] = &[
    1.0, 4.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0, 4096.0, 8192.0, 16384.0,
    32768.0, 65536.0, 131072.0, 262144.0, 524288.0, 1048576.0, 4194304.0, 16777216.0, 67108864.0,
];

const LEAN_WAIT: &[f64] = &[0.02, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
const LEAN_GAP: &[f64] = &[0.005, 0.01, 0.015, 0.025, 0.035, 0.05, 0.075, 0.1, 0.2, 0.5, 2.0, 10.0];
const LEAN_DURATION: &[f64] =
    &[0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 80.0, 240.0, 1200.0];

pub fn boundaries(bucket_set: BucketSet, settings: &Metrics) -> Vec<f64> {
    let (configured, full, lean) = match bucket_set {
        BucketSet::Wait => (&settings.buckets.wait, WAIT, LEAN_WAIT),
        BucketSet::Gap => (&settings.buckets.gap, GAP, LEAN_GAP),
        BucketSet::Duration => (&settings.buckets.duration, DURATION, LEAN_DURATION),
        BucketSet::Connect => (&None, CONNECT, CONNECT),
        BucketSet::Tokens => (&settings.buckets.tokens, TOKENS, TOKENS),
    };
    configured.as_deref().unwrap_or(if settings.lean { lean } else { full }).to_vec()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advised_edges_are_kept() {
        let first_token = [
            0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 7.5,
            10.0,
        ];
        let per_token = [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1.0, 2.5];
        assert!(first_token.iter().all(|edge| WAIT.contains(edge)));
        assert!(per_token.iter().all(|edge| GAP.contains(edge)));
        assert!((0..14).all(|power| DURATION.contains(&(0.01 * 2f64.powi(power)))));
        assert!((0..14).all(|power| TOKENS.contains(&4f64.powi(power))));
    }

    #[test]
    fn edges_rise_and_a_quarter_more_crosses_one_in_the_usual_range() {
        for (boundaries, usual) in [(WAIT, 0.01..30.0), (GAP, 0.002..0.5), (DURATION, 0.08..120.0)]
        {
            for pair in boundaries.windows(2) {
                assert!(pair[0] < pair[1]);
                assert!(!usual.contains(&pair[0]) || pair[1] / pair[0] < 1.250_001, "{pair:?}");
            }
        }
    }
}
