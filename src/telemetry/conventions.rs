//! A request's operation, provider and error type under the GenAI semantic conventions.

use std::borrow::Cow;

use opentelemetry::{InstrumentationScope, KeyValue, StringValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::TelemetryResourceDetector;

use super::names::attribute;
use crate::config::{Proxy, Settings};
use crate::record::hosted_provider;
use crate::record::{Api, Outcome};

pub fn operation(api: Api) -> &'static str {
    match api {
        Api::OpenAiChat
        | Api::OpenAiResponses
        | Api::AnthropicMessages
        | Api::OllamaChat
        | Api::BedrockConverse
        | Api::BedrockInvoke
        | Api::CohereChat => "chat",
        Api::OpenAiCompletions
        | Api::OllamaGenerate
        | Api::LlamaCppCompletion
        | Api::SglangGenerate
        | Api::TgiGenerate
        | Api::TritonGenerate
        | Api::VllmGenerate => "text_completion",
        Api::Gemini
        | Api::GeminiInteractions
        | Api::OpenAiTranscription
        | Api::OpenAiSpeech
        | Api::OpenAiImages => "generate_content",
        Api::Embeddings => "embeddings",
        Api::Rerank => "rerank",
        Api::Pooling => "pooling",
    }
}

/// The attribute values that describe one proxy. They clone without allocating.
pub struct ProxyAttributes {
    pub name: StringValue,
    pub host: StringValue,
    pub port: u16,
    provider: Option<StringValue>,
}

impl ProxyAttributes {
    pub fn all(settings: &Settings) -> Vec<Self> {
        settings.proxies.iter().map(Self::new).collect()
    }

    fn new(proxy: &Proxy) -> Self {
        let shared = |text: &str| StringValue::from(std::sync::Arc::<str>::from(text));
        let host = proxy.upstream.host();
        Self {
            name: proxy.name.clone().into(),
            host: shared(host),
            port: proxy.upstream.port,
            provider: proxy.provider.as_deref().or(hosted_provider(host)).map(shared),
        }
    }

    /// The configured or hosted provider, else the one whose API the request speaks.
    pub fn provider(&self, api: Api) -> StringValue {
        let author = match api {
            Api::OpenAiChat
            | Api::OpenAiCompletions
            | Api::OpenAiResponses
            | Api::Embeddings
            | Api::OpenAiTranscription
            | Api::OpenAiSpeech
            | Api::OpenAiImages
            | Api::Rerank => "openai",
            Api::AnthropicMessages => "anthropic",
            Api::Gemini | Api::GeminiInteractions => "gcp.gemini",
            Api::BedrockConverse | Api::BedrockInvoke => "aws.bedrock",
            Api::CohereChat => "cohere",
            Api::TritonGenerate => "triton",
            Api::VllmGenerate | Api::Pooling => "vllm",
            Api::OllamaChat | Api::OllamaGenerate => "ollama",
            Api::LlamaCppCompletion => "llama.cpp",
            Api::SglangGenerate => "sglang",
            Api::TgiGenerate => "tgi",
        };
        self.provider.clone().unwrap_or(author.into())
    }
}

/// `error.type`. Neither a client nor a server can add to its values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ErrorType {
    Status(u16),
    Outcome(Outcome),
}

impl ErrorType {
    pub fn of(outcome: Outcome, status: Option<u16>) -> Option<Self> {
        match (outcome, status) {
            (Outcome::HttpError, Some(status)) => Some(Self::Status(status)),
            _ => outcome.is_error().then_some(Self::Outcome(outcome)),
        }
    }

    pub fn name(self) -> Cow<'static, str> {
        match self {
            Self::Status(status) => status.to_string().into(),
            Self::Outcome(outcome) => outcome.name().into(),
        }
    }
}

/// Built from the settings alone, which already hold what the `OTEL_*` variables said.
pub fn resource(settings: &Settings) -> Resource {
    let configured = settings.telemetry.resource.iter();
    Resource::builder_empty()
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_attributes([
            KeyValue::new(attribute::SERVICE_NAME, env!("CARGO_PKG_NAME")),
            KeyValue::new(attribute::SERVICE_VERSION, env!("CARGO_PKG_VERSION")),
            KeyValue::new(attribute::SERVICE_INSTANCE, settings.instance.clone()),
            KeyValue::new(attribute::PROCESS_PID, i64::from(std::process::id())),
        ])
        .with_attributes(configured.map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
        .build()
}

pub fn scope() -> InstrumentationScope {
    InstrumentationScope::builder(env!("CARGO_PKG_NAME"))
        .with_version(env!("CARGO_PKG_VERSION"))
        .with_schema_url("https://opentelemetry.io/schemas/1.41.0")
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_provider_is_configured_else_hosted_else_the_apis_author() {
        let provider = |url: &str, configured: Option<&str>, api| {
            let provider = configured.map(String::from);
            let proxy = Proxy { provider, ..Proxy::new(url.parse().unwrap()) };
            ProxyAttributes::new(&proxy).provider(api).to_string()
        };
        assert_eq!(provider("https://api.groq.com", Some("vllm"), Api::OpenAiChat), "vllm");
        assert_eq!(provider("https://API.groq.com", None, Api::OpenAiChat), "groq");
        assert_eq!(
            provider("us-east1-aiplatform.googleapis.com", None, Api::Gemini),
            "gcp.vertex_ai"
        );
        for (host, name) in [
            ("bedrock-runtime.us-east-1.amazonaws.com", "aws.bedrock"),
            ("vpce-1.bedrock-runtime.eu-west-1.vpce.amazonaws.com", "aws.bedrock"),
            ("bedrock-mantle.us-east-1.api.aws", "aws.bedrock"),
            ("aiplatform.eu.rep.googleapis.com", "gcp.vertex_ai"),
            ("bedrock.example.com", "anthropic"),
        ] {
            assert_eq!(provider(host, None, Api::AnthropicMessages), name);
        }
        assert_eq!(provider("https://minimax.ai", None, Api::OpenAiChat), "openai");
        assert_eq!(provider("localhost:11434", None, Api::OllamaChat), "ollama");
    }
}
