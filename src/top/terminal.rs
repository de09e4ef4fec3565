//! Takes over the terminal, and redraws it when a view arrives or a key is pressed.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread;
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, KeyCode, KeyModifiers};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::fetch::ViewClient;
use super::screen::Screen;
use super::view::View;

/// As often as the page asks.
const REFRESH: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);
const PAGE_ROWS: u16 = 10;

pub fn run(client: ViewClient) -> io::Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    // SIGHUP keeps its default, since no key can be read once the terminal is gone.
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, stop.clone())?;
    }
    // On a thread of its own, so that a server that hangs does not hold up the keys.
    let (sender, views) = sync_channel(1);
    thread::Builder::new().name("fetch".into()).spawn(move || {
        while sender.send(client.fetch()).is_ok() {
            thread::sleep(REFRESH);
        }
    })?;
    let result = follow(&mut ratatui::try_init()?, &views, &stop);
    result.and(ratatui::try_restore())
}

fn follow(
    terminal: &mut DefaultTerminal,
    views: &Receiver<io::Result<View>>,
    stop: &AtomicBool,
) -> io::Result<()> {
    let (mut screen, mut is_stale) = (Screen::default(), true);
    while !stop.load(Relaxed) {
        for view in views.try_iter() {
            screen.update(view);
            is_stale = true;
        }
        if is_stale {
            terminal.draw(|frame| screen.draw(frame.buffer_mut()))?;
        }
        is_stale = event::poll(TICK)?;
        let event = is_stale.then(event::read).transpose()?;
        let Some(key) = event.and_then(|event| event.as_key_press_event()) else { continue };
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
            KeyCode::Char('q') | KeyCode::Esc => break,
            KeyCode::Char('f') => screen.shows_all_findings ^= true,
            KeyCode::Down | KeyCode::Char('j') => screen.scroll += 1,
            KeyCode::Up | KeyCode::Char('k') => screen.scroll = screen.scroll.saturating_sub(1),
            KeyCode::PageDown | KeyCode::Char(' ') => screen.scroll += PAGE_ROWS,
            KeyCode::PageUp => screen.scroll = screen.scroll.saturating_sub(PAGE_ROWS),
            _ => {}
        }
    }
    Ok(())
}
