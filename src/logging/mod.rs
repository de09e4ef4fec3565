//! The process's own log on stderr. Lines pass through a bounded queue, so no thread waits for it.

mod format;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{io, panic, thread};

use serde_json::json;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

pub use self::format::{HINT_TARGET, json_line};
use crate::batch_queue::{BatchQueue, PushError};
use crate::config::Console;
use crate::line_writer::{Line, LineWriter};
use crate::throttle::Throttle;

/// The queue's limit for request lines and debug lines: about 7,000 of them.
const MAX_BULK_BYTES: usize = 1 << 20;
/// Other messages have a higher limit, so that a flood of request lines cannot crowd them out.
const MAX_MESSAGE_BYTES: usize = 2 * MAX_BULK_BYTES;
const BATCH_INTERVAL: Duration = Duration::from_millis(100);

static CONSOLE: OnceLock<Console> = OnceLock::new();
static HELD: Mutex<()> = Mutex::new(());
static MESSAGES_DROPPED: AtomicU64 = AtomicU64::new(0);
static WRITES_FAILED: AtomicU64 = AtomicU64::new(0);

static STDERR: LazyLock<Arc<BatchQueue<Line>>> = LazyLock::new(|| {
    let queue = BatchQueue::new();
    // Without stderr or a thread, the failure cannot be reported. The queue fills and counts drops.
    if let Ok(mut writer) = LineWriter::standard(io::stderr()) {
        let write = move |lines: &[Line]| {
            drop(HELD.lock());
            if let Err(failure) = writer.write(lines, drop) {
                WRITES_FAILED.fetch_add(failure.lines as u64, Relaxed);
            }
        };
        queue.consume("stderr", BATCH_INTERVAL, write).ok();
    }
    queue
});

/// Sends `tracing` events and panics to stderr. Only the first call has any effect.
pub fn init(console: Console) {
    if CONSOLE.set(console).is_err() {
        return;
    }
    // Start the writer now, before the process can run out of file descriptors or threads.
    LazyLock::force(&STDERR);
    // Dependencies stay silent at every level, because their debug lines can contain headers.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), console.level);
    let subscriber = tracing_subscriber::registry().with(filter).with(StderrLayer(console));
    tracing::subscriber::set_global_default(subscriber).ok();
    panic::set_hook(Box::new(report_panic));
}

/// Prints text of any number of lines, or one JSON message that holds it, at every log level.
pub fn print(text: &str) {
    let text = text.strip_suffix('\n').unwrap_or(text);
    if CONSOLE.get().is_some_and(|console| console.json) {
        send_message(json_line("info", json!({"message": text.trim()})));
    } else {
        send_message(format!("{text}\n").into());
    }
}

/// Waits until the queued lines are written, but no longer than `timeout`.
pub fn flush(timeout: Duration) {
    STDERR.flush(Instant::now() + timeout);
}

/// Until the result is dropped, lines only queue up.
pub fn hold() -> impl Sized {
    flush(Duration::from_secs(1));
    HELD.lock()
}

/// Queues one of many lines. It is written with the next batch.
pub fn send_bulk(line: Line) -> Result<(), PushError> {
    let weight = line.len();
    STDERR.push(line, weight, MAX_BULK_BYTES)
}

/// The number of messages that found the queue full, and of lines that could not be written.
pub fn dropped_lines() -> (u64, u64) {
    (MESSAGES_DROPPED.load(Relaxed), WRITES_FAILED.load(Relaxed))
}

fn send_message(line: Line) {
    let weight = line.len();
    match STDERR.push(line, weight, MAX_MESSAGE_BYTES) {
        Ok(()) => STDERR.flush_soon(),
        Err(_) => MESSAGES_DROPPED.fetch_add(1, Relaxed),
    };
}

fn report_panic(info: &panic::PanicHookInfo) {
    static THROTTLE: Throttle = Throttle::new(Duration::from_secs(10));
    let on_main = thread::current().name() == Some("main");
    if on_main || THROTTLE.allow() {
        // A formatted message can quote the data that was being parsed, which can be a prompt.
        let message = info.payload().downcast_ref::<&str>().unwrap_or(&"its message is withheld");
        let place = info.location().map(ToString::to_string).unwrap_or_default();
        tracing::error!("a bug in streamtap caused a panic at {place}: {message}");
    }
    if on_main {
        flush(Duration::from_secs(1));
    }
}

struct StderrLayer(Console);

impl<S: Subscriber> Layer<S> for StderrLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let line = format::event_line(event, self.0);
        if *event.metadata().level() <= Level::INFO {
            send_message(line);
        } else if send_bulk(line).is_err() {
            MESSAGES_DROPPED.fetch_add(1, Relaxed);
        }
    }
}
