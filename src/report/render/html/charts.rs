//! The report's charts.

use super::markup::{card, class, escape, shares};
use super::plot::{Plot, round_up};
use crate::report::compare::{Compared, Comparison, Verdict};
use crate::report::metric::Metric;
use crate::report::render::{Block, comparison, time, units};
use crate::report::run::Run;
use crate::report::time_series::TimeSeries;
use crate::stats::{Estimate, Figure, Ratio, Statistic, Summary};

/// A round time needs no trailing zeros.
fn time_label(micros: f64) -> String {
    let (scale, unit) = if micros < 1e6 { (1e3, "ms") } else { (1e6, "s") };
    format!("{} {unit}", micros / scale)
}

fn step_label(seconds: i64) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second")];
    match units.into_iter().find(|(length, _)| seconds % length == 0).unwrap_or(units[3]) {
        (length, unit) if length == seconds => unit.into(),
        (length, unit) => format!("{} {unit}s", seconds / length),
    }
}

/// The parts of all the time, then those of the mean request over time, with the changes marked.
pub fn time_spent(run: &Run) -> Option<String> {
    let section = time::section(&run.overall.counts)?;
    let Some(Block::Shares(parts, total)) = section.blocks.first() else { return None };
    let changes = run.diagnosis.changes.iter().map(|it| format!("<li>{}</li>", escape(&it.text)));
    let columns = run.time_series.as_ref().and_then(|series| columns(series, run));
    let content = format!(
        "{}{}<ol class=\"changes\">{}</ol>\
         <p class=\"faint\">Queue and prefill times are estimates where the server reports none.</p>",
        shares(parts, *total),
        columns.unwrap_or_default(),
        String::from_iter(changes)
    );
    Some(card("In all, and over time", &content))
}

fn columns(series: &TimeSeries, run: &Run) -> Option<String> {
    let (first, last) = series.range().filter(|(first, last)| last > first)?;
    let means = |index| {
        let counts = series.buckets.get(&index).map(|bucket| &bucket.counts);
        let parts = counts.into_iter().flat_map(|counts| {
            counts
                .time()
                .filter_map(|(part, seconds)| Some((part, seconds? / counts.requests as f64)))
        });
        Vec::from_iter(parts)
    };
    let sum = |index| means(index).iter().map(|(_, seconds)| seconds).sum::<f64>();
    let top = (first..=last).map(sum).fold(f64::MIN_POSITIVE, f64::max);
    let [start, end] = [first, last + 1].map(|index| index * series.step);
    let clock = units::clock_for([start, end]);
    let columns = (first..=last).map(|index| {
        let parts = means(index).into_iter().filter(|&(_, seconds)| seconds > top / 500.0);
        let parts = parts.map(|(part, seconds)| {
            let (grow, title) = (100.0 * seconds / sum(index), units::time(seconds * 1e6));
            let from = clock(index * series.step);
            format!("<span class=\"part-{part}\" style=\"flex-grow:{grow:.2}\" title=\"From {from}: {part} {title}\"></span>")
        });
        format!("<div style=\"height:{:.1}%\">{}</div>", 100.0 * sum(index) / top, String::from_iter(parts))
    });
    let marks = (1..).zip(&run.diagnosis.changes).map(|(number, change)| {
        let left = 100.0 * (change.at.as_second() - start) as f64 / (end - start) as f64;
        format!("<b style=\"left:{:.1}%\">{number}</b>", left.clamp(0.0, 99.0))
    });
    Some(format!(
        "<p class=\"ends\">The mean request, by when it began. The tallest column is {}.</p>\
         <div class=\"columns\" role=\"img\" aria-label=\"A request's time over time\">{}{}</div>\
         <p class=\"ends\"><span>{} UTC</span><span>{}</span></p>",
        units::time(top * 1e6),
        String::from_iter(columns),
        String::from_iter(marks),
        clock(start),
        clock(end),
    ))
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
    let title = format!("{} by percentile", figure.title());
    Some(card(&title, &plot.finish(&title)))
}

/// TTFT, TPOT and the number of requests, by when the requests began.
pub fn over_time(time_series: &TimeSeries) -> Option<String> {
    let (first, last) = time_series.range().filter(|(first, last)| last > first)?;
    let width = 1.0 / (last - first + 1) as f64;
    let left = |index: i64| (index - first) as f64 * width;
    let finish = |mut plot: Plot, title: &str| {
        let clock = units::clock_for([first, last + 1].map(|it| it * time_series.step));
        for index in [first, first + (last - first + 1) / 2, last + 1] {
            plot.tick(left(index), &clock(index * time_series.step));
        }
        card(title, &plot.finish(title))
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
            cards += &finish(plot, &format!("{} over time", figure.title()));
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
    let title = format!("Requests per {}", step_label(time_series.step));
    Some(cards + &finish(plot, &title))
}

/// Changes as dots within their intervals: the medians and p95s of TTFT and TPOT, the gate's main
/// tests, and everything that failed the gate, in any group. The worst verdict comes first.
pub fn changes(comparison: &Comparison, current: &Run) -> Option<String> {
    let rows = comparison.changes().filter_map(|(group, change)| {
        let is_usual = match change.compared {
            Compared::Metric(Metric::Figure(Figure::Ttft | Figure::Tpot, statistic)) => {
                [Statistic::MEDIAN, Statistic::P95].contains(&statistic)
            }
            Compared::Metric(_) => false,
            Compared::GeometricMean(_) | Compared::Paired(_) | Compared::AdjustedTtft(_) => true,
        };
        let is_shown = is_usual && group.is_none() || change.verdict > Some(Verdict::Pass);
        let estimate = change.change.filter(|_| is_shown)?;
        Some((group, change, estimate.value, estimate.interval?))
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|(_, change, ..)| std::cmp::Reverse(change.verdict));
    let limit = comparison.gate.as_ref().map(|gate| gate.limit);
    let widest = rows.iter().map(|(.., (low, high))| high.max(-low)).reduce(f64::max)?;
    // One wild interval must not flatten the others, so the scale ends at a doubling.
    let scale = round_up(widest.max(limit.unwrap_or(0.0)).clamp(0.05, 1.0));
    let x = |change: f64| format!("{:.1}%", 50.0 + 50.0 * (change / scale).clamp(-1.0, 1.0));
    let upright =
        |class, at| format!(r#"<line class="{class}" x1="{0}" x2="{0}" y2="100%"/>"#, x(at));
    let rows = rows.into_iter().map(|(group, change, value, (low, high))| {
        let place = group.map(|group| format!(" for {}", current.groups.title(group)));
        let title = comparison::title(change.compared) + &place.unwrap_or_default();
        // A rate whose rise is gated has a limit of its own, and some rates get worse by falling.
        let limit = change.limit.filter(|&limit| limit <= scale);
        let limit = limit.map(|value| change.compared.worsening(Estimate { value, interval: None }));
        format!(
            r#"<div class="change {}"><span>{}</span><span class="number">{}</span><svg aria-hidden="true">{}{}<line class="interval" x1="{}" x2="{}" y1="50%" y2="50%"/><circle cx="{}" cy="50%" r="3.5"/></svg></div>"#,
            class(comparison::trend(change).1),
            escape(&title),
            escape(&comparison::amount(change).unwrap_or_default()),
            upright("zero", 0.0),
            limit.map(|limit| upright("limit", limit.value)).unwrap_or_default(),
            x(low),
            x(high),
            x(value),
        )
    });
    let key = limit.map_or("", |_| r#"<span class="key limit">the gate's limit</span>"#);
    let reach = (scale * 1e3).round() / 10.0;
    let legend = format!(
        r#"<p class="legend"><span>The scale runs from -{reach}% to +{reach}%, and in points for a rate</span>{key}</p>"#
    );
    Some(card("Changes and their intervals", &(legend + &String::from_iter(rows))))
}
