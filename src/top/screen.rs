//! Lays a view out as lines. Every text that came over the network passes through `printable`.

use std::io;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Widget};

use super::view::{Figures, OpenList, View};
use crate::record::Part;
use crate::stats::units::{count, counted, number, percent, time};
use crate::text::{fit, keep_end, printable, wrap};

/// A smaller part of the time gets no place.
const MIN_SHARE: f64 = 0.005;
/// The rows that the open requests should have before a finding is shortened.
const MIN_OPEN_ROWS: usize = 5;
/// A table's first column takes the rest of the width, up to this.
const MAX_NAME_COLUMNS: usize = 48;
const KEYS: &str = "q quit   ↑ ↓ scroll   f findings in full";

type Lines = Vec<Line<'static>>;

#[derive(Default)]
pub struct Screen {
    pub view: Option<View>,
    /// Why the view is not the present one.
    pub failure: Option<String>,
    pub scroll: u16,
    pub shows_all_findings: bool,
}

impl Screen {
    pub fn update(&mut self, view: io::Result<View>) {
        self.failure = view.map(|view| self.view = Some(view)).err().map(|it| it.to_string());
    }

    pub fn text(&self, width: u16) -> String {
        let lines = self.lines(width.into(), usize::MAX);
        lines.iter().map(|line| line.to_string().trim_end().to_owned() + "\n").collect()
    }

    pub fn draw(&mut self, buffer: &mut Buffer) {
        let [body, keys] =
            Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(buffer.area);
        let height = if self.shows_all_findings { usize::MAX } else { body.height.into() };
        let lines = self.lines(body.width.into(), height);
        self.scroll = self.scroll.min((lines.len() as u16).saturating_sub(body.height));
        Paragraph::new(lines).scroll((self.scroll, 0)).render(body, buffer);
        Line::from(KEYS).dim().render(keys, buffer);
    }

    fn lines(&self, width: usize, height: usize) -> Lines {
        let mut lines = Lines::new();
        if let Some(failure) = &self.failure {
            let old = if self.view.is_some() { " The figures below are old." } else { "" };
            let text = format!("No answer from {failure}. Trying again.{old}");
            lines.extend(wrap(&text, width, "", "").into_iter().map(|it| Line::from(it).red()));
        }
        let Some(view) = &self.view else { return lines };
        lines.push(heading(view, width));
        let alerts = view.alerts.iter().flat_map(|alert| wrap(&alert.summary, width, "", ""));
        lines.extend(alerts.map(|line| Line::from(line).red()));
        let middle = [shares(&view.total, width), models(view, width)].concat();
        let open = open_requests(&view.open, width);
        let others = lines.len() + middle.len() + open.len().min(MIN_OPEN_ROWS);
        lines.extend(findings(view, width, height.saturating_sub(others)));
        [lines, middle, open].concat()
    }
}

fn heading(view: &View, width: usize) -> Line<'static> {
    let text = format!(
        "streamtap on {}{}: {} in the last {}, {} open",
        fit(&printable(&view.instance), 20).trim_end(),
        if view.simulated { " (demo)" } else { "" },
        counted(view.total.requests, "request"),
        time(view.total.seconds * 1e6),
        count(view.open.count),
    );
    Line::from(fit(&text, width)).bold()
}

/// The first is always whole. The others shrink to a line each, from the last on, until all fit.
fn findings(view: &View, width: usize, height: usize) -> Lines {
    if view.findings.is_empty() && view.alerts.is_empty() {
        let lines = wrap(&printable(&view.no_findings), width, "", "");
        return lines.into_iter().map(Line::from).collect();
    }
    let texts =
        (1..).zip(&view.findings).map(|(rank, it)| format!("{rank}. {}", printable(&it.text)));
    let mut wrapped: Vec<_> = texts.map(|text| (wrap(&text, width, "", "   "), text)).collect();
    for index in (1..wrapped.len()).rev() {
        if wrapped.iter().map(|(lines, _)| lines.len()).sum::<usize>() > height {
            wrapped[index].0 = vec![fit(&wrapped[index].1, width)];
        }
    }
    let styled = wrapped.into_iter().enumerate().flat_map(|(rank, (lines, _))| {
        let color = if rank == 0 { Color::Yellow } else { Color::Reset };
        lines.into_iter().map(move |line| Line::from(line).fg(color))
    });
    styled.collect()
}

/// Each part has a pattern as well as a colour, so that the bar can be read without colours.
fn look(part: Part) -> (&'static str, Color) {
    match part {
        Part::Proxy => ("+", Color::Gray),
        Part::Upload => ("^", Color::Gray),
        Part::Load => ("%", Color::Magenta),
        Part::Queue => ("█", Color::Red),
        Part::Prefill => ("▓", Color::Blue),
        Part::Decode => ("░", Color::Green),
        Part::Paused => ("▒", Color::Yellow),
        Part::Client => ("=", Color::Cyan),
        Part::Unknown => ("?", Color::Gray),
    }
}

fn shares(figures: &Figures, width: usize) -> Lines {
    let total: f64 = figures.time.iter().map(|(_, seconds)| seconds.max(0.0)).sum();
    let parts =
        figures.time.iter().filter_map(|(name, it)| Some((Part::from_name(name)?, it / total)));
    let (mut bar, mut legend, mut end) = (Line::default(), vec![Line::default()], 0.0);
    for (part, share) in parts.filter(|&(_, share)| share > MIN_SHARE) {
        let (pattern, color) = look(part);
        end += share * width as f64;
        bar += pattern.repeat((end.round() as usize).saturating_sub(bar.width())).fg(color);
        let key = [pattern.fg(color), Span::from(format!(" {part} {:.0}%  ", share * 100.0))];
        match legend.last_mut() {
            Some(line) if line.width() + key[1].width() <= width => line.extend(key),
            _ => legend.push(Line::from_iter(key)),
        }
    }
    if bar.spans.is_empty() {
        return Lines::new();
    }
    let title = "Where the time goes (queue and prefill may be estimates)";
    [vec![Line::from(fit(title, width)).bold(), bar], legend].concat()
}

/// The name, whose end tells models apart, is cut to what the other columns leave. Those are as wide as their titles.
fn row<const N: usize>(name: &str, cells: [String; N], titles: [&str; N], width: usize) -> String {
    let cells = cells.iter().zip(titles).map(|(cell, title)| format!(" {cell:>0$}", title.len()));
    let others: usize = titles.iter().map(|title| title.len() + 1).sum();
    let room = width.saturating_sub(others).clamp(8, MAX_NAME_COLUMNS);
    fit(&keep_end(&printable(name), room), room) + &cells.collect::<String>()
}

fn or_dash(value: Option<f64>, format: impl Fn(f64) -> String) -> String {
    value.map_or("-".into(), format)
}

fn millis(value: Option<f64>) -> String {
    or_dash(value, |millis| time(millis * 1e3))
}

fn models(view: &View, width: usize) -> Lines {
    let titles = ["requests", "errors", "TTFT p50", "     p95", "TPOT p50", " tok/s", "cached"];
    let mut lines = vec![Line::from(row("Model", titles.map(String::from), titles, width)).bold()];
    for (model, it) in &view.by_model {
        let mark = if it.estimated { "~" } else { "" };
        let cells = [
            count(it.requests),
            count(it.errors),
            millis(it.ttft.p50),
            millis(it.ttft.p95),
            millis(it.tpot.p50),
            or_dash(it.output_rate, |rate| format!("{mark}{}", number(rate))),
            or_dash(it.cache_reached, percent),
        ];
        lines.push(row(model.as_deref().unwrap_or("(other)"), cells, titles, width).into());
    }
    lines
}

fn open_requests(open: &OpenList, width: usize) -> Lines {
    let titles = ["       phase", "     age", "    TTFT", " events"];
    let title = format!("Open requests ({})", count(open.count));
    let mut lines = vec![Line::from(row(&title, titles.map(String::from), titles, width)).bold()];
    for it in &open.requests {
        let phase = match it {
            _ if it.stalled => "stalled",
            _ if !it.streaming => "not streamed",
            _ => &it.phase,
        };
        let cells = [
            printable(phase).into(),
            millis(Some(it.age_ms)),
            millis(it.ttft_ms),
            count(it.output_events),
        ];
        let line = Line::from(row(it.model.as_deref().unwrap_or("-"), cells, titles, width));
        lines.push(if it.stalled { line.red() } else { line });
    }
    let unlisted = open.count.saturating_sub(open.requests.len() as u64);
    lines.extend((unlisted > 0).then(|| format!("and {} newer ones", count(unlisted)).into()));
    lines
}
