//! Turns the kernel's arrival timestamps, which are wall-clock times, into monotonic ones.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

/// The clocks are slewed together, so their distance changes only when the wall clock is set.
/// A change below this is the time between reading one and the other.
const MIN_CLOCK_STEP: Duration = Duration::from_micros(20);

/// When the data of a read that has just returned arrived: by its timestamp if it has one.
pub fn arrival(timestamp: Option<SystemTime>) -> Instant {
    thread_local!(static CONVERTER: Cell<Option<ClockConverter>> = const { Cell::new(None) });
    let Some(timestamp) = timestamp else { return Instant::now() };
    let now = ClockReading::take();
    if let Some(converter) = CONVERTER.get().filter(|it| it.anchor.agrees_with(now)) {
        return converter.convert(timestamp, now);
    }
    // Being descheduled between the two clocks looks like a step, but not twice in a row.
    let now = ClockReading::take();
    let mut converter = CONVERTER.get().unwrap_or(ClockConverter { anchor: now, stepped: false });
    converter.follow_step(now);
    CONVERTER.set(Some(converter));
    converter.convert(timestamp, now)
}

/// Both clocks at one moment.
#[derive(Clone, Copy)]
struct ClockReading {
    wall: SystemTime,
    monotonic: Instant,
}

impl ClockReading {
    fn take() -> Self {
        Self { wall: SystemTime::now(), monotonic: Instant::now() }
    }

    fn agrees_with(self, later: Self) -> bool {
        let by_wall = later.wall.duration_since(self.wall);
        by_wall.is_ok_and(|wall| wall.abs_diff(later.monotonic - self.monotonic) < MIN_CLOCK_STEP)
    }
}

#[derive(Clone, Copy)]
struct ClockConverter {
    /// The first reading since the wall clock was last set.
    anchor: ClockReading,
    stepped: bool,
}

impl ClockConverter {
    fn follow_step(&mut self, now: ClockReading) {
        if !self.anchor.agrees_with(now) {
            *self = Self { anchor: now, stepped: true };
        }
    }

    fn convert(self, timestamp: SystemTime, now: ClockReading) -> Instant {
        // A timestamp from before a step, or from the future, is on a clock that is gone.
        let current = !self.stepped || timestamp >= self.anchor.wall;
        let age = now.wall.duration_since(timestamp).ok().filter(|_| current);
        age.and_then(|age| now.monotonic.checked_sub(age)).unwrap_or(now.monotonic)
    }
}

/// An instant that tasks can share without a lock.
#[derive(Debug)]
pub struct AtomicInstant(AtomicI64);

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

impl AtomicInstant {
    pub fn new(instant: Instant) -> Self {
        Self(AtomicI64::new(Self::nanos(instant)))
    }

    pub fn get(&self) -> Instant {
        let nanos = self.0.load(Relaxed);
        let distance = Duration::from_nanos(nanos.unsigned_abs());
        if nanos < 0 { *EPOCH - distance } else { *EPOCH + distance }
    }

    pub fn set(&self, instant: Instant) {
        self.0.store(Self::nanos(instant), Relaxed);
    }

    fn nanos(instant: Instant) -> i64 {
        match instant.checked_duration_since(*EPOCH) {
            Some(after) => after.as_nanos() as i64,
            None => -((*EPOCH - instant).as_nanos() as i64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    struct Clocks {
        zero: ClockReading,
        converter: ClockConverter,
    }

    impl Clocks {
        fn new() -> Self {
            let zero = ClockReading::take();
            Self { zero, converter: ClockConverter { anchor: zero, stepped: false } }
        }

        fn wall(&self, ms: i64) -> SystemTime {
            let distance = Duration::from_millis(ms.unsigned_abs());
            if ms < 0 { self.zero.wall - distance } else { self.zero.wall + distance }
        }

        /// Reads `timestamp` at monotonic `now`, with the wall clock `step` off. All in ms.
        fn read(&mut self, timestamp: i64, now: i64, step: i64) -> u128 {
            let monotonic = self.zero.monotonic + Duration::from_millis(now.unsigned_abs());
            let now = ClockReading { wall: self.wall(now + step), monotonic };
            self.converter.follow_step(now);
            (self.converter.convert(self.wall(timestamp), now) - self.zero.monotonic).as_millis()
        }
    }

    #[test]
    fn a_late_read_keeps_the_time_of_arrival() {
        assert_eq!(Clocks::new().read(100, 150, 0), 100);
    }

    #[test]
    fn timestamps_from_before_a_clock_step_are_replaced_by_the_time_of_the_read() {
        for step in [HOUR, -HOUR, 30] {
            let mut clocks = Clocks::new();
            assert_eq!(clocks.read(100, 150, step), 150);
            assert_eq!(clocks.read(110, 151, step), 151, "another socket's old timestamp");
            assert_eq!(clocks.read(200 + step, 250, step), 200, "a timestamp from after the step");
        }
    }

    #[test]
    fn an_atomic_instant_holds_times_on_both_sides_of_its_epoch() {
        for instant in [*EPOCH - Duration::from_millis(5), *EPOCH + Duration::from_nanos(7)] {
            assert_eq!(AtomicInstant::new(instant).get(), instant);
        }
    }
}
