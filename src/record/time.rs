//! Times as the record holds them: to the microsecond.

use std::fmt;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A time since the request's start, or a length of time. It is stored as milliseconds and held
/// as whole microseconds, so that sums and differences are exact.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Micros(
    /// One more than the time, which halves the size of a record's many optional times.
    NonZeroU64,
);

impl Micros {
    pub const ZERO: Self = Self::from_micros(0);

    pub const fn from_millis(millis: u64) -> Self {
        Self::from_micros(millis.saturating_mul(1000))
    }

    pub const fn from_micros(micros: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(micros))
    }

    /// `None` for a value that is negative or not finite.
    pub fn from_millis_f64(millis: f64) -> Option<Self> {
        // `round` would be a call into the C library.
        (millis.is_finite() && millis >= 0.0)
            .then_some(Self::from_micros((millis * 1e3 + 0.5) as u64))
    }

    pub const fn micros(self) -> u64 {
        self.0.get() - 1
    }

    pub fn as_millis_f64(self) -> f64 {
        self.micros() as f64 / 1e3
    }

    pub fn seconds(self) -> f64 {
        self.micros() as f64 / 1e6
    }

    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    pub const fn since(self, earlier: Self) -> Self {
        Self::from_micros(self.micros().saturating_sub(earlier.micros()))
    }
}

impl Default for Micros {
    fn default() -> Self {
        Self::ZERO
    }
}

impl fmt::Debug for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Duration::from(*self).fmt(f)
    }
}

impl std::ops::Add for Micros {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.micros()))
    }
}

impl std::ops::Add<Micros> for Instant {
    type Output = Self;

    fn add(self, offset: Micros) -> Self {
        self + Duration::from(offset)
    }
}

impl From<Duration> for Micros {
    fn from(duration: Duration) -> Self {
        Self::from_micros(u64::try_from(duration.as_micros()).unwrap_or(u64::MAX))
    }
}

impl From<Micros> for Duration {
    fn from(millis: Micros) -> Self {
        Self::from_micros(millis.micros())
    }
}

impl Serialize for Micros {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.as_millis_f64())
    }
}

impl<'de> Deserialize<'de> for Micros {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_millis_f64(f64::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("a time cannot be negative"))
    }
}

/// RFC 3339 in UTC with six decimals always, so that the text sorts as the times do.
pub(super) mod microsecond_timestamp {
    use jiff::Timestamp;
    use serde::{Deserializer, Serializer};

    use crate::record::text::parse_str;

    pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{time:.6}"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        parse_str(deserializer, "a time in RFC 3339", |text| text.parse().ok())
    }
}
