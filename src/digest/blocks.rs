//! Cuts a text into blocks, whatever the pieces in which it arrives.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32, u8x64, u32x8};

use super::{BLOCK_BYTES, hash_bytes};

/// Where in a block a sample may begin. It leaves out the start, where a clock usually stands.
const SAMPLE_STARTS: Range<usize> = 192..448;
const SAMPLE_BYTES: usize = 256;
const MIN_SAMPLED_BLOCK: usize = 512;
const POSITION_BITS: u32 = MIN_SAMPLED_BLOCK as u32 - 1;

#[derive(Default)]
pub struct BlockSplitter {
    /// Its first `len` bytes are the start of a block.
    buffer: Vec<u8>,
    len: usize,
}

impl BlockSplitter {
    #[inline]
    pub fn push(&mut self, mut bytes: &[u8], mut on_block: impl FnMut(&[u8])) {
        while let Some((rest_of_block, later)) = bytes.split_at_checked(BLOCK_BYTES - self.len) {
            if self.len == 0 {
                on_block(rest_of_block);
            } else {
                self.append(rest_of_block);
                self.len = 0;
                on_block(&self.buffer);
            }
            bytes = later;
        }
        self.append(bytes);
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) {
        self.buffer.truncate(self.len);
        self.buffer.reserve_exact(BLOCK_BYTES - self.len);
        self.buffer.extend_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Ends the text, and returns its last block if that is a short one.
    pub fn finish(&mut self) -> Option<&[u8]> {
        Some(&self.buffer[..std::mem::take(&mut self.len)]).filter(|block| !block.is_empty())
    }
}

/// Hashes the stretch that begins at the lowest-ranking position, as in winnowing. A nonce of
/// another length shifts every later block, and most of them still yield the same stretch.
pub fn sample(block: &[u8]) -> u32 {
    let Some(zone) = block.first_chunk::<MIN_SAMPLED_BLOCK>() else { return 0 };
    let start = dispatch!(Level::new(), simd => lowest_ranking(simd, zone));
    hash_bytes(&block[start..block.len().min(start + SAMPLE_BYTES)]) as u32
}

/// The words that follow a space, and one for every three Chinese characters.
pub fn count_words(text: &[u8]) -> u32 {
    dispatch!(Level::new(), simd => {
        let (whole, rest) = text.as_chunks::<64>();
        let mut padded = [0; 64];
        padded[..rest.len()].copy_from_slice(rest);
        let (mut words, mut ideographs) = (0, 0);
        for lanes in whole.iter().chain([&padded]) {
            let lanes = u8x64::from_slice(simd, lanes);
            let spaces = lanes.simd_eq(b' ').to_bitmask();
            words += (spaces << 1 & !spaces).count_ones();
            // In UTF-8, they begin with the bytes E4 to E9.
            ideographs += (lanes - 0xE4).simd_lt(6).to_bitmask().count_ones();
        }
        words + ideographs / 3
    })
}

/// A position's rank is a hash of the eight bytes there.
#[inline(always)]
fn lowest_ranking<S: Simd>(simd: S, zone: &[u8; MIN_SAMPLED_BLOCK]) -> usize {
    let words = |at: usize| -> u32x8<S> { u8x32::from_slice(simd, &zone[at..at + 32]).bitcast() };
    let offsets = u32x8::from_slice(simd, &[0, 4, 8, 12, 16, 20, 24, 28]);
    let mut lowest = u32x8::splat(simd, u32::MAX);
    for group in SAMPLE_STARTS.step_by(32) {
        for at in group..group + 4 {
            let rank = words(at) * 0x9E37_79B9 + words(at + 4) * 0x85EB_CA6B;
            // The low bits carry the position, so that finding the lowest needs no branch.
            lowest = lowest.min((rank & !POSITION_BITS) | (offsets + at as u32));
        }
    }
    (lowest.reduce_min() & POSITION_BITS) as usize
}
