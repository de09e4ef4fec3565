//! The session that a request's headers name. Nothing that names a person or a device is read.

use std::sync::Arc;

use ahash::AHashSet;
use http::{HeaderMap, HeaderName, header};
use percent_encoding::percent_decode;

use crate::config::Settings;
use crate::digest::SessionClaim;
use crate::record::SessionSource;
use crate::secrets::as_id;
use crate::text::clip;

/// The headers in which well-known clients and gateways send a session's id, by precedence.
static SESSION_HEADERS: [KnownHeader; 12] = [
    // Claude Code
    KnownHeader::new("x-claude-code-session-id"),
    // Codex, and its earlier versions
    KnownHeader::new("session-id"),
    KnownHeader::new("session_id"),
    KnownHeader::new("conversation_id"),
    // OpenCode
    KnownHeader::new("x-session-id").with_parent("x-parent-session-id"),
    KnownHeader::new("x-opencode-session").with_parent("x-parent-session-id"),
    KnownHeader::new("x-openwebui-chat-id"),
    KnownHeader::new("x-dynamo-session-id").with_parent("x-dynamo-parent-session-id"),
    KnownHeader::new("x-litellm-session-id"),
    KnownHeader::new("x-litellm-trace-id"),
    KnownHeader::new("x-conversation-id"),
    // Most other senders put a request's id here.
    KnownHeader::new("x-correlation-id").only_from("aiperf"),
];

static THREAD_HEADERS: [HeaderName; 3] = [
    HeaderName::from_static("x-claude-code-agent-id"),
    HeaderName::from_static("thread-id"),
    HeaderName::from_static("x-openai-subagent"),
];

static BAGGAGE: HeaderName = HeaderName::from_static("baggage");

struct KnownHeader {
    name: HeaderName,
    /// A subagent sends an id of its own, and its session's in this header.
    parent: Option<&'static str>,
    /// The start of the only `User-Agent` for which this header is a session's id.
    only_from: Option<&'static str>,
}

impl KnownHeader {
    const fn new(name: &'static str) -> Self {
        Self { name: HeaderName::from_static(name), parent: None, only_from: None }
    }

    const fn with_parent(mut self, parent: &'static str) -> Self {
        self.parent = Some(parent);
        self
    }

    const fn only_from(mut self, client: &'static str) -> Self {
        self.only_from = Some(client);
        self
    }

    fn applies(&self, headers: &HeaderMap) -> bool {
        self.only_from.is_none_or(|client| {
            let agent = headers.get(header::USER_AGENT);
            agent.is_some_and(|agent| agent.as_bytes().starts_with(client.as_bytes()))
        })
    }
}

/// The configured headers, which come before the well-known ones.
pub struct SessionHeaders {
    sessions: Vec<HeaderName>,
    threads: Vec<HeaderName>,
    /// All that can hold a session's id. Most requests have none, and are spared looking for each.
    candidates: AHashSet<HeaderName>,
    max_id: usize,
}

impl SessionHeaders {
    pub fn new(Settings { measure, limits, .. }: &Settings) -> Self {
        let known = SESSION_HEADERS.iter().map(|header| &header.name).chain([&BAGGAGE]);
        Self {
            candidates: known.chain(&measure.session_headers).cloned().collect(),
            sessions: measure.session_headers.clone(),
            threads: measure.thread_headers.clone(),
            max_id: limits.label_length,
        }
    }

    pub fn claim(&self, headers: &HeaderMap) -> Option<SessionClaim> {
        headers.keys().find(|&name| self.candidates.contains(name))?;
        let id = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes);
            as_id(&text).map(|id| Arc::from(clip(id, self.max_id)))
        };
        let value = |name: &str| id(headers.get(name)?.as_bytes());
        let configured = self.sessions.iter().find_map(|name| value(name.as_str()));
        let known = || {
            SESSION_HEADERS.iter().find_map(|header| {
                let own = id(headers.get(&header.name)?.as_bytes())
                    .filter(|_| header.applies(headers))?;
                Some(match header.parent.and_then(value) {
                    Some(parent) => (parent, Some(own)),
                    None => (own, None),
                })
            })
        };
        let ((id, subagent), source): ((Arc<str>, _), _) =
            match configured.map(|id| (id, None)).or_else(known) {
                Some(found) => (found, SessionSource::Header),
                None => ((id(&baggage_session(headers)?)?, None), SessionSource::Baggage),
            };
        // Codex gives its main thread the session's id.
        let thread_headers = self.threads.iter().chain(&THREAD_HEADERS);
        let mut threads = thread_headers.filter_map(|name| value(name.as_str())).chain(subagent);
        Some(SessionClaim {
            thread: threads.find(|thread| *thread != id),
            id,
            source,
            // Claude Code may ask for a title before its first turn.
            main_line_has_tools: headers.get("x-app").is_some_and(|app| app == "cli"),
        })
    }
}

/// W3C Baggage is a list of `key=value;properties`, with percent-encoded values.
fn baggage_session(headers: &HeaderMap) -> Option<Vec<u8>> {
    let lists = headers.get_all(&BAGGAGE).into_iter().filter_map(|list| list.to_str().ok());
    lists.flat_map(|list| list.split(',')).find_map(|member| {
        let (key, value) = member.split(';').next()?.split_once('=')?;
        (key.trim() == "session.id").then(|| percent_decode(value.trim().as_bytes()).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&'static str, &str)]) -> Option<String> {
        let mut settings = Settings::default();
        settings.measure.session_headers = vec![HeaderName::from_static("x-run")];
        settings.measure.thread_headers = vec![HeaderName::from_static("x-step")];
        settings.limits.label_length = 8;
        let pairs =
            pairs.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let found = SessionHeaders::new(&settings).claim(&pairs.collect())?;
        Some(format!("{} {} {}", found.source, found.id, found.thread.as_deref().unwrap_or("-")))
    }

    #[test]
    fn each_client_s_session_and_thread_are_read() {
        let cases: [(&[_], _); 9] = [
            (&[("x-claude-code-session-id", "s"), ("x-claude-code-agent-id", "a")], "header s a"),
            (&[("session-id", "s"), ("thread-id", "s")], "header s -"),
            (
                &[("session-id", "s"), ("thread-id", "s"), ("x-openai-subagent", "review")],
                "header s review",
            ),
            (&[("x-session-id", "child"), ("x-parent-session-id", "s")], "header s child"),
            (&[("x-correlation-id", "c"), ("user-agent", "aiperf/0.13.0")], "header c -"),
            (&[("session-id", "s"), ("x-run", " r "), ("x-step", "t")], "header r t"),
            (&[("baggage", "user.id=u, session.id = a%2Fb;p=1")], "baggage a/b -"),
            (&[("baggage", "session.id=b"), ("session-id", "s")], "header s -"),
            (&[("session-id", "0123456789")], "header 01234567 -"),
        ];
        for (headers, expected) in cases {
            assert_eq!(read(headers).as_deref(), Some(expected), "{headers:?}");
        }
    }

    #[test]
    fn people_devices_and_request_ids_are_no_sessions() {
        let headers = [
            ("x-openwebui-user-id", "u"),
            ("x-correlation-id", "c"),
            ("baggage", "user.id=u,my.session.id=x"),
            ("x-session-id", ""),
            ("thread-id", "t"),
        ];
        assert_eq!(read(&headers), None);
    }
}
