//! What the observers of one proxy share: how a record is opened, and where it goes.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use http::header::{AUTHORIZATION, HOST};
use http::{HeaderMap, HeaderName, request};
use jiff::Timestamp;
use smol_str::SmolStr;

use super::{FinishOutput, MeterConfig, MeterWorker, client, rate_limit, trace};
use crate::analysis::AnalysisHandle;
use crate::config::{LabelSource, Settings};
use crate::live::LiveRequests;
use crate::proxy::{ExchangeEnd, FailureKind};
use crate::record::{Api, Record, Transport};
use crate::secrets::{mask, mask_label, mask_name};
use crate::telemetry::Exporter;
use crate::text;
use crate::throttle::Throttle;
use crate::tokenizer::TokenizerWorker;

/// Paths with a model's or a deployment's name in them stay well below this.
const MAX_PATH_BYTES: usize = 1024;

/// What the observers of all proxies share.
pub struct MeasureContext {
    pub settings: Settings,
    pub config: Arc<MeterConfig>,
    pub live: Arc<LiveRequests>,
    pub exporter: Exporter,
    pub analysis: AnalysisHandle,
    pub tokenizer: Option<TokenizerWorker>,
    pub meter_worker: MeterWorker,
}

/// One proxy's view of it.
pub struct ObserverFactory {
    pub(super) shared: Arc<MeasureContext>,
    pub(super) proxy_index: usize,
    /// The position of the first proxy that has the same upstream.
    pub(super) upstream_index: usize,
    upstream: SmolStr,
    pid: u32,
    warned_of_signature: AtomicBool,
    /// One for each kind of failure.
    warnings: [Throttle; FailureKind::COUNT],
}

impl ObserverFactory {
    pub fn new(shared: Arc<MeasureContext>, proxy_index: usize) -> Arc<Self> {
        let warnings = [const { Throttle::new(Duration::from_secs(30)) }; _];
        let proxies = &shared.settings.proxies;
        let upstream_index = shared.settings.upstream_index(proxy_index);
        let (upstream, pid) =
            (proxies[proxy_index].upstream.host_and_port().into(), std::process::id());
        Arc::new(Self {
            shared,
            proxy_index,
            upstream_index,
            upstream,
            pid,
            warned_of_signature: AtomicBool::new(false),
            warnings,
        })
    }

    /// A record with all that the request's head tells.
    pub(super) fn open_record(&self, api: Api, head: &request::Parts, at: Instant) -> Record {
        let settings = &self.shared.settings;
        let now = Timestamp::now();
        let start = now.checked_sub(at.elapsed()).unwrap_or(now);
        let proxy = settings.proxies[self.proxy_index].name.clone().into();
        let mut record = Record::new(api, start, settings.instance.clone().into(), proxy);
        record.context.proxy_index = self.proxy_index;
        let path = settings.proxies[self.proxy_index].upstream.mask_path(head.uri.path());
        record.path = text::clip(&path, MAX_PATH_BYTES).into();
        record.request_id = self.request_id(&head.headers);
        record.pid = Some(self.pid);
        record.upstream = Some(self.upstream.clone());
        record.transport = Some(Transport::Http);
        record.client = client::product(&head.headers).and_then(|it| self.clip(&mask_name(it)));
        record.replica =
            client::data_parallel_rank(&head.headers).map(|it| format!("rank {it}").into());
        record.retry_count = client::retry_count(&head.headers);
        self.read_labels(&mut record, LabelSource::Request, &head.headers);
        if let Some((trace_id, parent)) = trace::caller(&head.headers) {
            (record.trace_id, record.context.parent) = (trace_id, Some(parent));
        }
        record
    }

    /// Adds what the response's headers tell.
    pub(super) fn read_response_headers(&self, record: &mut Record, headers: &HeaderMap) {
        if record.request_id.is_none() {
            record.request_id = self.request_id(headers);
        }
        let name = self.shared.settings.measure.replica_header.as_ref();
        if let Some(server) = name.and_then(|name| self.header_text(headers, name, mask)) {
            let with_rank = record.replica.as_ref().map(|rank| format!("{server} {rank}").into());
            record.replica = Some(with_rank.unwrap_or(server));
        }
        if record.status == Some(429) {
            record.rate_limit = rate_limit::read(headers, record.request_bytes).map(Box::new);
        }
        self.read_labels(record, LabelSource::Response, headers);
    }

    fn read_labels(&self, record: &mut Record, source: LabelSource, headers: &HeaderMap) {
        for label in self.shared.settings.labels.iter().filter(|label| label.source == source) {
            if let Some(value) = self.header_text(headers, &label.header, mask_label) {
                record.labels.insert(label.name.clone().into(), value);
            }
        }
    }

    fn request_id(&self, headers: &HeaderMap) -> Option<SmolStr> {
        self.header_text(headers, &self.shared.settings.measure.request_id_header, mask)
    }

    fn header_text(
        &self,
        headers: &HeaderMap,
        name: &HeaderName,
        mask: fn(&str) -> Cow<str>,
    ) -> Option<SmolStr> {
        let value = String::from_utf8_lossy(headers.get(name)?.as_bytes().trim_ascii());
        self.clip(&mask(&value))
    }

    fn clip(&self, value: &str) -> Option<SmolStr> {
        let kept = text::clip(value, self.shared.settings.limits.label_length);
        (!kept.is_empty()).then(|| kept.into())
    }

    /// Streams of one model on one engine have the same usual gap.
    pub(super) fn pace_key<'a>(
        &self,
        record: &'a Record,
        model: Option<&'a str>,
    ) -> (usize, Option<&'a str>, Option<&'a str>) {
        (self.upstream_index, record.replica.as_deref(), model)
    }

    pub(super) fn deliver(&self, record: Box<Record>, output: Option<FinishOutput>) {
        if let Some(gap) = record.context.usual_gap {
            let key = self.pace_key(&record, record.request_model.as_deref());
            self.shared.analysis.usual_gaps().update(key, gap);
        }
        let (gaps, job) = output.map_or((Vec::new(), None), |it| (it.gaps, it.job));
        match self.shared.tokenizer.as_ref().zip(job) {
            Some((tokenizer, text)) => tokenizer.submit(*record, gaps, text),
            None => self.shared.analysis.finished(record, gaps),
        }
    }

    /// AWS's signatures cover `Host`, so the upstream will reject one whose `Host` is rewritten.
    pub(super) fn check_signature(&self, headers: &HeaderMap) {
        let is_signed =
            headers.get(AUTHORIZATION).is_some_and(|it| it.as_bytes().starts_with(b"AWS4-"));
        let proxy = &self.shared.settings.proxies[self.proxy_index];
        if !is_signed || proxy.preserve_host {
            return;
        }
        let names = [proxy.upstream.host(), &self.upstream];
        let is_kept = headers.get(HOST).is_some_and(|host| names.iter().any(|name| host == name));
        if !is_kept && !self.warned_of_signature.swap(true, Relaxed) {
            tracing::warn!(
                "a request is signed with AWS SigV4, which covers its Host header, and streamtap \
                 rewrites that header, so the upstream will reject the signature.\n\
                 Use a Bedrock API key, sign requests after they pass streamtap, or have the \
                 client sign for the upstream's own host name."
            );
        }
    }

    pub(super) fn warn_of(&self, end: ExchangeEnd) {
        if let ExchangeEnd::Failed(failure) = end
            && self.warnings[failure.kind as usize].allow()
        {
            let advice = match failure.kind {
                FailureKind::Unreachable => "; is the server running at that address?",
                _ => "",
            };
            tracing::warn!("{failure}{advice}");
        }
    }
}
