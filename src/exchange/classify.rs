//! Decides what each request is, and starts its observer.

use std::sync::Arc;
use std::time::Instant;

use http::request;

use super::inference::InferenceObserver;
use super::offload::OffloadingObserver;
use super::passthrough::PassthroughObserver;
use super::{ObserverFactory, trace};
use crate::proxy::{MakeObserver, Observer};
use crate::telemetry;

impl MakeObserver for Arc<ObserverFactory> {
    fn begin(&self, head: &mut request::Parts, at: Instant) -> Box<dyn Observer> {
        self.check_signature(&head.headers);
        let Some(api) = self.shared.config.api(&head.method, head.uri.path()) else {
            return Box::new(PassthroughObserver::new(self.clone(), head));
        };
        let record = self.open_record(api, head, at);
        let settings = &self.shared.settings;
        if settings.proxies[self.proxy_index].propagate_trace {
            let (sampling, parent) = (&settings.telemetry.traces.sampling, &record.context.parent);
            let sampled = telemetry::sampled(sampling, record.trace_id, parent.as_ref());
            trace::propagate(&mut head.headers, &record, sampled);
        }
        Box::new(OffloadingObserver::new(InferenceObserver::new(self.clone(), record, head, at)))
    }
}
