//! Finds where a prompt departs from an earlier one that it otherwise repeats.

use std::collections::HashSet;

use super::outline::{PromptSummary, assistant_turns, preamble_of};
use crate::digest::{BLOCK_BYTES, PromptDigest, PromptItem, PromptSection, Role, chain, weight_of};
use crate::record::{ChangeKind, ChangedIn};

/// The least that must come after a change, unchanged, to show that two prompts share a template.
const MIN_REPEATED_BYTES: u64 = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PromptChange {
    /// `None` in a raw prompt, which has no parts.
    pub place: Option<ChangedIn>,
    pub index: Option<u32>,
    pub offset: Option<u64>,
    pub kind: ChangeKind,
    /// The weight of the start of the prompt that would have been reusable without the change.
    pub unchanged_weight: u64,
}

/// The first item in which two prompts differ. Either prompt may have no item there.
struct Divergence<'a> {
    section: PromptSection,
    position: usize,
    old: &'a [PromptItem],
    new: &'a [PromptItem],
    /// The first block that differs, when both have an item.
    block: usize,
    /// Where that block begins in the item's text.
    offset: u64,
}

/// The change between two turns of one conversation.
pub fn between_turns(old: &PromptSummary, new: &PromptSummary) -> Option<PromptChange> {
    let unchanged_weight = if new.is_partial {
        new.end.weight - weight_of(new.digest.messages())
    } else {
        let repeated = history_length(old.digest.messages(), new.digest.messages());
        new.preamble.weight + weight_of(&new.digest.messages()[..repeated])
    };
    if old.model != new.model {
        // Another cache namespace is deliberate, and no mistake of the application's.
        let (place, kind) = (Some(ChangedIn::Model), ChangeKind::Edited);
        return (old.digest.namespace == new.digest.namespace).then_some(PromptChange {
            place,
            index: None,
            offset: None,
            kind,
            unchanged_weight,
        });
    }
    let at = Divergence::find(&old.digest, &new.digest)?;
    if at.is_in_raw_prompt() {
        return between_templates(old, new);
    }
    let is_history =
        || !old.is_partial && !new.is_partial && at.position < history_length(at.old, at.new);
    (at.section != PromptSection::Messages || is_history()).then(|| at.describe(unchanged_weight))
}

/// How many items at the start of both lists are the same.
fn common_length(old: &[PromptItem], new: &[PromptItem]) -> usize {
    old.iter().zip(new).take_while(|(a, b)| a.hash == b.hash).count()
}

/// How many of the `new` messages stand for the `old` ones. The rest is this turn's own.
fn history_length(old: &[PromptItem], new: &[PromptItem]) -> usize {
    let known: HashSet<_> = old.iter().map(|item| item.hash).collect();
    let answered = assistant_turns(new).next().unwrap_or(0);
    let kept = new.iter().rposition(|item| known.contains(&item.hash)).map_or(0, |at| at + 1);
    // A conversation that shrank to messages it never had was summarised.
    let is_summary = answered == 0 && kept == 0 && new.len() < old.len();
    let common = common_length(old, new);
    if is_summary {
        new.len().saturating_sub(1)
    } else if is_another_question(&old[common..], &new[common..], &known) {
        common
    } else {
        answered.max(kept)
    }
}

/// Whether `new` replaces `old` and does not follow it: it holds no further reply, and most of it
/// is new. So it is with another document before the same closing request or prefill.
fn is_another_question(old: &[PromptItem], new: &[PromptItem], known: &HashSet<u64>) -> bool {
    let is_known = |item: &&PromptItem| known.contains(&item.hash);
    let repeated: u64 = new.iter().filter(is_known).map(|item| u64::from(item.weight)).sum();
    replies(old).eq(replies(new)) && repeated < weight_of(new) / 2
}

/// An assistant's message at the very end is a prefill, and no reply.
fn replies(messages: &[PromptItem]) -> impl Iterator<Item = u64> {
    messages.iter().rev().skip(1).filter(|it| it.role == Role::Assistant).map(|it| it.hash)
}

/// The change between two prompts that have only a template in common, if they have that.
pub fn between_templates(old: &PromptSummary, new: &PromptSummary) -> Option<PromptChange> {
    let at = Divergence::find(&old.digest, &new.digest).filter(|_| old.model == new.model)?;
    let (old_items, new_items) = (template_of(&old.digest), template_of(&new.digest));
    let common = common_length(old_items, new_items);
    let known: HashSet<_> = old_items[common..].iter().map(|item| item.hash).collect();
    let repeated_in = |item: &PromptItem| {
        if known.contains(&item.hash) {
            return u64::from(item.weight);
        }
        let same_place = |it: &&PromptItem| (it.section, it.index) == (item.section, item.index);
        let earlier = old_items.iter().find(same_place);
        earlier.map_or(0, |earlier| repeated_bytes((&old.digest, earlier), (&new.digest, item)))
    };
    let repeated: u64 = new_items[common..].iter().map(repeated_in).sum();
    // The block with the change in it is neither repeated nor new.
    let up_to_change = ((at.block + 1) * BLOCK_BYTES) as u64;
    let changed_item = new_items.get(common).map_or(0, |item| u64::from(item.weight));
    let before = weight_of(&new_items[..common]) + up_to_change.min(changed_item);
    let whole = weight_of(new_items);
    let is_template =
        repeated >= MIN_REPEATED_BYTES && repeated >= whole.saturating_sub(before) / 2;
    is_template.then(|| at.describe((before + repeated).min(whole)))
}

/// The items that many conversations may share. A raw prompt holds its own instructions.
fn template_of(digest: &PromptDigest) -> &[PromptItem] {
    match digest.messages() {
        [only] if only.role == Role::Raw => digest.items(),
        _ => preamble_of(digest),
    }
}

/// Hashes that another prompt with the same template probably has too, wherever the two differ.
pub fn template_keys(prompt: &PromptSummary) -> Vec<u64> {
    let (tools, texts) = {
        let items = template_of(&prompt.digest);
        items.split_at(prompt.digest.section(PromptSection::Tools).len())
    };
    let mut keys = Vec::new();
    if let Some(longest) = texts.iter().max_by_key(|item| item.text_bytes)
        && u64::from(longest.text_bytes) >= MIN_REPEATED_BYTES
    {
        let blocks = prompt.digest.blocks(longest);
        let samples: Vec<_> = blocks.iter().map(|it| it.sample).filter(|&it| it != 0).collect();
        let positions = [1, samples.len() / 2, samples.len().saturating_sub(1)];
        keys.extend(
            positions.into_iter().filter_map(|at| samples.get(at)).map(|&it| u64::from(it)),
        );
        keys.extend(blocks.last().map(|block| block.hash));
    }
    if !tools.is_empty() {
        keys.push(unordered_hash(tools));
    }
    keys.dedup();
    keys.into_iter().map(|key| chain(prompt.model, key)).collect()
}

fn unordered_hash(items: &[PromptItem]) -> u64 {
    items.iter().fold(0, |sum, item| sum.wrapping_add(item.hash))
}

type ItemIn<'a> = (&'a PromptDigest, &'a PromptItem);

/// Estimates the bytes of `new` that follow its first difference from `old`, and are in both.
fn repeated_bytes(old: ItemIn, new: ItemIn) -> u64 {
    let pairs = old.0.blocks(old.1).iter().zip(new.0.blocks(new.1)).enumerate();
    let mut is_alike = false;
    let later = pairs.skip_while(|(_, (a, b))| a.hash == b.hash).skip(1).map(|(at, (a, b))| {
        // Where text was shifted and not sampled, the last block that could be compared stands in.
        if a.hash == b.hash || a.sample != 0 && b.sample != 0 {
            is_alike = a.hash == b.hash || a.sample == b.sample;
        }
        let length = (new.1.text_bytes as usize - at * BLOCK_BYTES).min(BLOCK_BYTES);
        if is_alike { length as u64 } else { 0 }
    });
    later.sum()
}

impl<'a> Divergence<'a> {
    fn find(old_digest: &'a PromptDigest, new_digest: &'a PromptDigest) -> Option<Self> {
        let sections = [PromptSection::Tools, PromptSection::System, PromptSection::Messages];
        sections.into_iter().find_map(|section| {
            let (old, new) = (old_digest.section(section), new_digest.section(section));
            let position = common_length(old, new);
            let block = match (old.get(position), new.get(position)) {
                (None, None) => return None,
                (None, _) | (_, None) if section == PromptSection::Messages => return None,
                (Some(a), Some(b)) if a.attributes_hash == b.attributes_hash => {
                    let blocks = old_digest.blocks(a).iter().zip(new_digest.blocks(b));
                    blocks.take_while(|(a, b)| a.hash == b.hash).count()
                }
                _ => 0,
            };
            let offset = new.get(position).map_or(0, |item| new_digest.offset_of(item, block));
            Some(Self { section, position, old, new, block, offset })
        })
    }

    fn is_in_raw_prompt(&self) -> bool {
        self.new.get(self.position).is_some_and(|item| item.role == Role::Raw)
    }

    fn describe(&self, unchanged_weight: u64) -> PromptChange {
        let kind = self.kind();
        let listed = self.new.get(self.position).or(self.old.get(self.position));
        let place = match self.section {
            _ if self.is_in_raw_prompt() => None,
            PromptSection::Tools => Some(ChangedIn::Tools),
            PromptSection::System => Some(ChangedIn::System),
            PromptSection::Messages => Some(ChangedIn::Message),
        };
        PromptChange {
            place,
            index: place.and(listed).map(|item| item.index),
            offset: Some(if kind == ChangeKind::Edited { self.offset } else { 0 }),
            kind,
            unchanged_weight,
        }
    }

    fn kind(&self) -> ChangeKind {
        let Some((was, old_rest)) = self.old[self.position..].split_first() else {
            return ChangeKind::Added;
        };
        let Some((is, new_rest)) = self.new[self.position..].split_first() else {
            return ChangeKind::Removed;
        };
        let among =
            |item: &PromptItem, rest: &[PromptItem]| rest.iter().any(|it| it.hash == item.hash);
        let rest_is_aligned =
            old_rest.first().zip(new_rest.first()).is_some_and(|(a, b)| a.hash == b.hash);
        match (among(was, new_rest), among(is, old_rest)) {
            _ if was.has_reasoning && !is.has_reasoning && is.role == was.role => {
                ChangeKind::ReasoningRemoved
            }
            (true, true) if self.section != PromptSection::Messages => ChangeKind::Reordered,
            _ if rest_is_aligned => ChangeKind::Edited,
            (_, true) => ChangeKind::Removed,
            (true, false) => ChangeKind::Added,
            (false, false) => ChangeKind::Edited,
        }
    }
}
