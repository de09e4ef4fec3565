//! Reads from a refusal's headers which of a provider's limits ran out.

use http::HeaderMap;

use crate::record::{Micros, Quota, RateLimit};

/// Each quota's headers, with `{}` for `limit` or `remaining`. The narrower quotas come first,
/// since Anthropic's `tokens` repeats whichever of them is tighter.
const HEADERS: &[(Quota, &str)] = &[
    (Quota::InputTokens, "anthropic-ratelimit-input-tokens-{}"),
    (Quota::OutputTokens, "anthropic-ratelimit-output-tokens-{}"),
    (Quota::Tokens, "anthropic-ratelimit-tokens-{}"),
    (Quota::Requests, "anthropic-ratelimit-requests-{}"),
    // OpenAI, Azure, Groq and xAI.
    (Quota::Tokens, "x-ratelimit-{}-tokens"),
    (Quota::Requests, "x-ratelimit-{}-requests"),
    // Mistral.
    (Quota::Tokens, "x-ratelimit-{}-tokens-minute"),
    (Quota::Requests, "x-ratelimit-{}-req-minute"),
];

/// The refused request's own tokens were never counted.
const BYTES_PER_TOKEN: u64 = 4;
/// A request also reserves its `max_tokens`, so a quota with a twentieth left is as good as spent.
const MIN_RESERVE_DIVISOR: u64 = 20;

pub fn read(headers: &HeaderMap, request_bytes: u64) -> Option<RateLimit> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let count = |name: &str, part| text(&name.replace("{}", part))?.parse::<u64>().ok();
    let short = HEADERS.iter().filter_map(|&(quota, name)| {
        let needed = match quota {
            Quota::Requests | Quota::OutputTokens => 1,
            Quota::Tokens | Quota::InputTokens => (request_bytes / BYTES_PER_TOKEN).max(1),
        };
        let reserve = count(name, "limit").filter(|_| quota != Quota::Requests).unwrap_or(0);
        let needed = needed.max(reserve / MIN_RESERVE_DIVISOR);
        let remaining = count(name, "remaining").filter(|&remaining| remaining < needed)?;
        Some((remaining, quota, count(name, "limit")))
    });
    let exhausted = short.min_by_key(|&(remaining, ..)| remaining);
    let millis = |name, unit: f64| Micros::from_millis_f64(text(name)?.parse::<f64>().ok()? * unit);
    let found = RateLimit {
        exhausted: exhausted.map(|(_, quota, _)| quota),
        limit: exhausted.and_then(|(.., limit)| limit),
        retry_after_ms: millis("retry-after-ms", 1.0).or_else(|| millis("retry-after", 1e3)),
    };
    (found != RateLimit::default()).then_some(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exhausted(lines: &str) -> Option<(Quota, Option<u64>)> {
        let header = |line: &str| {
            let (name, value) = line.split_once('=').unwrap();
            (name.parse().unwrap(), value.parse().unwrap())
        };
        let found = read(&lines.split_whitespace().map(header).collect(), 8000)?;
        Some((found.exhausted?, found.limit))
    }

    #[test]
    fn only_a_quota_that_is_too_small_for_the_request_is_named() {
        let openai = |requests, tokens| {
            exhausted(&format!(
                "x-ratelimit-limit-requests=500 x-ratelimit-remaining-requests={requests} \
                 x-ratelimit-limit-tokens=30000 x-ratelimit-remaining-tokens={tokens}"
            ))
        };
        assert_eq!(openai("0", "9000"), Some((Quota::Requests, Some(500))));
        assert_eq!(openai("499", "1500"), Some((Quota::Tokens, Some(30_000))));
        assert_eq!(openai("499", "9000"), None);
        assert_eq!(openai("-1", "many"), None);
        let anthropic = "anthropic-ratelimit-tokens-remaining=0 retry-after=7 \
                         anthropic-ratelimit-output-tokens-remaining=0";
        assert_eq!(exhausted(anthropic), Some((Quota::OutputTokens, None)));
    }
}
