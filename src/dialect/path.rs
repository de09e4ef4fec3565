//! What a request's path tells. Paths come here without a query or a trailing slash.

/// The endings that ask for a stream, whatever the body says.
const STREAMING: [&str; 5] = [
    ":streamGenerateContent",
    ":streamRawPredict",
    "/generate_stream",
    "/converse-stream",
    "/invoke-with-response-stream",
];

/// These name a model or answer with a stream, and yet generate nothing.
const NOT_INFERENCE: &[&str] = &[
    "/api/copy",
    "/api/create",
    "/api/pull",
    "/api/push",
    "/api/show",
    "/apply-template",
    "/assistants",
    "/batches",
    "/cachedContents",
    "/client_secrets",
    "/count-tokens",
    "/count_tokens",
    "/count-tokens:rawPredict",
    ":countTokens",
    "/detokenize",
    "/fine_tuning/jobs",
    "/input_tokens",
    "/load",
    "/mcp",
    "/moderations",
    "/render",
    "/tokenize",
    "/unload",
];

/// A path is tried against dozens of endings, and one byte rules out nearly all of them.
pub fn has_ending(path: &str, ending: &str) -> bool {
    let rest = path.as_bytes().get(path.len().wrapping_sub(ending.len())..);
    rest.is_some_and(|rest| rest.first() == ending.as_bytes().first() && rest == ending.as_bytes())
}

pub fn asks_for_stream(path: &str) -> bool {
    STREAMING.iter().any(|ending| has_ending(path, ending))
}

pub fn is_known_not_to_be_inference(path: &str) -> bool {
    // The Assistants API stores a message at `/threads/{id}/messages`; no model runs.
    let stores_message = path.ends_with("/messages") && path.rsplit('/').nth(2) == Some("threads");
    stores_message || NOT_INFERENCE.iter().any(|ending| has_ending(path, ending))
}

/// The model that runs, whatever the body says. It is still percent-encoded.
pub fn model(path: &str) -> Option<&str> {
    // One cheap search spares the usual path all of the others.
    let path = Some(path).filter(|path| path.contains("odel"))?;
    google_model(path).or_else(|| bedrock_model(path)).or_else(|| triton_model(path))
}

/// In `/v1beta/models/gemini-2.5-pro:generateContent`, and Vertex AI's longer paths.
pub fn google_model(path: &str) -> Option<&str> {
    let (_, last) = path.rsplit_once("/models/").or_else(|| path.rsplit_once("/tunedModels/"))?;
    let (model, method) = last.rsplit_once(':')?;
    Some(model).filter(|model| !model.is_empty() && !method.contains('/'))
}

/// In `/model/{id}/converse`. The id can be an ARN, whose slash not every client encodes.
pub fn bedrock_model(path: &str) -> Option<&str> {
    let (model, action) = path.split_once("/model/")?.1.rsplit_once('/')?;
    let is_action = action.starts_with("converse") || action.starts_with("invoke");
    Some(model).filter(|model| is_action && !model.is_empty())
}

/// In `/v2/models/{name}/generate`, with or without `/versions/{version}`.
pub fn triton_model(path: &str) -> Option<&str> {
    let (model, _) = path.split_once("/v2/models/")?.1.split_once('/')?;
    Some(model).filter(|model| !model.is_empty())
}

/// In `/openai/deployments/{name}/chat/completions`.
pub fn azure_deployment(path: &str) -> Option<&str> {
    let path = Some(path).filter(|path| path.contains("/openai/"))?;
    let (name, _) = path.split_once("/openai/deployments/")?.1.split_once('/')?;
    Some(name).filter(|name| !name.is_empty())
}
