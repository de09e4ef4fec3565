//! The report's charts.

use jiff::Timestamp;

use super::markup::{card, class, escape};
use super::plot::{Plot, round_up};
use crate::report::compare::{Compared, Comparison, Verdict};
use crate::report::metric::Metric;
use crate::report::render::summary::BucketRows;
use crate::report::render::{comparison, units};
use crate::report::run::Run;
use crate::report::time_series::TimeSeries;
use crate::stats::{Figure, Ratio, Sketch, Statistic, Summary};

/// A round time needs no trailing zeros.
fn time_label(micros: f64) -> String {
    let (scale, unit) = if micros < 1e6 { (1e3, "ms") } else { (1e6, "s") };
    format!("{} {unit}", micros / scale)
}

/// Every percentile from p1 to p99, with the baseline's behind it.
pub fn distribution(figure: Figure, run: &Summary, baseline: Option<&Summary>) -> Option<String> {
    let curve = |run: &Summary| -> Vec<(f64, Option<f64>)> {
        let percents = (1..100).map(f64::from);
        percents.map(|percent| (percent / 100.0, run.figure(figure).percentile(percent))).collect()
    };
    let (current, before) = (curve(run), baseline.map(curve));
    let values = || current.iter().chain(before.iter().flatten()).filter_map(|point| point.1);
    values().next()?;
    let mut plot = Plot::new(values(), time_label);
    for percent in [1, 25, 50, 75, 90, 99] {
        plot.tick(f64::from(percent) / 100.0, &format!("p{percent}"));
    }
    if let Some(before) = &before {
        plot.line("baseline", "baseline", before);
    }
    plot.line("p50", if before.is_some() { "current" } else { "all requests" }, &current);
    Some(card(figure.title(), &plot.finish(&format!("{} by percentile", figure.title()))))
}

/// TTFT, TPOT and the number of requests, by when the requests began.
pub fn over_time(time_series: &TimeSeries) -> Option<String> {
    let (first, last) = time_series.range().filter(|(first, last)| last > first)?;
    let width = 1.0 / (last - first + 1) as f64;
    let left = |index: i64| (index - first) as f64 * width;
    let finish = |mut plot: Plot, title: &str| {
        let format =
            if (last - first) * time_series.step < 86_400 { "%H:%M:%S" } else { "%b %d %H:%M" };
        for index in [first, first + (last - first + 1) / 2, last + 1] {
            if let Ok(time) = Timestamp::from_second(index * time_series.step) {
                plot.tick(left(index), &time.strftime(format).to_string());
            }
        }
        card(title, &plot.finish(&format!("{title} over time")))
    };

    let mut cards = String::new();
    for figure in [Figure::Ttft, Figure::Tpot] {
        let curve = |percent| -> Vec<(f64, Option<f64>)> {
            let value = |index| time_series.buckets.get(&index)?.figure(figure).percentile(percent);
            (first..=last).map(|index| (left(index) + width / 2.0, value(index))).collect()
        };
        let tail = curve(95.0);
        if tail.iter().any(|point| point.1.is_some()) {
            let mut plot = Plot::new(tail.iter().filter_map(|point| point.1), time_label);
            plot.line("p95", "p95", &tail);
            plot.line("p50", "p50", &curve(50.0));
            cards += &finish(plot, figure.title());
        }
    }

    let totals = time_series.buckets.values().map(|bucket| bucket.counts.requests as f64);
    let mut plot = Plot::new(totals, units::number);
    for (&index, bucket) in &time_series.buckets {
        let x = [left(index) + width * 0.1, left(index) + width * 0.9];
        let all = bucket.counts.requests as f64;
        let completed = bucket.counts.count(Ratio::Completed) as f64;
        let without_error = all - bucket.counts.count(Ratio::Errors) as f64;
        plot.bar("completed", "completed", x, [0.0, completed]);
        plot.bar("cancelled", "cancelled or redirected", x, [completed, without_error]);
        plot.bar("failed", "errors", x, [without_error, all]);
    }
    let title = format!("Requests per {}", time_label(time_series.step as f64 * 1e6));
    Some(cards + &finish(plot, &title))
}

/// A pair of bars for each class.
pub fn bucket_rows(bucket_rows: &BucketRows, title: &str) -> String {
    let at = |sketch: &Sketch, percent| sketch.percentile(percent).unwrap_or_default();
    let mut plot = Plot::new(bucket_rows.iter().map(|(_, sketch)| at(sketch, 95.0)), time_label);
    let width = 1.0 / bucket_rows.len() as f64;
    let bar = (width * 0.35).min(0.07);
    for (index, &((least, bound), sketch)) in bucket_rows.iter().enumerate() {
        let middle = (index as f64 + 0.5) * width;
        plot.bar("p50", "p50", [middle - bar, middle], [0.0, at(sketch, 50.0)]);
        plot.bar("p95", "p95", [middle, middle + bar], [0.0, at(sketch, 95.0)]);
        if index % bucket_rows.len().div_ceil(8) == 0 {
            let short = if bound < 1024 { bound.to_string() } else { format!("{}k", bound >> 10) };
            plot.tick(middle, &if least == bound { short } else { format!("≤{short}") });
        }
    }
    plot.finish(title)
}

/// Changes as dots within their intervals: each time's p50 and p95, the gate's main tests, and
/// everything that failed the gate, in any group.
pub fn changes(comparison: &Comparison, current: &Run) -> Option<String> {
    const ROW: f64 = 22.0;
    const ZERO: f64 = 385.0;
    const REACH: f64 = 160.0;
    /// What fits beside the chart. A row's tooltip has the whole name.
    const MAX_TITLE_CHARS: usize = 34;

    let limit = comparison.gate.as_ref().map(|gate| gate.limit);
    let rows = comparison.changes().filter_map(|(group, change)| {
        let is_usual = match change.compared {
            Compared::Metric(Metric::Figure(_, s)) => {
                [Statistic::MEDIAN, Statistic::P95].contains(&s)
            }
            Compared::Metric(Metric::Ratio(_)) => false,
            Compared::GeometricMean(_) | Compared::Paired(_) | Compared::AdjustedTtft(_) => true,
        };
        if !(is_usual && group.is_none() || change.verdict > Some(Verdict::Pass)) {
            return None;
        }
        let place = group.map(|group| format!("{}: ", current.groups.title(group)));
        let unit = if change.compared.figure().is_none() { ", points" } else { "" };
        let title =
            format!("{}{}{unit}", place.unwrap_or_default(), comparison::title(change.compared));
        let worse = change.worsening()?;
        let limit = change.limit.or(limit);
        Some(((title, comparison::trend(change).1, limit), worse.value, worse.interval?))
    });
    let rows: Vec<_> = rows.collect();
    let widest = rows.iter().map(|(_, _, (low, high))| high.max(-low)).reduce(f64::max)?;
    // One wild interval must not flatten the others, so the scale ends at a doubling.
    let scale = round_up(widest.max(limit.unwrap_or(0.0)).clamp(0.05, 1.0));
    let x = |change: f64| ZERO + (change / scale).clamp(-1.0, 1.0) * REACH;
    let bottom = rows.len() as f64 * ROW + 6.0;

    let mut svg = String::new();
    for mark in [-1.0, -0.5, 0.0, 0.5, 1.0].map(|share| share * scale) {
        let (x, percent) = (x(mark), (mark * 1e3).round() / 10.0);
        let (class, text) =
            if mark == 0.0 { ("zero", "0".into()) } else { ("grid", format!("{percent:+}%")) };
        svg += &format!(
            r#"<path class="{class}" d="M{x} 0V{bottom}"/><text x="{x}" y="{bottom}" dy="16" text-anchor="middle">{text}</text>"#
        );
    }
    for (index, ((title, tone, limit), value, (low, high))) in rows.into_iter().enumerate() {
        let y = (index as f64 + 0.6) * ROW;
        // A rate that is gated on its relative rise has a limit of its own.
        if let Some(limit) = limit.filter(|&limit| limit <= scale) {
            let (x, top) = (x(limit), y - ROW / 2.0);
            svg += &format!(r#"<path class="limit" d="M{x:.1} {top:.1}v{ROW}"/>"#);
        }
        if value > scale {
            svg += &format!(r#"<text x="{}" y="{y:.1}" dy="4">→</text>"#, x(value) + 8.0);
        }
        let mut short: String = title.chars().take(MAX_TITLE_CHARS).collect();
        if short.len() < title.len() {
            short.push('…');
        }
        let (title, tone) = (escape(&title), class(tone));
        let [dot, low, high] = [value, low, high].map(x);
        svg += &format!(
            r#"<text class="name" y="{y:.1}" dy="4"><title>{title}</title>{}</text><g class="{tone}"><path class="line" d="M{low:.1} {y:.1}H{high:.1}"/><circle cx="{dot:.1}" cy="{y:.1}" r="4"/></g>"#,
            escape(&short)
        );
    }
    let key = limit.map_or("", |_| r#"<span class="key limit">the gate's limit</span>"#);
    let chart = format!(
        r#"<p class="legend"><span>Left is better, right is worse</span>{key}</p><svg viewBox="0 0 570 {}" role="img" aria-label="Changes and their intervals">{svg}</svg>"#,
        bottom + 24.0
    );
    Some(card("Changes and their intervals", &chart))
}
