//! Draws sections as HTML.

use crate::record::Part;
use crate::report::render::time::describe_share;
use crate::report::render::{Block, Section, Table, Tone};
use crate::text::printable;

pub fn escape(text: &str) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")];
    entities.iter().fold(printable(text).into(), |text: String, (c, name)| text.replace(c, name))
}

pub fn class(tone: Tone) -> &'static str {
    match tone {
        Tone::Plain => "plain",
        Tone::Faint => "faint",
        Tone::Good => "good",
        Tone::Warning => "warning",
        Tone::Bad => "bad",
    }
}

pub fn card(title: &str, content: &str) -> String {
    format!("<section class=\"card\"><h3>{}</h3>{content}</section>\n", escape(title))
}

/// What opens on a click, and is not printed.
pub fn extra(title: &str, content: &str) -> String {
    let details =
        format!("<details class=\"extra\"><summary>{}</summary>{content}</details>", escape(title));
    if content.is_empty() { String::new() } else { details }
}

fn section(section: Section) -> String {
    let blocks = section.blocks.iter().map(|block| match block {
        Block::Fields(facts) => {
            let pair = |(name, value): &(String, String)| {
                format!("<dt>{}</dt><dd>{}</dd>", escape(name), escape(value))
            };
            format!("<dl>{}</dl>", facts.iter().map(pair).collect::<String>())
        }
        Block::Table(rows) => table(rows),
        Block::Shares(parts, total) => shares(parts, *total),
        Block::Paragraph(tone, text) => {
            format!("<p class=\"remark {}\">{}</p>", class(*tone), escape(text))
        }
    });
    card(&section.title, &blocks.collect::<String>())
}

pub fn cards(sections: impl IntoIterator<Item = Section>) -> String {
    sections.into_iter().map(section).collect()
}

pub fn shares(parts: &[(Part, f64)], total: f64) -> String {
    let bars = parts.iter().map(|(part, seconds)| {
        format!("<span class=\"part-{part}\" style=\"flex-grow:{:.4}\"></span>", seconds / total)
    });
    let keys = parts.iter().map(|&(part, seconds)| {
        let text = describe_share(seconds, total).join(", ");
        format!("<span class=\"key part-{part}\">{part} {}</span>", escape(&text))
    });
    let (bars, keys) = (String::from_iter(bars), String::from_iter(keys));
    format!("<div class=\"shares\">{bars}</div><p class=\"legend\">{keys}</p>")
}

fn table(table: &Table) -> String {
    let cell = |tag, column: usize, tone, text: &str| {
        let number = if table.is_number(column) { " number" } else { "" };
        let label = escape(&table.header[column]);
        format!(
            "<{tag} class=\"{}{number}\" data-label=\"{label}\">{}</{tag}>",
            class(tone),
            escape(text)
        )
    };
    let header = table.header.iter().enumerate().map(|(i, text)| cell("th", i, Tone::Faint, text));
    let rows = table.rows.iter().map(|row| {
        let cells = row.iter().enumerate().map(|(i, own)| cell("td", i, own.tone, &own.text));
        format!("<tr>{}</tr>\n", cells.collect::<String>())
    });
    format!(
        "<div class=\"scroll\"><table><thead><tr>{}</tr></thead><tbody>{}</tbody></table></div>",
        header.collect::<String>(),
        rows.collect::<String>()
    )
}
