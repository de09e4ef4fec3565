//! A request's model and parameters. The APIs name them differently but never at odds, so one
//! reader serves them all.

use percent_encoding::percent_decode_str;
use smol_str::SmolStr;

use super::path;
use crate::record::{Api, Feature, Features, Modality, Parameters};
use crate::secrets::mask_name;
use crate::tap::{Framing, Json, Shape, Text};
use crate::text::clip;

const FORMAT: Shape = Shape::Fields(&[("type", Shape::SCALAR)]);

/// These stand at the top level, or in one of the objects that [`REQUEST`] names.
const SAMPLING: Shape = Shape::Fields(&[
    ("max_tokens", Shape::SCALAR),
    ("temperature", Shape::SCALAR),
    ("n", Shape::SCALAR),
    ("n_cmpl", Shape::SCALAR),
    ("candidateCount", Shape::SCALAR),
    ("max_completion_tokens", Shape::SCALAR),
    ("max_output_tokens", Shape::SCALAR),
    ("max_new_tokens", Shape::SCALAR),
    ("maxOutputTokens", Shape::SCALAR),
    ("maxTokens", Shape::SCALAR),
    ("maxTokenCount", Shape::SCALAR),
    ("max_gen_len", Shape::SCALAR),
    ("n_predict", Shape::SCALAR),
    ("num_predict", Shape::SCALAR),
    ("num_ctx", Shape::SCALAR),
    ("seed", Shape::SCALAR),
    ("top_p", Shape::SCALAR),
    ("topP", Shape::SCALAR),
    ("top_k", Shape::SCALAR),
    ("topK", Shape::SCALAR),
    ("frequency_penalty", Shape::SCALAR),
    ("frequencyPenalty", Shape::SCALAR),
    ("presence_penalty", Shape::SCALAR),
    ("presencePenalty", Shape::SCALAR),
    ("responseMimeType", Shape::SCALAR),
    ("logprobs", Shape::SCALAR),
    ("top_logprobs", Shape::SCALAR),
    ("responseLogprobs", Shape::SCALAR),
    ("return_logprob", Shape::SCALAR),
    ("n_probs", Shape::SCALAR),
    ("json_schema", Shape::Sample),
    ("grammar", Shape::Sample),
    ("structured_outputs", Shape::SCALAR),
    ("output_format", Shape::SCALAR),
]);

/// What [`Request::read`] needs of a body. No prompt and no stop sequence is among it.
const REQUEST: Shape = Shape::Union(&[
    Shape::Fields(&[
        ("model", Shape::SCALAR),
        ("stream", Shape::SCALAR),
        ("stream_options", Shape::Fields(&[("include_usage", Shape::SCALAR)])),
        ("response_format", FORMAT),
        ("format", Shape::SCALAR),
        ("output_config", Shape::Fields(&[("format", FORMAT)])),
        ("tools", Shape::Length),
        ("functions", Shape::Length),
        ("tool_choice", FORMAT),
        ("inputs", Shape::Length),
        ("prompt", Shape::Batch),
        ("text", Shape::Batch),
        ("input_ids", Shape::Batch),
        ("options", SAMPLING),
        ("parameters", SAMPLING),
        ("sampling_params", SAMPLING),
        ("generationConfig", SAMPLING),
        ("generation_config", SAMPLING),
        ("inferenceConfig", SAMPLING),
        ("textGenerationConfig", SAMPLING),
        ("toolConfig", Shape::Fields(&[("tools", Shape::Length)])),
        ("stream_format", Shape::SCALAR),
        // Cloud Code wraps Gemini's request.
        ("request", Shape::Fields(&[("generationConfig", SAMPLING), ("tools", Shape::Length)])),
    ]),
    SAMPLING,
]);

/// In the Responses API `text` holds the format. Elsewhere it is the prompt.
const RESPONSES_REQUEST: Shape =
    Shape::Union(&[Shape::Fields(&[("text", Shape::Fields(&[("format", FORMAT)]))]), REQUEST]);

#[derive(Debug, Clone, PartialEq)]
pub struct Request {
    pub api: Api,
    pub model: Option<SmolStr>,
    pub parameters: Parameters,
    /// The completion APIs take a list of prompts, and answer each with choices of its own.
    pub prompts: u32,
    /// Whether a stream is asked for: by a field, by the path or by the API's default.
    pub stream: bool,
    /// The path or the transport asks for a stream, whatever the body says.
    streams_by_path: bool,
    /// The path names the model that runs, whatever the body says.
    model_by_path: bool,
    uses_messages: bool,
    /// The model was given tools, and allowed to call them.
    pub offers_tools: bool,
}

impl Request {
    /// What [`Self::read_form`] needs.
    pub const FORM_FIELDS: &[&str] = &["model", "stream"];

    /// What the path alone tells.
    pub fn new(api: Api, path: &str, max_model: usize) -> Self {
        let (streams_by_path, model) = (path::asks_for_stream(path), path::model(path));
        let named = model.or_else(|| path::azure_deployment(path));
        let output_type = match api.modality() {
            Modality::Speech => Some("speech"),
            Modality::Image => Some("image"),
            _ => None,
        };
        Self {
            api,
            model: named
                .map(|it| model_name(&percent_decode_str(it).decode_utf8_lossy(), max_model)),
            parameters: Parameters { output_type, ..Parameters::default() },
            prompts: 1,
            stream: streams_by_path || matches!(api, Api::OllamaChat | Api::OllamaGenerate),
            streams_by_path,
            model_by_path: model.is_some(),
            uses_messages: false,
            offers_tools: false,
        }
    }

    /// The request came as a WebSocket message, and so will each event of its response.
    pub fn use_messages(&mut self) {
        (self.stream, self.streams_by_path, self.uses_messages) = (true, true, true);
    }

    /// The framing of a stream whose `Content-Type` does not name one.
    pub fn default_framing(&self) -> Option<Framing> {
        match self.api {
            _ if self.uses_messages => Some(Framing::Messages),
            Api::Gemini if self.streams_by_path => Some(Framing::Array),
            Api::BedrockConverse | Api::BedrockInvoke if self.streams_by_path => {
                Some(Framing::EventStream)
            }
            _ => None,
        }
    }

    pub fn choices_per_prompt(&self) -> u32 {
        self.parameters.choice_count.unwrap_or(1).max(1).try_into().unwrap_or(u32::MAX)
    }

    /// Those that its parameters show. Its prompt shows the rest.
    pub fn features(&self) -> Features {
        let asked = &self.parameters;
        let features = [
            (Feature::Tools, self.offers_tools),
            (Feature::Schema, asked.is_constrained || asked.output_type == Some("json")),
            (Feature::Logprobs, asked.wants_logprobs),
            (Feature::SeveralChoices, asked.choice_count > Some(1)),
        ];
        features.into_iter().filter_map(|(feature, is_used)| is_used.then_some(feature)).collect()
    }

    pub fn shape(&self) -> &'static Shape {
        if self.api == Api::OpenAiResponses { &RESPONSES_REQUEST } else { &REQUEST }
    }

    pub fn read_form<'a>(
        &mut self,
        fields: impl Iterator<Item = (&'static str, &'a str)>,
        max_model: usize,
    ) {
        for (name, value) in fields {
            match name {
                "stream" => {
                    self.stream =
                        read_flag(&mut Json::new(&value.to_ascii_lowercase())) == Some(true)
                }
                "model" if !value.is_empty() => self.model = Some(model_name(value, max_model)),
                _ => {}
            }
        }
    }

    /// Takes what it can from a reduced body, even one that was cut short.
    pub fn read(&mut self, body: &str, max_model: usize) {
        let streams_by_body = self.api.modality() != Modality::Vectors
            && !matches!(self.api, Api::Gemini | Api::BedrockConverse | Api::BedrockInvoke);
        let takes_batches = matches!(
            self.api,
            Api::OpenAiCompletions | Api::LlamaCppCompletion | Api::SglangGenerate
        );
        let (mut model, parameters) = (None, &mut self.parameters);
        let (mut has_tools, mut forbids_tools) = (false, false);
        Json::new(body).object(|json, key| match key {
            "model" => model = json.text(),
            "tools" | "functions" => has_tools |= json.count() > Some(0),
            "toolConfig" | "request" => {
                json.object(|json, key| match key {
                    "tools" => has_tools |= json.count() > Some(0),
                    _ => drop(json.object(|json, key| read_sampling(json, key, parameters))),
                });
            }
            "stream_format" => self.stream |= json.text() == Some(Text("sse")),
            "tool_choice" => {
                forbids_tools = matches!(json.raw(), r#""none""# | r#"{"type":"none"}"#)
            }
            "stream" if streams_by_body => {
                self.stream = self.streams_by_path || read_flag(json).unwrap_or(self.stream);
            }
            "prompt" | "text" | "input_ids" if takes_batches => {
                self.prompts = json.count().unwrap_or(1).max(self.prompts);
            }
            "stream_options" => {
                json.member("include_usage", |json| parameters.include_usage = json.is_true());
            }
            "response_format" if self.api.modality() == Modality::Text => {
                read_format(json, parameters)
            }
            "text" | "output_config" => json.member("format", |json| read_format(json, parameters)),
            // Ollama takes the word, or a schema.
            "format" if matches!(json.raw(), "\"json\"" | "{}") => {
                parameters.output_type = Some("json");
            }
            "format" => {}
            "structured_outputs" | "output_format" if json.peek() == Some(b'{') => {
                parameters.is_constrained = true;
            }
            "json_schema" | "grammar" => read_sampling(json, key, parameters),
            "inputs" if self.api == Api::SglangGenerate => self.api = Api::TgiGenerate,
            // SGLang also takes a list of these, one for each prompt.
            _ if matches!(json.peek(), Some(b'{' | b'[')) => json.each(|json| {
                json.object(|json, key| read_sampling(json, key, parameters));
            }),
            _ => read_sampling(json, key, parameters),
        });
        self.offers_tools = has_tools && !forbids_tools;
        if let Some(model) = model.filter(|_| !self.model_by_path) {
            self.model = Some(model_name(&model.decode(), max_model));
        }
    }
}

/// A model's name as it is kept.
pub fn model_name(name: &str, max_bytes: usize) -> SmolStr {
    clip(&mask_name(name), max_bytes).into()
}

/// Servers that validate with Pydantic also take a number or a string for a boolean.
fn read_flag(json: &mut Json<'_>) -> Option<bool> {
    match json.raw().trim_matches('"') {
        "true" | "True" | "1" => Some(true),
        "false" | "False" | "0" => Some(false),
        _ => None,
    }
}

fn read_sampling(json: &mut Json<'_>, key: &str, parameters: &mut Parameters) {
    let mut real = || json.number::<f64>().filter(|number| number.is_finite());
    match key {
        "temperature" => parameters.temperature = real(),
        "top_p" | "topP" => parameters.top_p = real(),
        "top_k" | "topK" => parameters.top_k = real(),
        "frequency_penalty" | "frequencyPenalty" => parameters.frequency_penalty = real(),
        "presence_penalty" | "presencePenalty" => parameters.presence_penalty = real(),
        "num_ctx" => parameters.context_size = json.count().map(u64::from),
        "seed" => parameters.seed = json.number(),
        "n" | "n_cmpl" | "candidateCount" => parameters.choice_count = json.count().map(u64::from),
        "max_tokens"
        | "max_completion_tokens"
        | "max_output_tokens"
        | "max_new_tokens"
        | "maxOutputTokens"
        | "maxTokens"
        | "maxTokenCount"
        | "max_gen_len"
        | "n_predict"
        | "num_predict" => {
            parameters.max_tokens = json.count().map(u64::from).or(parameters.max_tokens);
        }
        "logprobs" | "top_logprobs" | "responseLogprobs" | "return_logprob" | "n_probs" => {
            parameters.wants_logprobs |= !matches!(json.raw(), "false" | "null" | "0");
        }
        "json_schema" | "grammar" => {
            parameters.is_constrained |= !matches!(json.raw(), "null" | "\"\"");
        }
        "responseMimeType" => parameters.output_type = output_type(json.text()),
        _ => {}
    }
}

fn read_format(json: &mut Json<'_>, parameters: &mut Parameters) {
    json.member("type", |json| parameters.output_type = output_type(json.text()));
}

fn output_type(format: Option<Text<'_>>) -> Option<&'static str> {
    match &*format?.decode() {
        "json_object" | "json_schema" | "application/json" => Some("json"),
        "text" | "text/plain" => Some("text"),
        _ => None,
    }
}
