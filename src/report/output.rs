//! Writes a report to stdout and to its HTML file.

use std::io::{self, IsTerminal};
use std::path::Path;

use super::Report;
use super::destination::write_to;
use super::diagnostic::print_diagnostic;
use super::error::ReportError;
use super::render::unlisted::Unlisted;
use super::render::{self, html, json_stream, terminal};

pub fn write_report(report: &Report) -> Result<(), ReportError> {
    let page = report.args.html.as_deref();
    let page_to_stdout = page == Some(Path::new("-"));
    if report.args.json || page_to_stdout {
        if page_to_stdout {
            print(&html::render(report))?;
        } else {
            write_to(None, |stdout| json_stream::write(report, stdout))?;
        }
        Unlisted::of(report).warning().iter().for_each(|text| print_diagnostic("warning", text));
        // Whoever reads the job's log still learns why it failed.
        render::failures(report).iter().for_each(|failure| print_diagnostic("streamtap", failure));
    } else {
        print(&terminal::render(&render::for_terminal(report), wants_color()))?;
    }
    match page {
        Some(path) if !page_to_stdout => std::fs::write(path, html::render(report))
            .map_err(|source| ReportError::Write { name: path.display().to_string(), source }),
        _ => Ok(()),
    }
}

pub fn wants_color() -> bool {
    io::stdout().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|terminal| terminal != "dumb")
}

fn print(text: &str) -> Result<(), ReportError> {
    write_to(None, |stdout| stdout.write_all(text.as_bytes()))
}
