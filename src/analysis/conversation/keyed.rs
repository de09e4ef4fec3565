//! The hashes that may be written out, so that the logs of several processes can be joined.

use ring::hmac;

use super::outline::{Outline, assistant_turns, conversation_hashes};
use crate::digest::{PromptSection, weight_of};
use crate::record::{KeyedHash, PrefixHashes};

/// With a replica for each of these turns, one of the earlier requests is still found.
const MAX_TURNS_BACK: usize = 3;

pub struct PrefixSigner(hmac::Key);

impl PrefixSigner {
    pub fn new(secret: &[u8]) -> Self {
        Self(hmac::Key::new(hmac::HMAC_SHA256, secret))
    }

    fn sign(&self, hash: u64) -> KeyedHash {
        let tag = hmac::sign(&self.0, &hash.to_le_bytes());
        KeyedHash(tag.as_ref().first_chunk().map_or(0, |&bytes| u64::from_be_bytes(bytes)))
    }

    pub fn hashes(&self, outline: &Outline) -> PrefixHashes {
        let Outline { summary, checkpoints, .. } = outline;
        let messages = if summary.is_partial { &[] } else { summary.digest.messages() };
        let earlier_ends: Vec<_> = assistant_turns(messages).take(MAX_TURNS_BACK).collect();
        let conversation = conversation_hashes(messages);
        let ends = std::iter::once(messages.len()).chain(earlier_ends.iter().copied());

        // Two prompts with a common start both have the checkpoints at the powers of two within it.
        let weight_before = |end: usize| summary.preamble.weight + weight_of(&messages[..end]);
        let mut weights: Vec<_> = earlier_ends.iter().copied().map(weight_before).collect();
        weights.extend([summary.preamble.weight, summary.end.weight]);
        let starts = checkpoints.iter().enumerate().rev().filter(|(at, checkpoint)| {
            (at + 1).is_power_of_two() || weights.contains(&checkpoint.weight)
        });
        PrefixHashes {
            tools: self.sign(summary.hash_of(PromptSection::Tools)),
            system: self.sign(summary.hash_of(PromptSection::System)),
            conversation: ends
                .filter(|&end| end > 0)
                .map(|end| self.sign(conversation[end]))
                .collect(),
            starts: starts
                .map(|(_, it)| (self.sign(it.hash), (it.weight * 1000 / summary.end.weight) as u16))
                .collect(),
        }
    }
}
