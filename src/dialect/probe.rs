//! Looks at a request to an unknown path for signs that it is inference.

use http::HeaderMap;

use crate::record::Api;
use crate::tap::{FormScanner, Json, MemoryReservation, Reduced, Reducer, Shape};

/// Only whether these are present matters, so none of their text is kept.
const SIGNS: Shape = Shape::Fields(&[
    ("model", Shape::Length),
    ("model_id", Shape::Length),
    ("modelId", Shape::Length),
    ("model_name", Shape::Length),
    ("anthropic_version", Shape::Length),
    ("contents", Shape::Length),
    ("documents", Shape::Length),
    ("instances", Shape::Length),
    ("inputs", Shape::Length),
    ("input", Shape::Length),
    ("prompt", Shape::Length),
]);

pub enum RequestProbe {
    Json(Box<Reducer>),
    Form(FormScanner),
}

impl RequestProbe {
    pub fn new(headers: &HeaderMap) -> Self {
        let form = FormScanner::new(headers, &["model"]);
        form.map_or_else(|| Self::Json(Reducer::new(&SIGNS, 0, 0).into()), Self::Form)
    }

    pub fn feed(&mut self, bytes: &[u8], memory: &mut MemoryReservation) {
        match self {
            Self::Json(reducer) => reducer.feed(bytes, memory),
            Self::Form(form) => form.feed(bytes),
        }
    }

    /// Whether the request names a model, and the API that it looks most like.
    pub fn result(&self) -> (bool, Api) {
        let json = match self {
            Self::Form(form) => return (form.fields().count() > 0, Api::OpenAiTranscription),
            Self::Json(reducer) => match reducer.result() {
                Reduced::Whole(json) | Reduced::Partial(json) => String::from_utf8_lossy(json),
                Reduced::Oversized => "".into(),
            },
        };
        let (mut names_model, mut api) = (false, Api::OpenAiChat);
        Json::new(&json).object(|_, key| match key {
            "anthropic_version" => api = Api::AnthropicMessages,
            "contents" => api = Api::Gemini,
            "documents" => api = Api::Rerank,
            // This is `:predict`, of Vertex AI or KServe, whose path names the model.
            "instances" => (names_model, api) = (true, Api::Embeddings),
            "inputs" => api = Api::TgiGenerate,
            "input" => api = Api::OpenAiResponses,
            "prompt" => api = Api::OpenAiCompletions,
            _ => names_model = true,
        });
        (names_model, api)
    }
}
