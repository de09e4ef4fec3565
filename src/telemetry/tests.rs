use std::fs;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, sync_channel};

use super::fixtures::{completed, settings, sum};
use super::*;
use crate::config;
use crate::record::Record;

const TIMEOUT: Duration = Duration::from_secs(60);

fn start(log: Option<PathBuf>, extra: Vec<Box<dyn Sink>>) -> Result<Export, ExportError> {
    let mut settings = settings();
    settings.telemetry.console.quiet = true;
    settings.telemetry.log = log.map(|path| config::Log::File { path, rotation: None });
    Export::start(&settings, Arc::new(LiveRequests::new(&settings)), extra)
}

struct PanickingSink;

impl Sink for PanickingSink {
    fn name(&self) -> &'static str {
        "panics"
    }

    fn record(&mut self, _: &Arc<Record>, _: &[u32]) {
        panic!("a sink's bug");
    }
}

/// Holds the export thread until the channel closes.
struct BlockingSink(Receiver<()>);

impl Sink for BlockingSink {
    fn name(&self) -> &'static str {
        "blocks"
    }

    fn record(&mut self, _: &Arc<Record>, _: &[u32]) {
        self.0.recv().ok();
    }
}

#[test]
fn a_sink_that_panics_is_counted_and_the_others_go_on() {
    let export = start(None, vec![Box::new(PanickingSink), Box::new(PanickingSink)]).unwrap();
    (0..3).for_each(|_| export.exporter().record(completed("m"), Vec::new()));
    export.exporter.flush(Instant::now() + TIMEOUT);
    let text = export.scraper().render();
    assert_eq!(sum(&text, "streamtap_requests_total", &[]), 3.0);
    assert_eq!(sum(&text, "streamtap_dropped_total", &["\"panics\"", "\"panic\""]), 6.0);
    export.shutdown(TIMEOUT);
}

#[test]
fn a_record_for_every_connection_at_once_reaches_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let (release, released) = sync_channel(0);
    let export = start(Some(path.clone()), vec![Box::new(BlockingSink(released))]).unwrap();
    let connections = settings().limits.connections;
    (0..connections).for_each(|_| export.exporter().record(completed("m"), Vec::new()));
    drop(release);
    export.shutdown(TIMEOUT);
    assert_eq!(fs::read_to_string(path).unwrap().lines().count(), connections);
}

#[test]
fn a_full_queue_drops_and_counts_and_gaps_leave_room_for_records() {
    let (release, released) = sync_channel(0);
    let export = start(None, vec![Box::new(BlockingSink(released))]).unwrap();
    let (exporter, record) = (export.exporter(), completed("m"));
    // The queue counts this one until the blocked sink lets go of it.
    exporter.record(record.clone(), Vec::new());
    let room = settings().limits.connections + SPARE_RECORDS - 1;
    let (request_model, response_model) = (None, None);
    let batch = GapBatch {
        proxy_index: 0,
        api: record.api,
        request_model,
        response_model,
        micros: vec![1],
    };
    (0..room + 10).for_each(|_| exporter.gaps(batch.clone()));
    exporter.record(record, Vec::new());
    drop(release);
    exporter.flush(Instant::now() + TIMEOUT);

    let text = export.scraper().render();
    assert_eq!(sum(&text, "streamtap_dropped_total", &["\"all\"", "\"queue_full\""]), 10.0);
    assert_eq!(sum(&text, "streamtap_inter_token_latency_seconds_count", &[]), room as f64);
    assert_eq!(sum(&text, "streamtap_requests_total", &[]), 2.0);
    export.shutdown(TIMEOUT);
}

#[test]
fn other_requests_are_counted_by_class_of_status() {
    let export = start(None, Vec::new()).unwrap();
    for status in [None, Some(101), Some(200), Some(204), Some(404), Some(999)] {
        export.exporter().passthrough(0, status);
    }
    let text = export.scraper().render();
    let counts = names::STATUS_CLASSES
        .map(|class| sum(&text, "streamtap_passthrough_requests_total", &[class]));
    assert_eq!(counts, [1.0, 1.0, 2.0, 0.0, 1.0, 1.0]);
    export.shutdown(TIMEOUT);
}

#[test]
fn an_unwritable_log_stops_the_start_with_one_line_that_names_the_fix() {
    let folder = tempfile::tempdir().unwrap();
    let error =
        start(Some(folder.path().join("missing/lo\ng")), Vec::new()).err().unwrap().to_string();
    assert!(
        error.contains("missing/lo") && error.contains("--log") && !error.contains('\n'),
        "{error}"
    );
}
