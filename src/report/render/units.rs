//! A report's figures and changes, as people read them.

use crate::report::metric::Metric;
use crate::stats::Figure;
pub use crate::stats::units::{count, counted, number, percent, time};

pub fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".into())
}

pub fn figure(figure: Figure, value: f64) -> String {
    if figure.is_time() { time(value) } else { number(value) }
}

pub fn metric(metric: Metric, value: f64) -> String {
    match metric {
        Metric::Figure(of, _) => figure(of, value),
        Metric::Ratio(_) => percent(value),
    }
}

/// A relative change in percent, and a difference of shares in percentage points.
pub fn change(is_ratio: bool, change: f64) -> String {
    // A percentage of many digits says less than a factor does.
    match change + 1.0 {
        1000.0.. => return "over ×1,000".into(),
        factor @ 10.0.. => return format!("×{factor:.0}"),
        _ => {}
    }
    let unit = if is_ratio { " pt" } else { "%" };
    // Adding zero turns -0.0 into 0.0.
    format!("{:+.1}{unit}", (change * 1e3).round() / 10.0 + 0.0)
}

pub fn instant(time: jiff::Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Writes the times of an axis, from seconds since 1970. They have a date if it crosses midnight.
pub fn clock_for([start, end]: [i64; 2]) -> impl Fn(i64) -> String {
    let format = match start.div_euclid(86_400) == end.div_euclid(86_400) {
        true => "%H:%M:%S",
        false if end - start < 3600 => "%b %d %H:%M:%S",
        false => "%b %d %H:%M",
    };
    move |second| {
        jiff::Timestamp::from_second(second).unwrap_or_default().strftime(format).to_string()
    }
}
