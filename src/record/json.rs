//! Writes a record's JSON exactly as serde would, in less time.
//!
//! Most of a record's bytes are its keys, which serde_json searches for characters to escape.

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;
use serde::ser::Error;
use serde_json::{Result, to_writer};

use super::{Breakdown, Prefix, Record, ServerTimings, SpanId, TraceId};

/// Defines a function that writes a struct. A field may name the function for its value. The
/// pattern has no `..`, so a new field cannot be forgotten.
macro_rules! struct_writer {
    ($function:ident, $type:ident $(without $skipped:ident)?, $($field:ident $(: $write:ident)?,)+) => {
        pub fn $function(json: &mut Vec<u8>, $type { $($field,)+ $($skipped: _)? }: &$type) -> Result<()> {
            let start = json.len();
            $(
                json.extend_from_slice(concat!(",\"", stringify!($field), "\":").as_bytes());
                struct_writer!(@writer $($write)?)(&mut *json, $field)?;
            )+
            json[start] = b'{';
            json.push(b'}');
            Ok(())
        }
    };
    (@writer) => { to_writer };
    (@writer $write:ident) => { $write };
}

struct_writer! {
    write_record, Record without context,
    v, start: write_start, trace_id: write_trace_id, span_id: write_span_id, instance, pid, proxy, upstream, replica, transport,
    client, retry_count, api, path, status, streamed, request_id, request_bytes, request_stream,
    request_model, response_model, response_id, features, outcome, ended_in, finish_reasons, finish, error,
    connect_ms, upload_ms, headers_ms, first_chunk_ms, ttft_ms, first_answer_ms, last_output_ms,
    duration_ms, breakdown: write_optional_breakdown, reasoning_ms, tpot_ms,
    itl_ms, worst_stall, pauses, interference, output_events,
    reasoning_events, input_tokens, cached_input_tokens, cache_write_tokens, cut_input_tokens,
    output_tokens, reasoning_tokens, token_source, server: write_server, engine_state, rate_limit,
    in_flight, client_blocked_ms, session, prefix: write_optional_prefix, labels, notes,
}

struct_writer! {
    write_prefix, Prefix,
    verdict, reason, reusable_tokens, missed_tokens, shared_with, idle_ms, compared_with, changed_in,
    changed_index, changed_at, change, hashes,
}

struct_writer! {
    write_breakdown, Breakdown,
    proxy_ms, upload_ms, load_ms, queue_ms, prefill_ms, decode_ms, paused_ms, client_ms, unknown_ms,
    queue_source, queued_behind,
}

struct_writer! { write_server, ServerTimings, load_ms, queue_ms, prefill_ms, decode_ms, }

fn write_start(json: &mut Vec<u8>, start: &Timestamp) -> Result<()> {
    json.push(b'"');
    DateTimePrinter::new()
        .precision(Some(6))
        .print_timestamp(start, &mut *json)
        .map_err(Error::custom)?;
    json.push(b'"');
    Ok(())
}

fn write_trace_id(json: &mut Vec<u8>, id: &TraceId) -> Result<()> {
    write_unescaped(json, id.hex_digits().as_flattened())
}

fn write_span_id(json: &mut Vec<u8>, id: &SpanId) -> Result<()> {
    write_unescaped(json, id.hex_digits().as_flattened())
}

fn write_unescaped(json: &mut Vec<u8>, text: &[u8]) -> Result<()> {
    json.push(b'"');
    json.extend_from_slice(text);
    json.push(b'"');
    Ok(())
}

fn write_optional_breakdown(json: &mut Vec<u8>, breakdown: &Option<Breakdown>) -> Result<()> {
    match breakdown {
        Some(breakdown) => write_breakdown(json, breakdown),
        None => to_writer(json, breakdown),
    }
}

fn write_optional_prefix(json: &mut Vec<u8>, prefix: &Option<Prefix>) -> Result<()> {
    match prefix {
        Some(prefix) => write_prefix(json, prefix),
        None => to_writer(json, prefix),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Api, Micros, PrefixVerdict};

    #[test]
    fn a_record_is_written_as_serde_writes_it() {
        let empty = Record::new(Api::OpenAiChat, Timestamp::UNIX_EPOCH, "i".into(), "p".into());
        let filled = Record {
            request_model: Some("\"é\"\n".into()),
            prefix: Some(Prefix {
                missed_tokens: Some(7),
                ..Prefix::new(PrefixVerdict::NotReused)
            }),
            breakdown: Some(Breakdown::default()),
            server: ServerTimings { queue_ms: Some(Micros::from_micros(31)), ..empty.server },
            ..empty.clone()
        };
        for record in [empty, filled] {
            let mut json = b"earlier".to_vec();
            write_record(&mut json, &record).unwrap();
            let expected = serde_json::to_string(&record).unwrap();
            assert_eq!(String::from_utf8(json).unwrap(), format!("earlier{expected}"));
        }
    }
}
