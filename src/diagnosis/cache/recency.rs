//! One cache's blocks, from the most recently used to the least. Nothing is ever evicted: a block
//! is in a cache of a given size if fewer blocks than that have been used since.
//!
//! The blocks that one request used last are a run along its prompt. A later request takes over the
//! start of a few such runs, so its cost does not depend on its length.

use std::ops::Range;

use ahash::HashMap;
use smallvec::SmallVec;

use super::tree::{BlockId, PrefixTree, PromptId};

#[derive(Clone, Copy)]
struct Run {
    prompt: PromptId,
    end: u32,
    /// Its position in the order of use.
    slot: u32,
}

/// Blocks of a prompt that the cache has held.
pub struct Found {
    pub blocks: Range<u32>,
    /// How many other blocks were used since the first of them was.
    pub newer: u64,
    run: Run,
}

pub type Lookup = SmallVec<[Found; 4]>;

#[derive(Default)]
pub struct RecencyStack {
    /// By their first blocks.
    runs: HashMap<BlockId, Run>,
    /// A Fenwick tree of the blocks in each slot.
    sums: Vec<u64>,
}

impl RecencyStack {
    /// The longest known start of the prompt's first `blocks` blocks.
    pub fn find(&self, tree: &PrefixTree, prompt: PromptId, blocks: u32) -> Lookup {
        let (mut found, mut start, all) = (Lookup::new(), 0, self.sum_before(self.sums.len()));
        while start < blocks
            && let Some(&run) = self.runs.get(&tree.block(prompt, start))
        {
            let end = tree.common_blocks(prompt, run.prompt).min(run.end).min(blocks);
            let newer = all - self.sum_before(run.slot as usize + 1);
            found.push(Found { blocks: start..end, newer, run });
            start = end;
        }
        found
    }

    /// Makes these blocks the most recent. `found` must be what `find` has just given for them.
    pub fn touch(&mut self, tree: &PrefixTree, prompt: PromptId, blocks: u32, found: &Lookup) {
        for Found { blocks: taken, run, .. } in found {
            self.runs.remove(&tree.block(prompt, taken.start));
            if taken.end < run.end {
                self.runs.insert(tree.block(run.prompt, taken.end), *run);
            }
            let mut index = run.slot as usize;
            while let Some(sum) = self.sums.get_mut(index) {
                *sum -= taken.len() as u64;
                index |= index + 1;
            }
        }
        let slot = self.sums.len();
        let covered = self.sum_before(slot) - self.sum_before(slot & (slot + 1));
        self.sums.push(covered + u64::from(blocks));
        if blocks > 0 {
            self.runs.insert(tree.block(prompt, 0), Run { prompt, end: blocks, slot: slot as u32 });
        }
    }

    fn sum_before(&self, slot: usize) -> u64 {
        let ends = std::iter::successors(Some(slot), |&end| Some(end & end.wrapping_sub(1)));
        ends.take_while(|&end| end > 0).map(|end| self.sums[end - 1]).sum()
    }
}
