//! Tells one API key from another, since a hosted service may keep a cache for each.

use std::hash::{BuildHasher, RandomState};

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName};

static KEY_HEADERS: [HeaderName; 4] = [
    AUTHORIZATION,
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("api-key"),
    HeaderName::from_static("x-goog-api-key"),
];

/// Its key is random and its hashes stay in memory, so they say nothing of a credential.
#[derive(Default)]
pub struct CredentialHasher(RandomState);

impl CredentialHasher {
    pub fn hash(&self, headers: &HeaderMap) -> u32 {
        let Some(value) = KEY_HEADERS.iter().find_map(|name| headers.get(name)) else { return 0 };
        // In AWS's signature, all that follows the key's id differs from one request to the next.
        let is_signed = value.as_bytes().starts_with(b"AWS4-");
        let key = value.as_bytes().split(|&byte| is_signed && byte == b'/').next();
        self.0.hash_one(key) as u32
    }
}
