//! A request that is not measured. It is counted, and pointed out if it looks like inference.

use std::sync::Arc;
use std::time::Instant;

use http::header::UPGRADE;
use http::{Method, StatusCode, request, response};

use super::ObserverFactory;
use super::inference::contain;
use super::meter::bare;
use super::offload::OffloadingObserver;
use super::websocket::WebSocketObserver;
use crate::dialect::{RequestProbe, is_known_not_to_be_inference};
use crate::logging::HINT_TARGET;
use crate::proxy::{ExchangeEnd, Observer, TunnelObserver};
use crate::record::Api;
use crate::tap::{Framing, MemoryReservation};

pub struct PassthroughObserver {
    factory: Arc<ObserverFactory>,
    status: Option<u16>,
    suspect: Option<Box<UnknownPost>>,
    /// Of a WebSocket that will carry the Responses API.
    handshake: Option<Box<request::Parts>>,
}

struct UnknownPost {
    path: String,
    probe: RequestProbe,
    memory: MemoryReservation,
    streams: bool,
}

impl PassthroughObserver {
    pub fn new(factory: Arc<ObserverFactory>, head: &request::Parts) -> Self {
        let (config, path) = (&factory.shared.config, bare(head.uri.path()));
        let suspect =
            (head.method == Method::POST && !is_known_not_to_be_inference(path)).then(|| {
                let (probe, memory) = (RequestProbe::new(&head.headers), config.reserve_memory());
                Box::new(UnknownPost { path: path.to_owned(), probe, memory, streams: false })
            });
        let upgrade = head.headers.get(UPGRADE).map(|protocol| protocol.as_bytes().trim_ascii());
        let carries_responses = upgrade.is_some_and(|it| it.eq_ignore_ascii_case(b"websocket"))
            && config.api(&Method::POST, path) == Some(Api::OpenAiResponses);
        let handshake = carries_responses.then(|| Box::new(WebSocketObserver::handshake(head)));
        Self { factory, status: None, suspect, handshake }
    }

    /// Runs one step of the probe, which is dropped if it panics.
    pub(super) fn probe<T>(
        &mut self,
        step: impl FnOnce(&mut RequestProbe, &mut MemoryReservation) -> T,
    ) -> Option<T> {
        let post = self.suspect.as_mut()?;
        let result = contain(|| step(&mut post.probe, &mut post.memory));
        self.suspect.take_if(|_| result.is_none());
        result
    }
}

impl Observer for PassthroughObserver {
    fn request_data(&mut self, bytes: &[u8]) {
        self.probe(|probe, memory| probe.feed(bytes, memory));
    }

    fn response_head(&mut self, _at: Instant, head: &response::Parts) {
        self.status = Some(head.status.as_u16());
        self.suspect.take_if(|_| !head.status.is_success());
        if let Some(post) = &mut self.suspect {
            post.streams = Framing::declared(&head.headers).is_some();
        }
    }

    fn tunnel(&mut self, head: &response::Parts) -> Option<Box<dyn TunnelObserver>> {
        let request =
            self.handshake.take().filter(|_| head.status == StatusCode::SWITCHING_PROTOCOLS)?;
        let observer = WebSocketObserver::new(self.factory.clone(), *request, head);
        Some(Box::new(OffloadingObserver::new(observer)))
    }

    fn end(self: Box<Self>, _at: Instant, end: ExchangeEnd) {
        self.factory.warn_of(end);
        let shared = &self.factory.shared;
        if let Some(post) = self.suspect.filter(|_| self.status.is_some())
            && let Some((names_model, likely_api)) = contain(|| post.probe.result())
            && (names_model || post.streams)
            && let Some(new) = shared.live.unmeasured.count(&post.path, likely_api)
        {
            tracing::info!(target: HINT_TARGET, "{}", new.hint());
        }
        shared.exporter.passthrough(self.factory.proxy_index, self.status.or(end.own_status()));
    }
}
