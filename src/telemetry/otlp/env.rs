//! The OpenTelemetry SDK's tuning variables.

use std::env;
use std::time::Duration;

/// The specification says to warn about a bad value and to continue.
pub fn variable(name: &str) -> Option<usize> {
    let value = env::var(name).ok().filter(|value| !value.trim().is_empty())?;
    let number = value.trim().parse().ok();
    if number.is_none() {
        tracing::warn!("{name} is ignored: {value:?} is not a whole number");
    }
    number
}

/// Exemplars name exported spans, so `always_on` and `trace_based` are the same here.
pub fn wants_exemplars() -> bool {
    let filter = env::var("OTEL_METRICS_EXEMPLAR_FILTER").unwrap_or_default();
    !filter.trim().eq_ignore_ascii_case("always_off")
}

/// Zero, which would mean a busy loop or no time at all, leaves the default.
pub fn millis_variable(name: &str) -> Option<Duration> {
    variable(name).filter(|&millis| millis > 0).map(|millis| Duration::from_millis(millis as u64))
}
