//! What a request says beside its prompt that bears on the prefix cache.

use crate::record::MissReason::{self, *};

/// The settings whose change can void a cached prefix. A server puts the first few into the prompt
/// itself, and only hosted APIs heed the others.
const SETTINGS: [MissReason; 8] = [
    Reasoning,
    TemplateArguments,
    ToolChoice,
    BillingHeader,
    OutputFormat,
    Verbosity,
    CacheKey,
    ServiceTier,
];
const SETTINGS_IN_PROMPT: usize = 4;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct CacheSettings {
    hashes: [u32; SETTINGS.len()],
    /// The server is asked to put a cache marker at the prompt's end, or not to.
    pub marks_end: Option<bool>,
    /// The parameter that turns the cache off.
    pub opt_out: Option<MissReason>,
}

impl CacheSettings {
    /// The order in which a setting's values are added does not count.
    pub fn add(&mut self, setting: MissReason, hash: u64) {
        if let Some(at) = SETTINGS.iter().position(|&it| it == setting) {
            self.hashes[at] = self.hashes[at].wrapping_add(hash as u32);
        }
    }

    pub fn changed_since(&self, earlier: &Self, is_self_hosted: bool) -> Option<MissReason> {
        let heeded = if is_self_hosted { SETTINGS_IN_PROMPT } else { SETTINGS.len() };
        (0..heeded).find(|&at| self.hashes[at] != earlier.hashes[at]).map(|at| SETTINGS[at])
    }
}
