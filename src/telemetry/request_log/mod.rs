//! The request log: one JSON record per line, written by a thread of its own.

mod file;

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use self::file::LogFile;
use super::drops::DropCounters;
use super::error::ExportError;
use super::names::{reason, sink};
use super::sink::Sink;
use crate::batch_queue::BatchQueue;
use crate::config;
use crate::line_writer::{Line, LineWriter, WriteError};
use crate::record::Record;

/// Well inside the second within which a record is promised to be in the file.
const BATCH_INTERVAL: Duration = Duration::from_millis(300);

/// A typical record takes about 1,500 bytes.
const TYPICAL_RECORD_BYTES: usize = 1792;

#[derive(Clone)]
pub struct RequestLog(Arc<RequestLogInner>);

struct RequestLogInner {
    queue: Arc<BatchQueue<Line>>,
    limit: usize,
    drops: Arc<DropCounters>,
    /// Records that are neither written nor counted as lost yet.
    pending: AtomicU64,
    reopen: AtomicBool,
}

enum LogOutput {
    Stdout(LineWriter),
    File(LogFile),
}

impl RequestLog {
    /// `capacity` is the number of records that may have to wait at once.
    pub fn start(
        log: &config::Log,
        capacity: usize,
        drops: Arc<DropCounters>,
    ) -> Result<Self, ExportError> {
        let mut output = match log {
            config::Log::Stdout => LogOutput::Stdout(LineWriter::standard(io::stdout())?),
            config::Log::File { path, rotation } => LogOutput::File(
                LogFile::open(path, *rotation)
                    .map_err(|error| ExportError::Log { path: path.clone(), error })?,
            ),
        };
        drops.register(sink::LOG, &[reason::QUEUE_FULL, reason::WRITE_FAILED]);
        let shared = Arc::new(RequestLogInner {
            queue: BatchQueue::new(),
            limit: capacity.saturating_mul(TYPICAL_RECORD_BYTES),
            drops,
            pending: AtomicU64::new(0),
            reopen: AtomicBool::new(false),
        });
        let writer = shared.clone();
        shared
            .queue
            .consume("log", BATCH_INTERVAL, move |lines| writer.write(&mut output, lines))?;
        Ok(Self(shared))
    }

    pub fn reopen(&self) {
        self.0.reopen.store(true, Relaxed);
        self.0.queue.flush_soon();
    }

    pub fn close(&self, deadline: Instant) {
        self.0.queue.close(deadline);
        self.0.drops.add((sink::LOG, reason::SHUTDOWN), self.0.pending.load(Relaxed));
    }
}

impl RequestLogInner {
    fn write(&self, output: &mut LogOutput, lines: &[Line]) {
        let mark_done = |count: usize| {
            self.pending.fetch_sub(count as u64, Relaxed);
        };
        let outcome = match output {
            LogOutput::Stdout(writer) => writer.write(lines, mark_done),
            LogOutput::File(file) => {
                if self.reopen.swap(false, Relaxed) {
                    file.reopen();
                }
                file.append(lines, mark_done)
            }
        };
        if let Err(WriteError { lines, error }) = outcome {
            mark_done(lines);
            let message = format_args!("cannot write the request log: {error}");
            self.drops.add_and_warn((sink::LOG, reason::WRITE_FAILED), lines as u64, message);
        }
    }
}

impl Sink for RequestLog {
    fn name(&self) -> &'static str {
        sink::LOG
    }

    fn record(&mut self, record: &Arc<Record>, _gaps: &[u32]) {
        let shared = &*self.0;
        let mut line = Line::with_capacity(TYPICAL_RECORD_BYTES);
        if serde_json::to_writer(&mut line, record).is_err() {
            return shared.drops.add((sink::LOG, reason::WRITE_FAILED), 1);
        }
        line.push(b'\n');
        let weight = line.len();
        shared.pending.fetch_add(1, Relaxed);
        if let Err(error) = shared.queue.push(line, weight, shared.limit) {
            shared.pending.fetch_sub(1, Relaxed);
            shared.drops.add_push_error(sink::LOG, error, "the request log");
        }
    }
}
