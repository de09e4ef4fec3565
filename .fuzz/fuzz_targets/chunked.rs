//! The relay's chunk decoder reads the same wherever the reads are cut, and reads what it encodes.
#![no_main]

use streamtap::unstable::proxy::chunked::{self, ChunkedDecoder, DecodeStatus, LAST_CHUNK};

/// The body's bytes, the chunks that the relay would send on, and whether the body ended or broke.
fn relay(wire: &[u8], read_size: usize) -> (Vec<u8>, Vec<u8>, Option<bool>) {
    let (mut decoder, mut body, mut encoded) = (ChunkedDecoder::default(), Vec::new(), Vec::new());
    for read in wire.chunks(read_size) {
        let status = decoder.read(
            read,
            |run| {
                chunked::write(&read[run.clone()], &mut encoded);
                body.extend(&read[run]);
            },
            drop,
        );
        if status != DecodeStatus::More {
            return (body, encoded, Some(status != DecodeStatus::Malformed));
        }
    }
    (body, encoded, None)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [read_size, wire @ ..] = input else { return };
    let (body, _, ended) = relay(wire, usize::MAX);
    let (cut_body, encoded, cut_ended) = relay(wire, usize::from(*read_size % 16) + 1);
    assert_eq!((&body, ended), (&cut_body, cut_ended));

    let (forwarded, _, ended) = relay(&[&encoded, LAST_CHUNK].concat(), usize::MAX);
    assert_eq!((forwarded, ended), (body, Some(true)));
});
