//! Decodes HTTP/1.1's chunked framing, wherever the reads are cut, and encodes it again.

use std::ops::Range;

use http::HeaderName;

pub const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// Accepts what hyper accepts. Extensions and trailers are skipped, and nothing is kept.
#[derive(Debug, Default)]
pub struct ChunkedDecoder {
    state: DecoderState,
    /// The size read so far, and then the bytes of data still to come.
    size: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum DecoderState {
    #[default]
    SizeStart,
    Size,
    AfterSize,
    Extension,
    SizeLf,
    Data,
    DataCr,
    DataLf,
    TrailerStart,
    TrailerName,
    TrailerValue,
    TrailerLf,
    EndLf,
    End,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DecodeStatus {
    More,
    /// `cleanly` unless further bytes followed the body.
    Ended {
        cleanly: bool,
    },
    Malformed,
}

impl ChunkedDecoder {
    /// Calls `data` with the position of each run of body bytes in `input`.
    /// Calls `trailer` with each byte of the trailers' lines, which end in a bare CR.
    pub fn read(
        &mut self,
        input: &[u8],
        mut data: impl FnMut(Range<usize>),
        mut trailer: impl FnMut(u8),
    ) -> DecodeStatus {
        use DecoderState::{TrailerLf, TrailerName, TrailerValue};
        let mut at = 0;
        while let Some(&byte) = input.get(at).filter(|_| self.state != DecoderState::End) {
            if self.state == DecoderState::Data {
                let count =
                    (input.len() - at).min(usize::try_from(self.size).unwrap_or(usize::MAX));
                data(at..at + count);
                (at, self.size) = (at + count, self.size - count as u64);
                self.state = if self.size == 0 { DecoderState::DataCr } else { DecoderState::Data };
            } else if let Some(next) = self.next_state(byte) {
                (at, self.state) = (at + 1, next);
                if matches!(next, TrailerName | TrailerValue | TrailerLf) {
                    trailer(byte);
                }
            } else {
                return DecodeStatus::Malformed;
            }
        }
        match self.state {
            DecoderState::End => DecodeStatus::Ended { cleanly: at == input.len() },
            _ => DecodeStatus::More,
        }
    }

    fn next_state(&mut self, byte: u8) -> Option<DecoderState> {
        use DecoderState::*;
        if let (SizeStart | Size, Some(digit)) = (self.state, char::from(byte).to_digit(16)) {
            self.size = self.size.checked_mul(16)? + u64::from(digit);
            return Some(Size);
        }
        Some(match (self.state, byte) {
            (Size | AfterSize, b' ' | b'\t') => AfterSize,
            (Size | AfterSize, b';') => Extension,
            (Size | AfterSize | Extension, b'\r') => SizeLf,
            (SizeLf, b'\n') if self.size == 0 => TrailerStart,
            (SizeLf, b'\n') => Data,
            (DataCr, b'\r') => DataLf,
            (DataLf, b'\n') => SizeStart,
            (TrailerStart, b'\r') => EndLf,
            (TrailerName, b':') => TrailerValue,
            (TrailerValue, b'\r') => TrailerLf,
            (TrailerLf, b'\n') => TrailerStart,
            (EndLf, b'\n') => End,
            (_, b'\n') => return None,
            (Extension, _) => Extension,
            (TrailerStart | TrailerName, _) if HeaderName::from_bytes(&[byte]).is_ok() => {
                TrailerName
            }
            (TrailerValue, _) if byte == b'\t' || !byte.is_ascii_control() => TrailerValue,
            _ => return None,
        })
    }
}

/// Appends `data`, which is not empty, as one chunk.
pub fn write(data: &[u8], out: &mut Vec<u8>) {
    let digits = (0..=data.len().ilog2() / 4).rev();
    out.extend(digits.map(|digit| b"0123456789abcdef"[data.len() >> (4 * digit) & 0xf]));
    out.extend_from_slice(b"\r\n");
    out.extend_from_slice(data);
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use http_body_util::{BodyExt, Empty};
    use hyper_util::rt::TokioIo;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// The body's bytes, and whether it ended.
    fn decode(wire: &[u8], read_size: usize) -> (Vec<u8>, bool) {
        let (mut chunks, mut body) = (ChunkedDecoder::default(), Vec::new());
        let mut progress = wire
            .chunks(read_size)
            .map(|read| chunks.read(read, |run| body.extend(&read[run]), drop));
        let ended = matches!(
            progress.find(|&it| it != DecodeStatus::More),
            Some(DecodeStatus::Ended { .. })
        );
        (body, ended)
    }

    async fn decode_with_hyper(wire: &[u8]) -> (Vec<u8>, bool) {
        let (near, mut far) = tokio::io::duplex(1 << 16);
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(near)).await.unwrap();
        tokio::spawn(connection);
        sender.ready().await.unwrap();
        let response = sender.send_request(http::Request::new(Empty::<Bytes>::new()));
        far.read_u8().await.unwrap();
        let head = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
        far.write_all(&[head, wire].concat()).await.unwrap();
        far.shutdown().await.unwrap();
        let (mut incoming, mut body) = (response.await.unwrap().into_body(), Vec::new());
        while let Some(frame) = incoming.frame().await {
            let Ok(frame) = frame else { return (body, false) };
            body.extend(frame.into_data().unwrap_or_default());
        }
        (body, true)
    }

    /// Chunks in each spelling and an ending, with one byte anywhere replaced, inserted or removed.
    fn wire() -> impl Strategy<Value = Vec<u8>> {
        let size_line =
            (select(&["", "0", "000"][..]), select(&["", " ", "\t ", ";a=b", " ;\"x\""][..]));
        // Most chunks are short, so that the damage often hits the framing.
        let data = prop_oneof![
            4 => prop::collection::vec(any::<u8>(), 1..4),
            1 => prop::collection::vec(any::<u8>(), 1..300),
        ];
        let chunk = (data, size_line).prop_map(|(data, (zeros, rest))| {
            [format!("{zeros}{:X}{rest}\r\n", data.len()).as_bytes(), &data, b"\r\n"].concat()
        });
        let byte = prop_oneof![select(&b"\r\n;:0fg -\t"[..]), any::<u8>()];
        let damage = (any::<Index>(), 0..=1usize, prop::option::weighted(0.8, byte));
        let ending = select(
            &[
                "0\r\n\r\n",
                "00;x\r\nA: b\r\nC: d\r\n\r\n",
                "0\r\n",
                "0\n\n",
                "",
                "10000000000000000\r\n\r\n",
            ][..],
        );
        (prop::collection::vec(chunk, 0..4), ending, prop::option::weighted(0.9, damage)).prop_map(
            |(chunks, ending, damage)| {
                let mut wire = [&chunks.concat(), ending.as_bytes()].concat();
                if let Some((position, removed, byte)) = damage.filter(|_| !wire.is_empty()) {
                    let position = position.index(wire.len());
                    wire.splice(position..position + removed, byte);
                }
                wire
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 10_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn reads_what_hyper_reads_wherever_it_is_cut(wire in wire(), read_size in 1..40usize) {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            let expected = runtime.block_on(decode_with_hyper(&wire));
            prop_assert_eq!(&decode(&wire, read_size), &expected);
            prop_assert_eq!(&decode(&wire, usize::MAX), &expected);
        }
    }

    #[test]
    fn writes_each_size_in_hex() {
        for size in [1, 15, 16, 255, 256, 4095, 8191] {
            let (data, mut out) = ("x".repeat(size), Vec::new());
            write(data.as_bytes(), &mut out);
            assert_eq!(out, format!("{size:x}\r\n{data}\r\n").as_bytes());
        }
    }

    #[test]
    fn says_when_bytes_follow_the_body() {
        assert_eq!(
            ChunkedDecoder::default().read(LAST_CHUNK, drop, drop),
            DecodeStatus::Ended { cleanly: true }
        );
        assert_eq!(
            ChunkedDecoder::default().read(b"0\r\n\r\nx", drop, drop),
            DecodeStatus::Ended { cleanly: false }
        );
    }
}
