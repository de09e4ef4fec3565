//! What a request's headers say about the program that sent it.

use http::header::USER_AGENT;
use http::{HeaderMap, HeaderName};

static STAINLESS_RETRY_COUNT: HeaderName = HeaderName::from_static("x-stainless-retry-count");
static AMZ_SDK_REQUEST: HeaderName = HeaderName::from_static("amz-sdk-request");
static DATA_PARALLEL_RANK: HeaderName = HeaderName::from_static("x-data-parallel-rank");

/// The first product in `User-Agent`, such as `claude-cli/2.1.358`. The comments and products that
/// follow it describe the user's machine, so they are not kept.
pub fn product(headers: &HeaderMap) -> Option<&str> {
    let value = headers.get(USER_AGENT)?.as_bytes().trim_ascii();
    let product = value.split(|byte| !byte.is_ascii_graphic() || b"(,;".contains(byte)).next()?;
    str::from_utf8(product).ok().filter(|product| !product.is_empty())
}

/// How many times the client says that it has already sent this request.
pub fn retry_count(headers: &HeaderMap) -> Option<u32> {
    let text = |name| headers.get(name)?.to_str().ok();
    // The OpenAI and Anthropic SDKs count retries, from 0.
    let retries = text(&STAINLESS_RETRY_COUNT).and_then(|count| count.trim().parse().ok());
    // The AWS SDKs count attempts, from 1: `attempt=2; max=3`.
    retries.or_else(|| {
        let mut pairs = text(&AMZ_SDK_REQUEST)?.split(';');
        let attempt = pairs.find_map(|pair| pair.trim().strip_prefix("attempt="))?;
        attempt.parse::<u32>().ok()?.checked_sub(1)
    })
}

/// The engine that a router picked among those of one vLLM server.
pub fn data_parallel_rank(headers: &HeaderMap) -> Option<u16> {
    headers.get(&DATA_PARALLEL_RANK)?.to_str().ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    fn header(name: &'static str, value: &str) -> HeaderMap {
        let value = HeaderValue::from_bytes(value.as_bytes()).unwrap();
        HeaderMap::from_iter([(HeaderName::from_static(name), value)])
    }

    #[test]
    fn the_client_is_the_first_product_of_the_user_agent() {
        for (user_agent, expected) in [
            ("claude-cli/2.1.358 (external, cli)", Some("claude-cli/2.1.358")),
            ("OpenAI/Python 1.109.1", Some("OpenAI/Python")),
            (" curl/8.5.0\t", Some("curl/8.5.0")),
            ("app/1(jürgen's laptop)", Some("app/1")),
            ("node", Some("node")),
            ("(only a comment)", None),
            ("", None),
        ] {
            assert_eq!(product(&header("user-agent", user_agent)), expected, "{user_agent}");
        }
        assert_eq!(product(&HeaderMap::new()), None);
    }

    #[test]
    fn a_retry_count_starts_at_zero_and_is_unknown_unless_it_is_a_number() {
        for (name, value, expected) in [
            ("x-stainless-retry-count", "0", Some(0)),
            ("x-stainless-retry-count", " 2 ", Some(2)),
            ("x-stainless-retry-count", "-1", None),
            ("x-stainless-retry-count", "99999999999", None),
            ("amz-sdk-request", "attempt=1", Some(0)),
            ("amz-sdk-request", "ttl=20260102T030405Z; attempt=3; max=5", Some(2)),
            ("amz-sdk-request", "attempt=0", None),
            ("x-other", "1", None),
        ] {
            assert_eq!(retry_count(&header(name, value)), expected, "{name}: {value}");
        }
    }
}
