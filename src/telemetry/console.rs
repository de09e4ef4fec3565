//! One aligned line per request, on stderr.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::iter::repeat_n;
use std::sync::Arc;

use anstyle::{AnsiColor, Style};
use jiff::tz::TimeZone;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::drops::DropCounters;
use super::names::{reason, sink};
use super::sink::Sink;
use crate::config::{self, Settings};
use crate::logging;
use crate::record::{Breakdown, Finish, Micros, Note, Outcome, QueueSource, Record, TokenSource};
use crate::text::{format_duration, printable};

const OUTCOME_COLUMNS: usize = 12;
const MODEL_COLUMNS: usize = 22;
const MISSING: &str = "-";

pub struct ConsoleSink {
    style: config::Console,
    /// Rendered once, since each line has seven of them.
    dim: [String; 2],
    zone: TimeZone,
    /// The width of the proxy's column, which is left out when there is only one proxy.
    proxy_columns: Option<usize>,
    drops: Arc<DropCounters>,
}

impl ConsoleSink {
    pub fn new(settings: &Settings, drops: Arc<DropCounters>) -> Self {
        drops.register(sink::CONSOLE, &[reason::QUEUE_FULL]);
        let widest = settings.proxies.iter().map(|proxy| proxy.name.width()).max();
        let style = settings.telemetry.console;
        let dim = if style.color { Style::new().dimmed() } else { Style::new() };
        Self {
            style,
            dim: [format!("{dim}"), format!("{dim:#}")],
            zone: TimeZone::system(),
            proxy_columns: widest.filter(|_| settings.proxies.len() > 1),
            drops,
        }
    }

    fn write_line(&self, line: &mut String, record: &Record) -> fmt::Result {
        let paint = |style: Style| if self.style.color { style } else { Style::new() };
        let ([dim, undim], notice) = (&self.dim, paint(AnsiColor::Yellow.on_default()));
        let failure = paint(AnsiColor::Red.on_default());
        let outcome_style = match record.outcome {
            outcome if outcome.is_error() || record.is_broken() => failure,
            Outcome::Completed => paint(AnsiColor::Green.on_default()),
            _ => notice,
        };

        let start = self.zone.to_datetime(record.start).time();
        line.push_str(dim);
        for (part, after) in [(start.hour(), ":"), (start.minute(), ":"), (start.second(), undim)] {
            line.extend([part / 10, part % 10].map(|digit| char::from(b'0' + digit as u8)));
            line.push_str(after);
        }
        line.push(' ');
        if let Some(columns) = self.proxy_columns {
            push_fitted(line, &record.proxy, columns);
            line.push(' ');
        }
        write!(line, "{outcome_style}")?;
        push_right(line, &count(record.status.map(u64::from), false), 3);
        line.push(' ');
        push_fitted(line, record.outcome.name(), OUTCOME_COLUMNS.max(record.outcome.name().len()));
        write!(line, "{outcome_style:#} ")?;
        push_fitted(line, record.model().unwrap_or(MISSING), MODEL_COLUMNS);

        let estimated =
            matches!(record.token_source, Some(TokenSource::Events | TokenSource::Tokenizer));
        for (name, figure) in [
            ("ttft", time(record.ttft_ms)),
            ("answer", time(record.first_answer_ms)),
            ("tpot", time(record.tpot_ms)),
            ("total", time(Some(record.duration_ms))),
            ("in", count(record.input_tokens, false)),
            ("out", count(record.output_tokens, estimated)),
        ] {
            line.extend(["  ", dim, name, undim, " "]);
            push_right(line, &figure, 6);
        }

        let queue = record.breakdown.filter(|_| record.notes.contains(Note::Queued));
        if let Some(Breakdown { queue_ms, queue_source, .. }) = queue {
            let mark = if queue_source == Some(QueueSource::Server) { "" } else { "~" };
            line.extend(["  ", dim, "queue", undim, " ", mark, &time(queue_ms)]);
        }
        let error =
            record.error.as_ref().and_then(|error| error.kind.as_ref().or(error.code.as_ref()));
        if let Some(error) = error {
            write!(line, "  {outcome_style}{}{outcome_style:#}", printable(error))?;
        }
        let unusual = |finish: &Finish| !matches!(finish, Finish::Stop | Finish::ToolCalls);
        if let Some(finish) = record.finish.filter(unusual) {
            write!(line, "  {dim}finish{undim} {finish}")?;
        }
        for (index, note) in record.notes.iter().enumerate() {
            let style = if Note::BROKEN.contains(&note) { failure } else { notice };
            write!(line, "{}{style}{note}{style:#}", if index == 0 { "  " } else { " " })?;
        }
        line.write_char('\n')
    }
}

impl Sink for ConsoleSink {
    fn name(&self) -> &'static str {
        sink::CONSOLE
    }

    fn record(&mut self, record: &Arc<Record>, _gaps: &[u32]) {
        #[derive(serde::Serialize)]
        struct Fields<'a> {
            message: &'a str,
            record: &'a Record,
        }
        let line = if self.style.json {
            logging::json_line("info", Fields { message: "request", record })
        } else {
            let mut line = String::with_capacity(160);
            self.write_line(&mut line, record).ok();
            line.into_bytes()
        };
        if let Err(error) = logging::send_bulk(line) {
            self.drops.add_push_error(sink::CONSOLE, error, "stderr");
        }
    }
}

/// A duration in six columns at most.
fn time(time: Option<Micros>) -> Cow<'static, str> {
    let Some(time) = time else { return MISSING.into() };
    let mut text = format_duration(time.micros() as f64);
    // "1.5 min" becomes "1.5m".
    text.retain(|c| !matches!(c, ' ' | 'i' | 'n'));
    text.into()
}

fn count(count: Option<u64>, estimated: bool) -> Cow<'static, str> {
    let (number, unit) = match count {
        None => return MISSING.into(),
        Some(count @ ..100_000) => (count, ""),
        Some(count) => (count.saturating_add(500) / 1000, "k"),
    };
    [if estimated { "~" } else { "" }, itoa::Buffer::new().format(number), unit].concat().into()
}

/// `figure` is ASCII. The formatter's own padding would be most of a line's cost.
fn push_right(line: &mut String, figure: &str, columns: usize) {
    line.extend(repeat_n(' ', columns.saturating_sub(figure.len())));
    line.push_str(figure);
}

/// Pads or cuts to a width on screen. A long name keeps its end, where models differ.
fn push_fitted(line: &mut String, text: &str, columns: usize) {
    let width = |text: &str| if text.is_ascii() { text.len() } else { text.width() };
    let text = printable(text);
    let mut used = width(&text);
    let mut kept = &*text;
    if used > columns {
        used = 1;
        let overflows = |&(_, c): &(usize, char)| {
            used += c.width().unwrap_or(1);
            used > columns
        };
        let cut = text.char_indices().rev().find(overflows).map_or(0, |(at, c)| at + c.len_utf8());
        kept = &text[cut..];
        line.push('…');
        used = 1 + width(kept);
    }
    line.push_str(kept);
    line.extend(repeat_n(' ', columns.saturating_sub(used)));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::fixtures::{completed, failed, settings};

    fn line(record: &Record) -> String {
        let console =
            ConsoleSink { zone: TimeZone::UTC, ..ConsoleSink::new(&settings(), Arc::default()) };
        let mut line = String::new();
        console.write_line(&mut line, record).unwrap();
        line
    }

    #[test]
    fn lines_align_and_mark_what_is_missing_or_estimated() {
        let mut estimated = completed("organisation/A-Very-Long-Name-8B-Instruct");
        estimated.token_source = Some(TokenSource::Events);
        estimated.input_tokens = None;
        estimated.notes.extend([Note::Stalled, Note::Coalesced]);
        assert_eq!(
            [completed("m"), estimated, failed("m")].map(|record| line(&record)).concat(),
            "\
03:04:05 200 completed    m                       ttft  100ms  answer  500ms  tpot 10.0ms  total  731ms  in     12  out     64
03:04:05 200 completed    …Long-Name-8B-Instruct  ttft  100ms  answer  500ms  tpot 10.0ms  total  731ms  in      -  out    ~64  stalled coalesced
03:04:05 404 http_error   m                       ttft      -  answer      -  tpot      -  total 2.00ms  in      -  out      -  NotFoundError
"
        );
    }

    #[test]
    fn an_unusual_finish_is_named_before_the_notes() {
        let mut record = Record { finish: Some(Finish::Stop), ..completed("m") };
        assert!(line(&record).ends_with(" 64\n"));
        record.finish = Some(Finish::Length);
        record.notes.insert(Note::NoAnswer);
        assert!(line(&record).ends_with(" 64  finish length  no_answer\n"));
    }

    #[test]
    fn no_model_name_can_steer_the_terminal_or_shift_the_columns() {
        let plain = line(&completed("m")).width();
        for model in ["\x1b[2J\nm\u{202E}", "通义千问", &"模".repeat(40), ""] {
            let line = line(&completed(model));
            assert_eq!(line.width(), plain, "{line}");
            assert!(!line.trim_end().contains(char::is_control));
        }
    }

    #[test]
    fn figures_fit_their_column_at_every_edge() {
        for edge in [
            9_995,
            99_950,
            999_500,
            9_995_000,
            99_950_000,
            600_000_000,
            6_000_000_000,
            86_400_000_000,
        ] {
            for micros in [edge - 1, edge] {
                assert!(time(Some(Micros::from_micros(micros))).len() <= 6, "{micros}");
            }
        }
        assert_eq!(count(Some(131_072), true), "~131k");
    }
}
