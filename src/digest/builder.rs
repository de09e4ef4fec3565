//! Builds a digest from a prompt's items, in whatever order the body holds them.

use super::blocks::{BlockSplitter, count_words, sample};
use super::{
    CacheSettings, PromptDigest, PromptItem, PromptSection, Role, TextBlock, chain, hash_bytes,
};
use crate::tap::count_escapes;

/// 16 MiB of text is about four million tokens, which is more than any model reads.
const MAX_BLOCKS: usize = 16 << 10;
const MAX_ITEMS: usize = 8 << 10;
/// Sampling is slower than hashing, so it takes an item's first blocks, then every few, then none.
const DENSELY_SAMPLED_BLOCKS: usize = 8;
const SAMPLE_STRIDE: usize = 4;
const MAX_SAMPLES: u8 = 40;
/// A chat template adds about five tokens to each message.
const MARKUP_WEIGHT: u32 = 20;
/// An image costs about a thousand tokens, however many bytes it has.
const MAX_MEDIA_WEIGHT: u32 = 4096;

/// What is known of the item that is being read.
#[derive(Default)]
pub struct OpenItem {
    pub role: Role,
    pub has_reasoning: bool,
    /// The part that is being read has a cache marker.
    pub has_open_marker: bool,
    /// How much text there was at the end of the last part that had one.
    marked_bytes: Option<u32>,
    words: u32,
    /// Its text begins with a reasoning tag.
    has_inline_reasoning: bool,
    text_bytes: u32,
    attributes_hash: u64,
    attributes_weight: u32,
}

impl OpenItem {
    fn read(&mut self, block: &[u8], is_first: bool) {
        self.words += count_words(block);
        self.has_inline_reasoning |= is_first && block.starts_with(b"<think>");
    }

    pub fn end_part(&mut self) {
        if std::mem::take(&mut self.has_open_marker) {
            self.marked_bytes = Some(self.text_bytes);
        }
    }
}

#[derive(Default)]
pub struct DigestBuilder {
    digest: PromptDigest,
    pub item: OpenItem,
    text: BlockSplitter,
    first_block: usize,
    samples_left: u8,
    value: BlockSplitter,
    value_hash: u64,
    value_bytes: u32,
    abandoned: bool,
    pub is_over_limit: bool,
}

impl DigestBuilder {
    pub fn begin_section(&mut self, section: PromptSection) {
        self.samples_left = if section == PromptSection::Tools { 0 } else { MAX_SAMPLES };
    }

    /// Adds to the open item's text.
    #[inline]
    pub fn push_text(&mut self, bytes: &[u8]) {
        self.is_over_limit |= self.digest.blocks.len() > MAX_BLOCKS;
        self.abandoned |= self.is_over_limit;
        if !self.abandoned {
            self.item.text_bytes = self.item.text_bytes.saturating_add(bytes.len() as u32);
            let (blocks, samples_left) = (&mut self.digest.blocks, &mut self.samples_left);
            self.text.push(bytes, |block| {
                self.item.read(block, blocks.len() == self.first_block);
                push_block(blocks, self.first_block, block, samples_left);
            });
        }
    }

    pub fn has_text(&self) -> bool {
        self.item.text_bytes > 0
    }

    /// Adds to a value that belongs to the open item but is not its text.
    pub fn push_attribute(&mut self, bytes: &[u8]) {
        self.value_bytes = self.value_bytes.saturating_add(bytes.len() as u32);
        self.value.push(bytes, |block| self.value_hash = chain(self.value_hash, hash_bytes(block)));
    }

    /// Ends that value, and returns its hash and its length. `path` tells it from other values.
    pub fn end_value(&mut self, path: u64) -> (u64, u32) {
        let last = self.value.finish().map_or(0, hash_bytes);
        let hash = chain(chain(std::mem::take(&mut self.value_hash), last), path);
        (hash, std::mem::take(&mut self.value_bytes))
    }

    /// Ends a value as one of the open item's, whose order does not count. Returns whether it held
    /// anything.
    pub fn end_attribute(&mut self, path: u64, is_media: bool) -> bool {
        let (hash, bytes) = self.end_value(path);
        if bytes > 0 {
            let weight = if is_media { bytes.min(MAX_MEDIA_WEIGHT) } else { bytes };
            self.item.attributes_hash = self.item.attributes_hash.wrapping_add(hash);
            self.item.attributes_weight = self.item.attributes_weight.saturating_add(weight);
        }
        bytes > 0
    }

    pub fn end_item(&mut self, mut section: PromptSection, index: u32) {
        self.item.end_part();
        let mut item = std::mem::take(&mut self.item);
        self.is_over_limit |= self.digest.items.len() == MAX_ITEMS;
        self.abandoned |= self.is_over_limit;
        if self.abandoned {
            return;
        }
        let PromptDigest { items, blocks, text, .. } = &mut self.digest;
        if let Some(block) = self.text.finish() {
            item.read(block, blocks.len() == self.first_block);
            push_block(blocks, self.first_block, block, &mut self.samples_left);
        }
        let OpenItem { mut role, has_reasoning, text_bytes, attributes_hash, .. } = item;
        text.has_reasoning |= has_reasoning || item.has_inline_reasoning;
        // A whole item of reasoning has it as its text.
        if section != PromptSection::Tools && !has_reasoning && !item.has_inline_reasoning {
            text.bytes += u64::from(text_bytes);
            text.words += u64::from(item.words);
        }
        let weight =
            text_bytes.saturating_add(item.attributes_weight).saturating_add(MARKUP_WEIGHT);
        let is_message = section == PromptSection::Messages;
        let follows_system = items.last().is_some_and(|item| item.section == PromptSection::System);
        if section == PromptSection::System
            || role == Role::System && (index == 0 || follows_system)
        {
            (section, role) = (PromptSection::System, Role::System);
        } else {
            // Only a system prompt is compared by its samples.
            self.samples_left = 0;
        }
        let first_block = std::mem::replace(&mut self.first_block, blocks.len());
        let attributes_hash = chain(attributes_hash, (section as u64) << 8 | role as u64);
        items.push(PromptItem {
            section,
            role,
            has_reasoning,
            is_message,
            index,
            hash: blocks[first_block..].iter().fold(attributes_hash, |sum, it| chain(sum, it.hash)),
            attributes_hash,
            text_bytes,
            weight,
            marked_weight: item
                .marked_bytes
                .map_or(0, |at| if at == text_bytes { weight } else { at }),
            first_block: first_block as u32,
        });
    }

    /// A tool that is only a cache marker is no tool, and marks the one before it.
    pub fn end_empty_tool(&mut self) {
        let previous = self.digest.items.last_mut().filter(|it| it.section == PromptSection::Tools);
        if let Some(tool) = previous.filter(|_| self.item.has_open_marker) {
            tool.marked_weight = tool.weight;
        }
        self.item = OpenItem::default();
    }

    pub fn add_to_namespace(&mut self, hash: u64) {
        self.digest.namespace = self.digest.namespace.wrapping_add(hash);
    }

    pub fn settings(&mut self) -> &mut CacheSettings {
        &mut self.digest.settings
    }

    /// Gives up on this prompt, and frees what was gathered.
    pub fn abandon(&mut self) {
        (self.abandoned, self.digest) = (true, PromptDigest::default());
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned
    }

    pub fn heap_bytes(&self) -> usize {
        self.digest.heap_bytes()
    }

    /// `None` for a prompt that was too large, or had nothing in it.
    pub fn finish(&mut self) -> Option<PromptDigest> {
        let mut digest = std::mem::take(&mut self.digest);
        digest.sort();
        digest.blocks.shrink_to_fit();
        (!self.abandoned && !digest.items.is_empty()).then_some(digest)
    }
}

fn push_block(
    blocks: &mut Vec<TextBlock>,
    first_of_item: usize,
    text: &[u8],
    samples_left: &mut u8,
) {
    let position = blocks.len() - first_of_item;
    let is_due = position < DENSELY_SAMPLED_BLOCKS || position.is_multiple_of(SAMPLE_STRIDE);
    let sample = if is_due && *samples_left > 0 { sample(text) } else { 0 };
    *samples_left -= u8::from(sample != 0);
    blocks.push(TextBlock { hash: hash_bytes(text), sample, escapes: count_escapes(text) as u16 });
}
