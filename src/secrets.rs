//! Takes API keys, e-mail addresses and account numbers out of text that is to be written out.
//!
//! Whatever comes from a URL, a header or a body passes through here before it is kept. The
//! functions differ only in what else such a text may rightly hold.

use std::borrow::Cow;

const KEY: &str = "{key}";
const EMAIL: &str = "{email}";
const PROSE: &str = "{text}";
pub const ID: &str = "{id}";

/// How the keys and tokens of well-known services begin, apart from the widespread `sk-`.
const KEY_PREFIXES: [&str; 20] = [
    "ABSK",
    "AIza",
    "AKIA",
    "ASIA",
    "bedrock-api-key-",
    "csk-",
    "eyJ",
    "fw_",
    "ghp_",
    "github_pat_",
    "glpat-",
    "gsk_",
    "hf_",
    "nvapi-",
    "pplx-",
    "r8_",
    "sk_",
    "tgp_",
    "xai-",
    "ya29.",
];

/// With a key's prefix, this many letters and digits in a row are no word of a name.
const MIN_RUN_IN_KEY: usize = 14;
/// Without one, it takes this many.
const MIN_RUN_IN_TOKEN: usize = 24;
/// A name that a person gave to a model can have a few spaces.
const MIN_SPACES_IN_PROSE: usize = 4;
/// A shorter part of a configured URL is a name, such as a deployment's.
const MIN_SECRET_SEGMENT: usize = 16;

/// For an id, in which long random strings are usual.
pub fn mask(text: &str) -> Cow<'_, str> {
    if is_prose(text) { PROSE.into() } else { mask_message(text) }
}

/// For a collector's message, which is meant to be read.
pub fn mask_message(text: &str) -> Cow<'_, str> {
    replace_words(text, |word| secret(word).or_else(|| is_email(word).then_some(EMAIL)))
}

/// For a model, a client or a path, in which a long random string is probably a key too.
pub fn mask_name(text: &str) -> Cow<'_, str> {
    if is_prose(text) {
        return PROSE.into();
    }
    // Hugging Face, Replicate and Ollama name a model's revision or file by its hash.
    let is_revision = |word: &str| {
        let follows = |mark| text.contains(&format!("{mark}{word}"));
        word.starts_with("sha256")
            || matches!(word.len(), 40 | 64) && ["snapshots/", ":"].into_iter().any(follows)
    };
    replace_words(text, |word| match secret(word) {
        None if is_email(word) => Some(EMAIL),
        None if is_token(word) && !is_revision(word) => Some(KEY),
        None if word.contains('%') && word.matches("%20").count() >= MIN_SPACES_IN_PROSE => {
            Some(PROSE)
        }
        key => key,
    })
}

/// For a header that the operator chose to record, which may well name a person.
pub fn mask_label(text: &str) -> Cow<'_, str> {
    replace_words(text, secret)
}

/// `text` if it looks like an id, and not like prose, an address or a key.
pub fn as_id(text: &str) -> Option<&str> {
    let text = text.trim();
    let is_id_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:/=+|#~@{}".contains(&byte);
    (!text.is_empty() && text.bytes().all(is_id_byte) && mask(text) == text).then_some(text)
}

/// For the path of a configured URL, where some gateways take a key of any form.
pub fn mask_base_path(path: &str) -> String {
    let path = mask_name(path);
    let is_safe = |segment: &str| segment.len() < MIN_SECRET_SEGMENT || is_word(segment);
    Vec::from_iter(path.split('/').map(|it| if is_safe(it) { it } else { ID })).join("/")
}

/// The same for a whole URL, which has a scheme and neither a password nor a query.
pub fn mask_url(url: &str) -> String {
    let (origin, path) = url.split_at(url.match_indices('/').nth(2).map_or(url.len(), |it| it.0));
    format!("{origin}{}", mask_base_path(path))
}

/// For a path of an unknown API, of which only the words and versions are kept.
pub fn mask_unknown_path(path: &str) -> String {
    let segments = path.split('/').map(|segment| match segment.rsplit_once(':') {
        // Google's APIs put a method after the name of a resource.
        Some((name, method)) if is_word(method) => format!("{}:{method}", word_or_id(name)),
        _ => word_or_id(segment).to_owned(),
    });
    let hidden = segments.collect::<Vec<_>>().join("/");
    if hidden.is_empty() { "/".into() } else { hidden }
}

fn word_or_id(segment: &str) -> &str {
    let is_version = segment.len() <= 12
        && matches!(segment.as_bytes(), [b'v', b'0'..=b'9', rest @ ..] if rest.iter().filter(|it| it.is_ascii_digit()).count() <= 1)
        && segment.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    if segment.is_empty() || is_version || is_word(segment) { segment } else { ID }
}

/// Whether a programmer is likely to have chosen it: no digit, and no more capitals than camel case.
fn is_word(text: &str) -> bool {
    (1..=32).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(&byte))
        && text.bytes().filter(u8::is_ascii_uppercase).count() <= 3
        && secret(text).is_none()
}

fn replace_words(text: &str, hide: impl Fn(&str) -> Option<&'static str>) -> Cow<'_, str> {
    let is_separator = |c: char| c.is_ascii() && !c.is_alphanumeric() && !"_-.+@%".contains(c);
    let text = hide_aws_account(text);
    if text.split(is_separator).all(|word| hide(word).is_none()) {
        return text;
    }
    let pieces = text.split_inclusive(is_separator).flat_map(|piece| {
        let (word, separator) = piece.split_at(piece.trim_end_matches(is_separator).len());
        [hide(word).unwrap_or(word), separator]
    });
    Cow::Owned(pieces.collect())
}

fn secret(word: &str) -> Option<&'static str> {
    const SHORTEST: &str = "sk-1234";
    if word.len() < SHORTEST.len() {
        return None;
    }
    let has_run = |text: &str| runs(text).any(|run| run.len() >= MIN_RUN_IN_KEY);
    let is_key = |text: &str| match text.strip_prefix("sk-") {
        // People choose these for their own gateways, so they can be short.
        Some(rest) => {
            let is_name = rest.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
            rest.len() >= MIN_RUN_IN_KEY || rest.len() >= 4 && !is_name
        }
        None => {
            KEY_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
                && (has_run(text) || text.starts_with("AIzaSy"))
        }
    };
    // A key can follow a name, as in `key-sk-…`, or an escape, as in `Bearer%20sk-…`.
    let later = word.bytes().enumerate().filter_map(|(at, byte)| match byte {
        b'_' | b'-' | b'.' | b'+' | b'@' => word.get(at + 1..),
        b'%' => word.get(at + 3..),
        _ => None,
    });
    let mut long_enough = later.filter(|text| text.len() >= MIN_RUN_IN_KEY);
    (is_key(word) || long_enough.any(|text| is_key(text) && has_run(text))).then_some(KEY)
}

fn is_prose(text: &str) -> bool {
    text.bytes().filter(u8::is_ascii_whitespace).count() >= MIN_SPACES_IN_PROSE
}

fn is_token(word: &str) -> bool {
    let is_random = |run: &str| {
        run.len() >= MIN_RUN_IN_TOKEN
            && run.bytes().any(|byte| byte.is_ascii_digit())
            && run.bytes().any(|byte| byte.is_ascii_alphabetic())
    };
    word.len() >= MIN_RUN_IN_TOKEN && runs(word).any(is_random)
}

fn runs(word: &str) -> impl Iterator<Item = &str> {
    word.split(|c: char| !c.is_ascii_alphanumeric())
}

/// Vertex AI and LM Studio put a version after an `@` in a model's name, which is no domain.
fn is_email(word: &str) -> bool {
    if !word.bytes().any(|byte| matches!(byte, b'@' | b'%')) {
        return false;
    }
    let Some((user, domain)) = word.rsplit_once('@').or_else(|| word.rsplit_once("%40")) else {
        return false;
    };
    let (name, rest) = domain.trim_end_matches('.').rsplit_once('.').unwrap_or_default();
    let top = rest.split(['-', '_']).next().unwrap_or_default();
    !user.is_empty()
        && !name.contains('_')
        && top.len() >= 2
        && top.chars().all(char::is_alphabetic)
}

/// Takes the account number out of every ARN in `text`, which may be percent-encoded.
fn hide_aws_account(text: &str) -> Cow<'_, str> {
    const DIGITS: usize = 12;
    // This is far cheaper than `find`, which prepares its search on every call.
    if !text.contains("arn") {
        return Cow::Borrowed(text);
    }
    let Some(arn) = text.find("arn:").into_iter().chain(text.find("arn%")).min() else {
        return Cow::Borrowed(text);
    };
    let (mut hidden, mut rest) = (text[..arn].to_owned(), &text[arn..]);
    while let Some(next) = rest.chars().next() {
        let follows_colon = [":", "3A", "3a"].iter().any(|colon| hidden.ends_with(colon));
        let digits = rest.bytes().take(DIGITS + 1).take_while(u8::is_ascii_digit).count();
        if follows_colon && digits == DIGITS {
            hidden.push_str("ACCOUNT");
            rest = &rest[DIGITS..];
        } else {
            hidden.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    Cow::Owned(hidden)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_addresses_are_replaced_and_what_surrounds_them_is_kept() {
        for (text, masked) in [
            ("/sk-proj-Zx81kQ/v1/chat/completions", "/{key}/v1/chat/completions"),
            ("/u/ann%40example.org/v1/messages", "/u/{email}/v1/messages"),
            ("jürgen+x@mail.example.de", "{email}"),
            ("Bearer sk-1234, then", "Bearer {key}, then"),
            ("/Bearer%20sk-abcdefghijklmnopqrstuvwx/", "/{key}/"),
            ("key=hf_abcdefghijklmnopqrstuvwxyzABCDEFGH", "key={key}"),
            ("ann@example.org-gpt4", "{email}"),
            ("Please summarise my medical history", "{text}"),
            ("/tell%20me%20what%20this%20means/v1", "/{text}/v1"),
            ("AKIAIOSFODNN7EXAMPLE", "{key}"),
            ("/0123456789abcdef0123456789abcdef:predict", "/{key}:predict"),
        ] {
            assert_eq!(mask_name(text), masked);
        }
    }

    #[test]
    fn the_names_of_models_and_clients_are_left_alone() {
        for name in [
            "meta-llama/Meta-Llama-3.1-70B-Instruct-AWQ-INT4",
            "claude-sonnet-4-5@20250929",
            "@cf/meta/llama-3.1-8b-instruct",
            "qwen2.5-7b-instruct@q4_k_m",
            "hf_models/pplx-70b-online",
            "xai-org/grok-2",
            "Llama 3.1 8B Instruct",
            "qwen3-8b@q4_k_m.gguf",
            "slovak-nlp/mistral-sk-7b-instruct-v0.1",
            "models--Qwen--Qwen3-8B/snapshots/b968826d9c46dd6066d109eabc6255188de91218",
            "sk-telecom/task-1234567890-abcdefghij",
            "sha256-6a0746a1ec1aef3e7ec53868f220ff6e389f6f8ef87a01d77c96807de94ca2aa",
            "/v1beta/models/gemini-2.5-pro:streamGenerateContent",
        ] {
            assert!(matches!(mask_name(name), Cow::Borrowed(_)), "{name}");
        }
    }

    #[test]
    fn only_what_looks_like_an_id_is_one() {
        for id in ["0123456789abcdef0123456789abcdef", "conv_68af40", "agent:main/7", "42"] {
            assert_eq!(as_id(id), Some(id));
        }
        for other in
            ["", "my blood test", "我的血液检查", "ann@example.org", "sk-Zx81kQ", "{\"a\":1}"]
        {
            assert_eq!(as_id(other), None, "{other}");
        }
    }

    #[test]
    fn a_configured_path_keeps_its_names_and_loses_a_key_of_any_form() {
        assert_eq!(mask_base_path("/openai/deployments/gpt-4o"), "/openai/deployments/gpt-4o");
        assert_eq!(mask_base_path("/t/3f2c9a1e-77b0-4c1d-9e55-0a1b2c3d4e5f"), "/t/{id}");
    }
}
