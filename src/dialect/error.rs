//! Errors, of which only the type and the code are kept: a message can quote the prompt.

use http::{HeaderMap, StatusCode};

use crate::record::ErrorInfo;
use crate::secrets::mask;
use crate::tap::{Json, Shape, Text};

/// Longer than any real type, code or finish reason.
const MAX_IDENTIFIER: usize = 64;

/// What [`read_error_body`] needs.
pub const ERROR_BODY: Shape = Shape::Fields(&[
    ("error", Shape::Whole),
    ("error_type", Shape::SCALAR),
    ("type", Shape::SCALAR),
    ("code", Shape::SCALAR),
    ("status", Shape::SCALAR),
    ("status_code", Shape::SCALAR),
]);

/// `text` if it is a name that a program would match on, and not prose.
pub fn identifier(text: Text<'_>) -> Option<String> {
    let name = text.clipped(MAX_IDENTIFIER + 4);
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte));
    // vLLM and SGLang give a status's phrase, such as `Not Found`, as the type.
    let is_phrase = || {
        let statuses = (400..600).filter_map(|code| StatusCode::from_u16(code).ok());
        statuses.filter_map(|status| status.canonical_reason()).any(|phrase| phrase == name)
    };
    (name.len() <= MAX_IDENTIFIER && (is_word || is_phrase())).then(|| mask(&name).into())
}

/// Reads the value of an `error` member. Null, false and empty values are no error.
pub(super) fn read(json: &mut Json<'_>, error: &mut Option<ErrorInfo>) {
    json.each(|json| {
        let mut members = ErrorFields::default();
        let present = match json.peek() {
            Some(b'{') => json.object(|json, key| members.read(json, key)),
            _ => json.text().is_some(),
        };
        if present {
            members.add_to(error);
        }
    });
}

/// Reads the `error_type` that TGI sets beside a message.
pub(super) fn read_type(json: &mut Json<'_>, error: &mut Option<ErrorInfo>) {
    if let Some(kind) = json.text() {
        error.get_or_insert_default().kind = identifier(kind);
    }
}

/// Reads the event again, now that it has called itself an error. Only once: an array of such
/// events would otherwise take quadratic time.
pub(super) fn read_flat(json: &Json<'_>, error: &mut Option<ErrorInfo>) {
    error.get_or_insert_with(|| read_error_body(json.source()).unwrap_or_default());
}

/// AWS names an error's type only in a header, where a colon and a namespace may follow it.
pub fn read_error_headers(headers: &HeaderMap) -> Option<ErrorInfo> {
    let name = headers.get("x-amzn-errortype")?.to_str().ok()?.split(':').next()?;
    Some(ErrorInfo { kind: Some(identifier(Text(name))?), code: None })
}

/// Reads a body or event that is known to be an error, whether nested under `error` or flat.
pub fn read_error_body(body: &str) -> Option<ErrorInfo> {
    let (mut error, mut flat) = (None, ErrorFields::default());
    Json::new(body).each(|json| {
        json.object(|json, key| match key {
            "error" => read(json, &mut error),
            "error_type" => read_type(json, &mut error),
            _ => flat.read(json, key),
        });
    });
    // In Anthropic's and the Responses API this is the event's type, not the error's.
    flat.kind.take_if(|kind| kind == "error");
    if flat.kind.is_some() || flat.code.is_some() {
        flat.add_to(&mut error);
    }
    error
}

#[derive(Default)]
struct ErrorFields {
    kind: Option<String>,
    code: Option<String>,
    /// Google's name for the type.
    status_name: Option<String>,
    status_code: Option<String>,
}

impl ErrorFields {
    fn read(&mut self, json: &mut Json<'_>, key: &str) {
        let is_string = json.peek() == Some(b'"');
        let slot = match key {
            "type" => &mut self.kind,
            "code" => &mut self.code,
            "status" if is_string => &mut self.status_name,
            "status" | "status_code" | "http_status_code" => &mut self.status_code,
            _ => return,
        };
        *slot = match is_string {
            true => json.text().and_then(identifier),
            false => json.number::<i64>().map(|number| number.to_string()),
        };
    }

    fn add_to(self, error: &mut Option<ErrorInfo>) {
        let error = error.get_or_insert_default();
        error.kind = error.kind.take().or(self.kind).or(self.status_name);
        error.code = error.code.take().or(self.code).or(self.status_code);
    }
}
