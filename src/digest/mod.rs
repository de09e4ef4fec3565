//! A prompt reduced to hashes and lengths: enough to tell where two prompts part, and no text.
//!
//! These hashes are fast and unkeyed, so a short text could be guessed from one. They must never
//! leave the process, which is why nothing here can be printed or serialized.

mod blocks;
mod builder;
mod caching;

use std::sync::Arc;

pub use builder::DigestBuilder;
pub use caching::CacheSettings;
use rapidhash::v3::rapidhash_v3;

use crate::record::{Features, PromptText, SessionSource};

/// An item's text is hashed in blocks of this size, which is how exactly a change can be located.
/// Like every length here, it counts the text's canonical form, in which a line break has two bytes.
pub const BLOCK_BYTES: usize = 1024;

/// All that a request says about its prompt and its conversation.
#[derive(Default)]
pub struct ConversationFacts {
    /// `None` when the prompt was not read.
    pub digest: Option<PromptDigest>,
    /// A limit is the reason why there is no digest.
    pub is_over_limit: bool,
    pub session: Option<SessionClaim>,
    /// The hash of the id of the response that this request continues.
    pub previous_response: Option<u64>,
    /// The server holds the earlier messages, and the body has only the new ones.
    pub has_stored_history: bool,
    /// The kinds of media in the prompt.
    pub media: Features,
    /// A keyed hash of the client's API key.
    pub credential: u32,
}

/// The session that a client says a request belongs to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SessionClaim {
    pub id: Arc<str>,
    pub source: SessionSource,
    pub thread: Option<Arc<str>>,
    /// The client offers tools on every turn of its main line, so a request with none is a side call.
    pub main_line_has_tools: bool,
}

/// The sections of a prompt, in the order in which a model reads them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum PromptSection {
    Tools,
    System,
    Messages,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    /// A user, or a tool's result.
    #[default]
    User,
    System,
    Assistant,
    /// The whole prompt of a completion API, with any instructions that it holds.
    Raw,
}

/// One tool, system prompt or message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PromptItem {
    pub section: PromptSection,
    pub role: Role,
    pub has_reasoning: bool,
    /// It was sent among the messages, where a system prompt can be too.
    is_message: bool,
    /// Its position in the request's own list.
    pub index: u32,
    /// The hash of all of it.
    pub hash: u64,
    /// The hash of all but its text: the role, tool calls, reasoning and media.
    pub attributes_hash: u64,
    pub text_bytes: u32,
    /// Roughly proportional to its tokens: its bytes, with an allowance for markup and media.
    pub weight: u32,
    /// How much of that weight lies before its last cache marker. Zero if it has none.
    pub marked_weight: u32,
    first_block: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TextBlock {
    pub hash: u64,
    /// The hash of a stretch that is chosen by its content, and so survives a small shift of the
    /// text. Zero where none was taken.
    pub sample: u32,
    /// How many bytes longer it is than the text that it stands for.
    escapes: u16,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct PromptDigest {
    /// In prompt order.
    items: Vec<PromptItem>,
    blocks: Vec<TextBlock>,
    /// Prompts in different namespaces share no cache.
    pub namespace: u64,
    pub settings: CacheSettings,
    pub text: PromptText,
}

impl PromptDigest {
    pub fn items(&self) -> &[PromptItem] {
        &self.items
    }

    pub fn section(&self, section: PromptSection) -> &[PromptItem] {
        let start = self.items.partition_point(|item| item.section < section);
        &self.items[start..self.items.partition_point(|item| item.section <= section)]
    }

    pub fn messages(&self) -> &[PromptItem] {
        self.section(PromptSection::Messages)
    }

    pub fn has_tools(&self) -> bool {
        self.items.first().is_some_and(|item| item.section == PromptSection::Tools)
    }

    /// The last one may be short.
    pub fn blocks(&self, item: &PromptItem) -> &[TextBlock] {
        &self.blocks[item.first_block as usize..]
            [..(item.text_bytes as usize).div_ceil(BLOCK_BYTES)]
    }

    /// Where a block begins in the item's decoded text.
    pub fn offset_of(&self, item: &PromptItem, block: usize) -> u64 {
        let earlier = self.blocks(item).iter().take(block);
        earlier.map(|block| BLOCK_BYTES as u64 - u64::from(block.escapes)).sum()
    }

    /// This prompt as a model reads it after `earlier`, whose messages the server has stored. A
    /// system prompt among those still applies, and one among the new messages follows them.
    pub fn continuing(&self, earlier: &Self) -> Self {
        let mut digest = self.clone();
        for item in digest.items.iter_mut().filter(|item| item.is_message) {
            item.section = PromptSection::Messages;
        }
        for item in earlier.section(PromptSection::System).iter().filter(|item| item.is_message) {
            digest.items.push(PromptItem { first_block: digest.blocks.len() as u32, ..*item });
            digest.blocks.extend_from_slice(earlier.blocks(item));
        }
        digest.sort();
        digest
    }

    fn sort(&mut self) {
        self.items.sort_by_key(|item| (item.section, item.is_message));
    }

    pub fn heap_bytes(&self) -> usize {
        self.items.capacity() * size_of::<PromptItem>()
            + self.blocks.capacity() * size_of::<TextBlock>()
    }
}

pub fn hash_bytes(bytes: &[u8]) -> u64 {
    rapidhash_v3(bytes)
}

/// The hash of `earlier` followed by `next`.
pub fn chain(earlier: u64, next: u64) -> u64 {
    hash_bytes(&(u128::from(earlier) << 64 | u128::from(next)).to_le_bytes())
}

pub fn chain_of(items: &[PromptItem]) -> u64 {
    items.iter().fold(0, |hash, item| chain(hash, item.hash))
}

pub fn weight_of(items: &[PromptItem]) -> u64 {
    items.iter().map(|item| u64::from(item.weight)).sum()
}
