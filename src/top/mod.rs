//! `streamtap top`: the live page's essentials in a terminal. It draws what the page fetches.

mod fetch;
mod screen;
mod terminal;
mod view;

use std::io::{self, IsTerminal};

pub use fetch::AdminAddress;
use fetch::ViewClient;
use screen::Screen;

/// What `--once` prints to when its output is no terminal.
const PLAIN_COLUMNS: u16 = 80;

/// The present view as plain text.
pub fn once(address: &AdminAddress) -> io::Result<String> {
    let view = ViewClient::new(address)?.fetch()?;
    let size = io::stdout().is_terminal().then(ratatui::crossterm::terminal::size);
    let width = size.and_then(Result::ok).map_or(0, |(columns, _)| columns).max(PLAIN_COLUMNS);
    Ok(Screen { view: Some(view), ..Screen::default() }.text(width))
}

/// Follows the view until the user leaves.
pub fn watch(address: &AdminAddress) -> io::Result<()> {
    terminal::run(ViewClient::new(address)?)
}
