//! A prompt as a chain of hashes, in which each link stands for all that comes before it.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::digest::{
    BLOCK_BYTES, PromptDigest, PromptItem, PromptSection, Role, chain, chain_of, hash_bytes,
    weight_of,
};

/// No server heeds more.
const MAX_MARKERS: usize = 4;

/// The start of a prompt, up to the end of a block or an item.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    pub hash: u64,
    pub weight: u64,
}

/// What is kept of a prompt in order to compare the next turn with it.
#[derive(Clone)]
pub struct PromptSummary {
    pub digest: Arc<PromptDigest>,
    /// The hash of the model and the cache namespace.
    pub model: u64,
    /// The end of the tools and the system prompt, which together are called the preamble.
    pub preamble: Checkpoint,
    pub end: Checkpoint,
    /// The body held only the newest messages.
    pub is_partial: bool,
}

/// The messages that the server holds, and adds to those in the body.
#[derive(Clone, Copy)]
pub enum StoredHistory<'a> {
    None,
    After(&'a PromptSummary),
    /// With a number that no other request has.
    Unknown(u64),
}

pub struct Outline {
    pub summary: PromptSummary,
    /// Shortest first.
    pub checkpoints: Vec<Checkpoint>,
    /// The last checkpoint before each of its last few cache markers, shortest first.
    pub markers: SmallVec<[Checkpoint; MAX_MARKERS]>,
}

pub fn hash_model(model: Option<&str>) -> u64 {
    hash_bytes(model.unwrap_or_default().as_bytes())
}

impl Outline {
    pub fn new(digest: Arc<PromptDigest>, model: Option<&str>, history: StoredHistory) -> Self {
        let model = chain(hash_model(model), digest.namespace);
        let mut checkpoints = Vec::with_capacity(digest.items().len());
        let start = Checkpoint { hash: model, weight: 0 };
        let preamble = extend(&mut checkpoints, start, &digest, preamble_of(&digest));
        let stored = match history {
            StoredHistory::None => None,
            StoredHistory::After(earlier) if earlier.preamble.hash == preamble.hash => {
                Some(earlier.end)
            }
            StoredHistory::After(earlier) => Some(Checkpoint {
                hash: chain(preamble.hash, earlier.end.hash),
                weight: preamble.weight + earlier.end.weight - earlier.preamble.weight,
            }),
            StoredHistory::Unknown(unique) => {
                Some(Checkpoint { hash: chain(preamble.hash, unique), ..preamble })
            }
        };
        checkpoints.extend(stored);
        let end = extend(&mut checkpoints, stored.unwrap_or(preamble), &digest, digest.messages());
        checkpoints.shrink_to_fit();
        let is_partial = stored.is_some();
        let markers =
            markers(&checkpoints, &digest, stored.unwrap_or(preamble).weight - preamble.weight);
        Self {
            summary: PromptSummary { digest, model, preamble, end, is_partial },
            checkpoints,
            markers,
        }
    }
}

fn extend(
    checkpoints: &mut Vec<Checkpoint>,
    mut last: Checkpoint,
    digest: &PromptDigest,
    items: &[PromptItem],
) -> Checkpoint {
    for item in items {
        // Templates put a message's role and reasoning before its text.
        let mut within = Checkpoint { hash: chain(last.hash, item.attributes_hash), ..last };
        for block in &digest.blocks(item)[..item.text_bytes as usize / BLOCK_BYTES] {
            within.hash = chain(within.hash, block.hash);
            within.weight += BLOCK_BYTES as u64;
            checkpoints.push(within);
        }
        last.hash = chain(last.hash, item.hash);
        last.weight += u64::from(item.weight);
        checkpoints.push(last);
    }
    last
}

/// `stored` is the weight of the history that the server puts before the messages.
fn markers(
    checkpoints: &[Checkpoint],
    digest: &PromptDigest,
    stored: u64,
) -> SmallVec<[Checkpoint; MAX_MARKERS]> {
    let (mut markers, mut start) = (SmallVec::new(), 0);
    for item in digest.items() {
        if item.marked_weight > 0 {
            let history = if item.section == PromptSection::Messages { stored } else { 0 };
            let weight = start + history + u64::from(item.marked_weight);
            if markers.len() == MAX_MARKERS {
                markers.remove(0);
            }
            let within = checkpoints.partition_point(|it| it.weight <= weight);
            markers.extend(checkpoints[..within].last().copied());
        }
        start += u64::from(item.weight);
    }
    markers
}

pub fn preamble_of(digest: &PromptDigest) -> &[PromptItem] {
    &digest.items()[..digest.items().len() - digest.messages().len()]
}

/// The positions at which an assistant's turn begins, last first. An earlier request of the
/// conversation ended just before each.
pub fn assistant_turns(messages: &[PromptItem]) -> impl Iterator<Item = usize> {
    let is_assistant = |at: usize| messages[at].role == Role::Assistant;
    (1..messages.len()).rev().filter(move |&at| is_assistant(at) && !is_assistant(at - 1))
}

/// The hash of the first `n` messages, at index `n`.
pub fn conversation_hashes(messages: &[PromptItem]) -> Vec<u64> {
    let hashes = messages.iter().scan(0, |hash, message| {
        *hash = chain(*hash, message.hash);
        Some(*hash)
    });
    std::iter::once(0).chain(hashes).collect()
}

impl PromptSummary {
    pub fn hash_of(&self, section: PromptSection) -> u64 {
        chain_of(self.digest.section(section))
    }

    /// Templates differ in whether tools or the system prompt come first. A match that ends among
    /// the two may therefore be no prefix at all to the server.
    pub fn is_order_certain(&self, matched_weight: u64) -> bool {
        let tools = weight_of(self.digest.section(PromptSection::Tools));
        matched_weight >= self.preamble.weight || tools == 0 || tools == self.preamble.weight
    }
}
