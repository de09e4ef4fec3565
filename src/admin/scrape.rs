//! Serves `/metrics` with bounded memory, however slowly its clients read.
//!
//! The page is always held compressed, at a small fraction of its size. For a client that does not
//! accept gzip, it is decompressed a chunk at a time as the client reads.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use http::header::{ACCEPT, ACCEPT_ENCODING};
use http::{HeaderMap, HeaderName};
use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::telemetry::ExpositionFormat;

/// Further scrapes wait until a response is read or its write timeout passes.
pub const MAX_SCRAPES_IN_FLIGHT: usize = 16;
const CHUNK_BYTES: u64 = 64 << 10;

/// Writes the page. It is called on a blocking thread.
pub type MetricsWriter =
    Arc<dyn Fn(ExpositionFormat, &mut dyn Write) -> io::Result<()> + Send + Sync>;

pub struct ScrapeHandler {
    write: MetricsWriter,
    rendering: Arc<Semaphore>,
    in_flight: Arc<Semaphore>,
}

pub struct ScrapeResponse {
    pub media_type: &'static str,
    pub gzip: bool,
    pub body: ScrapeBody,
}

impl ScrapeHandler {
    pub fn new(write: MetricsWriter) -> Self {
        let (rendering, in_flight) = (Semaphore::new(1), Semaphore::new(MAX_SCRAPES_IN_FLIGHT));
        Self { write, rendering: rendering.into(), in_flight: in_flight.into() }
    }

    pub async fn respond(&self, headers: &HeaderMap) -> Option<ScrapeResponse> {
        let open_metrics = quality(headers, ACCEPT, "application/openmetrics-text");
        let (format, media_type) =
            if open_metrics > 0.0 && open_metrics >= quality(headers, ACCEPT, "text/plain") {
                let media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                (ExpositionFormat::OpenMetrics, media_type)
            } else {
                (ExpositionFormat::Prometheus, "text/plain; version=0.0.4; charset=utf-8")
            };
        let gzip = quality(headers, ACCEPT_ENCODING, "gzip") > 0.0;

        let in_flight = self.in_flight.clone().acquire_owned().await.ok()?;
        let rendering = self.rendering.clone().acquire_owned().await.ok()?;
        let write = self.write.clone();
        // The permit goes with the work, which outlives this future if the client leaves.
        let work = tokio::task::spawn_blocking(move || (compress(&write, format), rendering));
        let (compressed, plain_length) = work.await.ok()?.0.ok()?;
        let remaining = if gzip { compressed.len() as u64 } else { plain_length };
        let compressed = Cursor::new(compressed);
        let reader: Box<dyn Read + Send + Sync> =
            if gzip { Box::new(compressed) } else { Box::new(GzDecoder::new(compressed)) };
        let body = ScrapeBody { reader, remaining, _permit: in_flight };
        Some(ScrapeResponse { media_type, gzip, body })
    }
}

/// The compressed page, and its length before compression.
fn compress(write: &MetricsWriter, format: ExpositionFormat) -> io::Result<(Vec<u8>, u64)> {
    let mut output = BufWriter::new(GzEncoder::new(Vec::new(), Compression::fast()));
    write(format, &mut output)?;
    let compressed = output.into_inner()?.finish()?;
    // A gzip stream ends with that length, modulo 4 GiB.
    let length = compressed.last_chunk().map_or(0, |&trailer| u32::from_le_bytes(trailer));
    Ok((compressed, length.into()))
}

/// The highest `q` that an `Accept` or `Accept-Encoding` header gives to `name`, or 0.
fn quality(headers: &HeaderMap, header: HeaderName, name: &str) -> f32 {
    let lines = headers.get_all(header).into_iter().flat_map(|line| line.to_str());
    let qualities = lines.flat_map(|line| line.split(',')).filter_map(|item| {
        let mut parts = item.split(';').map(str::trim);
        parts.next().filter(|first| first.eq_ignore_ascii_case(name))?;
        parts.find_map(|part| part.strip_prefix("q=")).map_or(Some(1.0), |q| q.parse().ok())
    });
    qualities.fold(0.0, f32::max)
}

pub struct ScrapeBody {
    reader: Box<dyn Read + Send + Sync>,
    remaining: u64,
    _permit: OwnedSemaphorePermit,
}

impl Body for ScrapeBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut chunk = vec![0; self.remaining.min(CHUNK_BYTES) as usize];
        self.reader.read_exact(&mut chunk)?;
        self.remaining -= chunk.len() as u64;
        Poll::Ready((!chunk.is_empty()).then(|| Ok(Frame::data(chunk.into()))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining)
    }
}
