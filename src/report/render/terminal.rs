//! Draws sections as aligned text.

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use super::time::describe_share;
use super::{Block, Section, Table, Tone};
use crate::record::Part;
use crate::text::{printable, wrap};

const INDENT: &str = "  ";
const BAR_COLUMNS: f64 = 48.0;
const WRAP_COLUMNS: usize = 80;

/// Each paragraph is one line, so that it can be searched for.
pub fn render(sections: &[Section], color: bool) -> String {
    render_within(sections, color, None)
}

/// For text that only people read.
pub fn render_wrapped(sections: &[Section], color: bool) -> String {
    render_within(sections, color, Some(WRAP_COLUMNS - INDENT.len()))
}

fn render_within(sections: &[Section], color: bool, columns: Option<usize>) -> String {
    let mut page = TerminalWriter { text: String::new(), color };
    for section in sections {
        if !page.text.is_empty() {
            page.text.push('\n');
        }
        page.text += &page.paint(Style::new().bold(), &section.title);
        page.text.push('\n');
        for (index, block) in section.blocks.iter().enumerate() {
            if index > 0 && matches!(block, Block::Table(_)) {
                page.text.push('\n');
            }
            match block {
                Block::Fields(facts) => page.facts(facts),
                Block::Table(table) => page.table(table),
                Block::Shares(parts, total) => page.shares(parts, *total),
                Block::Paragraph(tone, text) => page.paragraph(*tone, text, columns),
            }
        }
    }
    page.text
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Plain => Style::new(),
        Tone::Faint => Style::new().dimmed(),
        Tone::Good => AnsiColor::Green.on_default(),
        Tone::Warning => AnsiColor::Yellow.on_default(),
        Tone::Bad => AnsiColor::Red.on_default().bold(),
    }
}

fn width(text: &str) -> usize {
    printable(text).width()
}

struct TerminalWriter {
    text: String,
    color: bool,
}

impl TerminalWriter {
    fn paint(&self, style: Style, text: &str) -> String {
        let style = if self.color && !text.is_empty() { style } else { Style::new() };
        format!("{style}{}{style:#}", printable(text))
    }

    fn column(&self, tone: Tone, text: &str, column_width: usize, to_the_right: bool) -> String {
        let (padding, text) =
            (" ".repeat(column_width - width(text)), self.paint(style(tone), text));
        if to_the_right { padding + &text } else { text + &padding }
    }

    fn line(&mut self, columns: &[String]) {
        self.text += INDENT;
        self.text += columns.join("  ").trim_end();
        self.text.push('\n');
    }

    fn paragraph(&mut self, tone: Tone, text: &str, columns: Option<usize>) {
        let text = printable(text);
        let is_item = text.split_once(". ").is_some_and(|(rank, _)| rank.parse::<u8>().is_ok());
        let indent = if is_item { "   " } else { "" };
        for line in columns.map_or_else(|| vec![text.to_string()], |it| wrap(&text, it, "", indent))
        {
            self.line(&[self.paint(style(tone), &line)]);
        }
    }

    fn facts(&mut self, facts: &[(String, String)]) {
        let column_width = facts.iter().map(|(name, _)| width(name)).max().unwrap_or(0);
        for (name, value) in facts {
            self.line(&[
                self.column(Tone::Faint, name, column_width, false),
                printable(value).into(),
            ]);
        }
    }

    fn shares(&mut self, parts: &[(Part, f64)], total: f64) {
        for &(part, seconds) in parts {
            let [time, share] = describe_share(seconds, total);
            let bar = "█".repeat((seconds / total * BAR_COLUMNS).round() as usize);
            self.line(&[format!("{part:<7}"), format!("{time:>8}"), format!("{share:>6}"), bar]);
        }
    }

    fn table(&mut self, table: &Table) {
        let mut widths: Vec<usize> = table.header.iter().map(|title| width(title)).collect();
        for row in &table.rows {
            widths.iter_mut().zip(row).for_each(|(column_width, cell)| {
                *column_width = width(&cell.text).max(*column_width)
            });
        }
        self.row(table, &widths, table.header.iter().map(|title| (Tone::Faint, &**title)));
        for row in &table.rows {
            self.row(table, &widths, row.iter().map(|cell| (cell.tone, &*cell.text)));
        }
    }

    fn row<'a>(
        &mut self,
        table: &Table,
        widths: &[usize],
        cells: impl Iterator<Item = (Tone, &'a str)>,
    ) {
        let columns = cells.enumerate().map(|(index, (tone, text))| {
            self.column(tone, text, widths[index], table.is_number(index))
        });
        self.line(&columns.collect::<Vec<_>>());
    }
}
