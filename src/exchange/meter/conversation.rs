//! Gathers what a request's headers and body say about its prompt and its conversation.

use http::HeaderMap;

use super::MeterConfig;
use crate::dialect::PromptReader;
use crate::digest::{ConversationFacts, SessionClaim};
use crate::record::{Api, Features};
use crate::tap::MemoryReservation;

pub struct ConversationScan {
    /// Its buffers are freed once the body has passed.
    reader: Option<Box<PromptReader>>,
    from_headers: Option<SessionClaim>,
    credential: u32,
    media: Features,
    /// Covers the digest, which the analysis holds for as long as the request is open.
    memory: MemoryReservation,
}

impl ConversationScan {
    pub fn new(api: Api, headers: &HeaderMap, config: &MeterConfig) -> Self {
        Self {
            reader: Some(Box::new(PromptReader::new(
                api,
                config.hashes_prompts,
                config.label_length,
            ))),
            from_headers: config.session_headers.claim(headers),
            credential: config.credentials.hash(headers),
            media: Features::default(),
            memory: config.reserve_memory(),
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        if let Some(reader) = &mut self.reader {
            reader.feed(bytes, &mut self.memory);
        }
    }

    /// The kinds of media in the prompt.
    pub fn media(&mut self) -> Features {
        self.take();
        self.media
    }

    /// A body that has not ended by now yields no digest.
    pub fn take(&mut self) -> ConversationFacts {
        let mut facts = self.reader.take().map(|mut reader| reader.finish()).unwrap_or_default();
        facts.credential = self.credential;
        self.media.extend(facts.media.iter());
        if let Some(mut claim) = self.from_headers.take() {
            // Over a WebSocket, the headers serve many requests and the body names the thread.
            let in_body = facts.session.take().filter(|in_body| in_body.id == claim.id);
            claim.thread = claim.thread.or(in_body.and_then(|in_body| in_body.thread));
            facts.session = Some(claim);
        }
        facts
    }
}
