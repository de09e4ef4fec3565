//! Reads a request's prompt into a digest as the body passes.
//!
//! [`layout`] says where an API keeps its prompt. Within a message, one reader serves all APIs.

mod ids;
mod layout;
#[cfg(test)]
mod tests;
mod visitor;

use self::visitor::PromptVisitor;
use crate::digest::ConversationFacts;
use crate::record::Api;
use crate::tap::{JsonWalker, MemoryReservation};

/// A digest up to this size, which serves about 100 KB of prompt, is part of a request's fixed cost.
const UNCHARGED_BYTES: usize = 8 << 10;

pub struct PromptReader {
    walker: JsonWalker,
    visitor: PromptVisitor,
    charged: usize,
}

impl PromptReader {
    /// Unless it is to `hash` the prompt, it reads only the ids, and cuts them to `max_id` bytes.
    pub fn new(api: Api, hash: bool, max_id: usize) -> Self {
        let mut visitor = PromptVisitor::new(layout::layout_of(api), max_id);
        if !hash {
            visitor.builder.abandon();
        }
        Self { walker: JsonWalker::default(), visitor, charged: UNCHARGED_BYTES }
    }

    /// A large digest is charged to `memory`, and is given up if it does not fit.
    pub fn feed(&mut self, bytes: &[u8], memory: &mut MemoryReservation) {
        self.walker.feed(bytes, &mut self.visitor);
        let builder = &mut self.visitor.builder;
        let growth = builder.heap_bytes().saturating_sub(self.charged);
        if !builder.is_abandoned() && memory.take(growth) {
            self.charged += growth;
        } else {
            builder.is_over_limit |= !builder.is_abandoned();
            builder.abandon();
            memory
                .give_back(std::mem::replace(&mut self.charged, UNCHARGED_BYTES) - UNCHARGED_BYTES);
        }
    }

    pub fn finish(&mut self) -> ConversationFacts {
        let digest = self.visitor.builder.finish().filter(|_| self.walker.is_complete());
        ConversationFacts {
            digest,
            is_over_limit: self.visitor.builder.is_over_limit,
            media: self.visitor.media,
            ..std::mem::take(&mut self.visitor.ids).into_facts()
        }
    }
}

/// Reads a body that is at hand as a whole.
#[cfg(test)]
pub fn read_whole_prompt(api: Api, body: &[u8]) -> ConversationFacts {
    let memory = &mut MemoryReservation::new(crate::tap::MemoryBudget::new(1 << 30, 1 << 30));
    let mut reader = PromptReader::new(api, true, 128);
    reader.feed(body, memory);
    reader.finish()
}
