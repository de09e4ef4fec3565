//! What each path answers.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_SECURITY_POLICY, CONTENT_TYPE, VARY,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, request};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use tokio::sync::Semaphore;

use super::query::{ViewQuery, parameter};
use super::scrape::{ScrapeHandler, ScrapeResponse};
use super::view::PageView;
use super::{Admin, upstream_health};
use crate::lag::STUCK_AFTER;
use crate::throttle::Throttle;

type PageResponse = Response<BoxBody<Bytes, io::Error>>;

const TEXT: &str = "text/plain; charset=utf-8";
const STYLE: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($file:literal, $media_type:expr) => {
        (concat!("/page/", $file), $media_type, include_str!(concat!("page/", $file)))
    };
}

/// Path, media type and content.
const ASSETS: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    asset!("icon.svg", "image/svg+xml"),
    asset!("theme.css", STYLE),
    asset!("page.css", STYLE),
    asset!("cache.js", SCRIPT),
    asset!("chart.js", SCRIPT),
    asset!("choices.js", SCRIPT),
    asset!("detail.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("empty.js", SCRIPT),
    asset!("figures.js", SCRIPT),
    asset!("findings.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("lists.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("parts.js", SCRIPT),
    asset!("problems.js", SCRIPT),
    asset!("unmeasured.js", SCRIPT),
    asset!("rows.js", SCRIPT),
    asset!("session.js", SCRIPT),
    asset!("shares.js", SCRIPT),
    asset!("timeline.js", SCRIPT),
    asset!("waterfall.js", SCRIPT),
];

/// Even if a client's text became markup, it could neither run nor load anything.
const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'";

/// After a view, the next waits this many times as long as it took. However many people watch,
/// they get a tenth of one core between them.
const COOLDOWN_FACTOR: u32 = 9;
/// On a starved machine a view takes long without costing more.
const MAX_COOLDOWN: Duration = Duration::from_millis(500);

pub struct AdminRoutes {
    admin: Arc<Admin>,
    scrapes: ScrapeHandler,
    /// One permit, apart from the scrapes' own, so that viewers never delay a scrape.
    views: Arc<Semaphore>,
}

impl AdminRoutes {
    pub fn new(admin: Arc<Admin>) -> Self {
        let scrapes = ScrapeHandler::new(admin.metrics.clone());
        Self { admin, scrapes, views: Arc::new(Semaphore::new(1)) }
    }

    pub async fn respond(&self, head: &request::Parts) -> PageResponse {
        let request::Parts { method, uri, headers, .. } = head;
        if !matches!(*method, Method::GET | Method::HEAD) {
            let mut rejection = reply(StatusCode::METHOD_NOT_ALLOWED, TEXT, WRONG_ADDRESS);
            rejection.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return rejection;
        }
        let query = uri.query().unwrap_or("");
        let rendered = match uri.path() {
            "/healthz" => return self.liveness(),
            "/healthz/upstream" => {
                let proxy = parameter(query, "proxy");
                let (status, text) = upstream_health::check(&self.admin, proxy.as_deref());
                return reply(status, TEXT, text);
            }
            "/readyz" if self.admin.ready.load(Relaxed) => {
                return reply(StatusCode::OK, TEXT, "ready\n");
            }
            "/readyz" => return reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, "not ready\n"),
            "/metrics" => self.metrics(headers).await,
            path if is_page_data(path) && !self.admin.hosts.allow(headers) => {
                return reject_host();
            }
            "/page/view.json" => self.view(ViewQuery::parse(query)).await,
            path => Some(match ASSETS.iter().find(|asset| asset.0 == path) {
                Some(&(_, media_type, content)) => reply(StatusCode::OK, media_type, content),
                None => reply(StatusCode::NOT_FOUND, TEXT, WRONG_ADDRESS),
            }),
        };
        rendered.unwrap_or_else(|| reply(StatusCode::INTERNAL_SERVER_ERROR, TEXT, "failed\n"))
    }

    fn liveness(&self) -> PageResponse {
        let Some(thread) = self.admin.lag.stuck_thread(Instant::now()) else {
            return reply(StatusCode::OK, TEXT, "ok\n");
        };
        let why = format!("forwarding thread {thread} has started no task for {STUCK_AFTER:?}\n");
        reply(StatusCode::SERVICE_UNAVAILABLE, TEXT, why)
    }

    async fn metrics(&self, headers: &HeaderMap) -> Option<PageResponse> {
        let ScrapeResponse { media_type, gzip, body } = self.scrapes.respond(headers).await?;
        let mut response = reply(StatusCode::OK, media_type, "").map(|_| body.boxed());
        response.headers_mut().insert(VARY, HeaderValue::from_static("accept, accept-encoding"));
        if gzip {
            response.headers_mut().insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Some(response)
    }

    async fn view(&self, query: ViewQuery) -> Option<PageResponse> {
        let permit = self.views.clone().acquire_owned().await.ok()?;
        let admin = self.admin.clone();
        let work = tokio::task::spawn_blocking(move || {
            let started = Instant::now();
            let body = serde_json::to_vec(&PageView::new(&admin, &query, started));
            let cooldown = (started.elapsed() * COOLDOWN_FACTOR).min(MAX_COOLDOWN);
            tokio::spawn(async move {
                tokio::time::sleep(cooldown).await;
                drop(permit);
            });
            body
        });
        Some(reply(StatusCode::OK, "application/json", work.await.ok()?.ok()?))
    }
}

fn is_page_data(path: &str) -> bool {
    path.starts_with("/page/") && path.ends_with(".json")
}

fn reject_host() -> PageResponse {
    const WHY: &str = "the live page was requested under a host name that is not allowed; use \
                       localhost, or add the name to `admin_hosts` in the configuration file";
    static WARNING: Throttle = Throttle::new(Duration::from_secs(60));
    if WARNING.allow() {
        tracing::warn!("{WHY}");
    }
    reply(StatusCode::FORBIDDEN, TEXT, format!("{WHY}\n"))
}

const WRONG_ADDRESS: &str = "This is streamtap's admin address. It serves GET /, /metrics, \
                             /healthz, /healthz/upstream and /readyz.\n\
                             Send inference requests to the proxy's address.\n";

fn reply(status: StatusCode, media_type: &'static str, body: impl Into<Bytes>) -> PageResponse {
    let mut response =
        Response::new(Full::new(body.into()).map_err(|never| match never {}).boxed());
    *response.status_mut() = status;
    for (name, value) in [
        (CONTENT_TYPE, media_type),
        (CACHE_CONTROL, "no-store"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CONTENT_SECURITY_POLICY, SECURITY_POLICY),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
