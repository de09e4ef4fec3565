//! Numbers the blocks of prompts, so that prompts with a common prefix begin with the same ids.
//!
//! A prompt is stored as a link to an earlier one and a range of new ids, so its size does not
//! depend on its length. The ids are dense from 0 and say nothing about any content.

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct PromptId(u32);

/// The prompt that first had a block, and the block's position in it.
pub type BlockId = (PromptId, u32);

pub struct Prompt {
    /// It always shares fewer blocks with its own parent than this prompt shares with it.
    parent: Option<PromptId>,
    /// How many ancestors it has, and one of them. These are Myers's jump pointers, with which any
    /// ancestor is a logarithmic number of steps away.
    depth: u32,
    jump: PromptId,
    shared_blocks: u32,
    /// How many of its blocks appear in the trace.
    used_blocks: u32,
    first_new_id: u64,
}

#[derive(Default)]
pub struct PrefixTree {
    prompts: Vec<Prompt>,
}

impl std::ops::Index<PromptId> for PrefixTree {
    type Output = Prompt;

    fn index(&self, id: PromptId) -> &Prompt {
        &self.prompts[id.0 as usize]
    }
}

impl PrefixTree {
    /// Adds a prompt that begins with some blocks of an earlier one. `blocks` is 0 for a prompt
    /// that is not in the trace, and only links others.
    pub fn add(&mut self, shared: Option<(PromptId, u32)>, blocks: u32) -> PromptId {
        let (parent, shared_blocks) = shared.filter(|&(_, count)| count > 0).unzip();
        let shared_blocks = shared_blocks.unwrap_or(0);
        let parent = parent.map(|id| self.block(id, shared_blocks - 1).0);
        let id = PromptId(self.prompts.len() as u32);
        let (depth, jump) = parent.map_or((0, id), |parent| {
            let (own, next) = (&self[parent], &self[self[parent].jump]);
            let is_even = own.depth - next.depth == next.depth - self[next.jump].depth;
            (own.depth + 1, if is_even { next.jump } else { parent })
        });
        let (used_blocks, first_new_id) = (blocks, 0);
        self.prompts.push(Prompt { parent, depth, jump, shared_blocks, used_blocks, first_new_id });
        id
    }

    /// The nearest ancestor, or the prompt itself, that is not `is_below` what is sought.
    fn climb(&self, mut id: PromptId, is_below: impl Fn(&Prompt) -> bool) -> PromptId {
        while let Some(parent) = self[id].parent.filter(|_| is_below(&self[id])) {
            id = if is_below(&self[self[id].jump]) { self[id].jump } else { parent };
        }
        id
    }

    pub fn block(&self, id: PromptId, position: u32) -> BlockId {
        (self.climb(id, |prompt| prompt.shared_blocks > position), position)
    }

    /// Where two prompts part, supposing that neither ends before that.
    pub fn common_blocks(&self, a: PromptId, b: PromptId) -> u32 {
        let (mut a, mut b) = if self[a].depth >= self[b].depth { (a, b) } else { (b, a) };
        let depth = self[b].depth;
        let child = self.climb(a, |prompt| prompt.depth > depth + 1);
        a = self.climb(child, |prompt| prompt.depth > depth);
        if a == b {
            return if child == b { u32::MAX } else { self[child].shared_blocks };
        }
        while let Some(parents) = self[a].parent.zip(self[b].parent).filter(|(a, b)| a != b) {
            let jumps = (self[a].jump, self[b].jump);
            (a, b) = if jumps.0 != jumps.1 { jumps } else { parents };
        }
        self[a].shared_blocks.min(self[b].shared_blocks)
    }

    /// Call it once, after the last `add`.
    pub fn assign_ids(&mut self) {
        for index in (0..self.prompts.len()).rev() {
            let Prompt { parent, shared_blocks, used_blocks, .. } = self.prompts[index];
            if let Some(parent) = parent.map(|id| &mut self.prompts[id.0 as usize]) {
                parent.used_blocks = parent.used_blocks.max(shared_blocks.min(used_blocks));
            }
        }
        let mut next_id = 0;
        for prompt in &mut self.prompts {
            prompt.first_new_id = next_id;
            next_id += u64::from(prompt.used_blocks.saturating_sub(prompt.shared_blocks));
        }
    }

    pub fn shared_blocks(&self, id: PromptId) -> u32 {
        self[id].shared_blocks
    }

    /// The ids of a prompt's first `blocks` blocks.
    pub fn block_ids(&self, id: PromptId, blocks: u32) -> Vec<u64> {
        let mut ids = Vec::with_capacity(blocks as usize);
        let (mut next, mut end) = (Some(id), blocks);
        while let Some(prompt) = next.map(|id| &self[id]) {
            let own = u64::from(end.saturating_sub(prompt.shared_blocks));
            ids.extend((prompt.first_new_id..prompt.first_new_id + own).rev());
            (next, end) = (prompt.parent, end.min(prompt.shared_blocks));
        }
        ids.reverse();
        ids
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prompts_share_ids_through_one_that_is_not_in_the_trace() {
        let mut tree = PrefixTree::default();
        let first = tree.add(None, 3);
        let hidden = tree.add(Some((first, 2)), 0);
        let long = tree.add(Some((hidden, 4)), 5);
        let sibling = tree.add(Some((hidden, 3)), 4);
        let short = tree.add(Some((long, 1)), 2);
        tree.assign_ids();
        let ids =
            [(first, 3), (long, 5), (sibling, 4), (short, 2)].map(|(id, n)| tree.block_ids(id, n));
        assert_eq!(ids, [&[0, 1, 2][..], &[0, 1, 3, 4, 5], &[0, 1, 3, 6], &[0, 7]]);
    }
}
