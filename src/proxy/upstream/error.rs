//! Why a request got no response from the upstream.

use http::Request;
use hyper::client::conn::TrySendError;

use crate::proxy::common::context::ProxyContext;
use crate::proxy::common::failure::Failure;
use crate::proxy::common::request_body::RequestBody;

pub struct UpstreamError {
    pub failure: Failure,
    /// The request's body, if the upstream did not process the request.
    pub unsent: Option<Box<RequestBody>>,
}

impl UpstreamError {
    pub fn unsent(failure: Failure, upload: RequestBody) -> Self {
        Self { failure, unsent: Some(Box::new(upload)) }
    }
}

impl From<Failure> for UpstreamError {
    fn from(failure: Failure) -> Self {
        Self { failure, unsent: None }
    }
}

/// Why one connection gave no response.
pub enum AttemptError {
    Unsent(Box<Request<RequestBody>>),
    Failed(hyper::Error),
}

impl From<TrySendError<Request<RequestBody>>> for AttemptError {
    fn from(mut error: TrySendError<Request<RequestBody>>) -> Self {
        let unsent = error.take_message().map(Box::new);
        unsent.map_or_else(|| Self::Failed(error.into_error()), Self::Unsent)
    }
}

pub fn closed_before_request(proxy: &ProxyContext) -> Failure {
    let cause = "it closed the connection before the request could be sent";
    Failure::unreachable(&proxy.settings.upstream, "connection_closed", cause)
}
