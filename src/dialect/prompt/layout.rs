//! Where each API's request holds the parts of its prompt, and the ids of its conversation.

use crate::record::{Api, Feature, MissReason};

/// The members of an object that matter, by key.
pub type PromptLayout = &'static [(&'static str, Member)];

#[derive(Debug, Clone, Copy)]
pub enum Member {
    /// A list of tool definitions.
    Tools,
    /// A string, a list of parts, or an object that has either.
    System,
    /// A list of messages, or one string or object that stands for a user's message.
    Messages,
    /// A text or a list of token ids, which the model reads as it is.
    RawPrompt,
    /// Its presence means that the server adds a history which the body does not hold.
    StoredHistory,
    /// A list of images, which the model reads before the prompt.
    Images,
    Id(IdField),
    /// Prompts that differ in it share no cache.
    Namespace,
    /// A change in it can void a cached prefix.
    Setting(MissReason),
    /// It turns the cache off by being there, or by being false.
    OptOut(MissReason),
    /// Anthropic's request for a cache marker at the prompt's end.
    MarksEnd,
    /// OpenAI's choice between such a marker and only the client's own.
    MarkerMode,
    /// An object with a layout of its own.
    Within(PromptLayout),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IdField {
    Session,
    Thread,
    /// A session, as a string or as an object with an `id`.
    Conversation,
    /// The same, when the server holds the conversation's messages.
    StoredConversation,
    /// It names a person. Only a session id that Claude Code put inside it is taken.
    UserId,
    PreviousResponse,
}

use IdField::*;
use Member::*;
use MissReason::*;

/// What any API's body may hold, after the API's own members.
pub const COMMON: PromptLayout = &[
    ("conversation", Id(Conversation)),
    ("client_metadata", Within(&[("session_id", Id(Session)), ("thread_id", Id(Thread))])),
    ("metadata", Within(&[("user_id", Id(UserId)), ("session_id", Id(Session))])),
    ("session_id", Id(Session)),
    ("thread", Within(&[("previous_message_id", Id(PreviousResponse))])),
    ("cache_salt", Namespace),
    ("extra_key", Namespace),
    ("lora_path", Namespace),
    ("cache_control", MarksEnd),
    ("prompt_cache_options", Within(&[("mode", MarkerMode)])),
    ("prompt_logprobs", OptOut(PromptLogprobs)),
    ("cache_prompt", OptOut(CachePrompt)),
    ("reasoning", Setting(Reasoning)),
    ("reasoning_effort", Setting(Reasoning)),
    ("thinking", Setting(Reasoning)),
    ("think", Setting(Reasoning)),
    ("output_config", Within(&[("effort", Setting(Reasoning)), ("format", Setting(OutputFormat))])),
    ("response_format", Setting(OutputFormat)),
    ("output_format", Setting(OutputFormat)),
    ("chat_template_kwargs", Setting(TemplateArguments)),
    ("tool_choice", Setting(ToolChoice)),
    ("verbosity", Setting(Verbosity)),
    ("prompt_cache_key", Setting(CacheKey)),
    ("service_tier", Setting(ServiceTier)),
    ("speed", Setting(ServiceTier)),
];

const CHAT: PromptLayout =
    &[("messages", Messages), ("system", System), ("tools", Tools), ("functions", Tools)];

const RESPONSES: PromptLayout = &[
    ("input", Messages),
    ("instructions", System),
    ("tools", Tools),
    ("previous_response_id", Id(PreviousResponse)),
    ("conversation", Id(StoredConversation)),
    ("text", Within(&[("format", Setting(OutputFormat)), ("verbosity", Setting(Verbosity))])),
    // A stored template.
    ("prompt", StoredHistory),
];

const GEMINI: PromptLayout = &[
    ("contents", Messages),
    ("systemInstruction", System),
    ("system_instruction", System),
    ("tools", Tools),
    ("cachedContent", StoredHistory),
    ("cached_content", StoredHistory),
    (
        "generationConfig",
        Within(&[
            ("thinkingConfig", Setting(Reasoning)),
            ("responseSchema", Setting(OutputFormat)),
            ("responseJsonSchema", Setting(OutputFormat)),
        ]),
    ),
    // Cloud Code wraps the request.
    (
        "request",
        Within(&[
            ("contents", Messages),
            ("systemInstruction", System),
            ("tools", Tools),
            ("session_id", Id(Session)),
        ]),
    ),
];

const INTERACTIONS: PromptLayout = &[
    ("input", Messages),
    ("system_instruction", System),
    ("tools", Tools),
    ("previous_interaction_id", Id(PreviousResponse)),
];

/// InvokeModel takes each model's own body.
const BEDROCK: PromptLayout = &[
    ("messages", Messages),
    ("system", System),
    ("tools", Tools),
    ("toolConfig", Within(&[("tools", Tools)])),
    ("prompt", RawPrompt),
    ("inputText", RawPrompt),
];

const OLLAMA_GENERATE: PromptLayout =
    &[("prompt", RawPrompt), ("system", System), ("context", StoredHistory), ("images", Images)];

/// Several of these APIs share a path, so one layout serves them all.
const COMPLETION: PromptLayout = &[
    ("prompt", RawPrompt),
    ("text", RawPrompt),
    ("input_ids", RawPrompt),
    ("inputs", RawPrompt),
    ("text_input", RawPrompt),
    ("token_ids", RawPrompt),
];

pub fn layout_of(api: Api) -> PromptLayout {
    match api {
        Api::OpenAiChat | Api::AnthropicMessages | Api::OllamaChat | Api::CohereChat => CHAT,
        Api::BedrockConverse | Api::BedrockInvoke => BEDROCK,
        Api::GeminiInteractions => INTERACTIONS,
        Api::OpenAiResponses => RESPONSES,
        Api::Gemini => GEMINI,
        Api::OllamaGenerate => OLLAMA_GENERATE,
        Api::OpenAiCompletions
        | Api::LlamaCppCompletion
        | Api::SglangGenerate
        | Api::TgiGenerate
        | Api::TritonGenerate
        | Api::VllmGenerate => COMPLETION,
        Api::Embeddings
        | Api::Rerank
        | Api::Pooling
        | Api::OpenAiTranscription
        | Api::OpenAiSpeech
        | Api::OpenAiImages => &[],
    }
}

/// What a member of a message, or of one of its parts, is. The APIs never name these at odds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MessageMember {
    /// Text, or parts that hold it.
    Content,
    Role,
    Type,
    Reasoning,
    CacheMarker,
    /// It does not reach the model.
    Ignored,
    Other,
}

pub fn message_member(key: &[u8]) -> MessageMember {
    match key {
        b"content" | b"text" | b"parts" | b"output" => MessageMember::Content,
        b"role" => MessageMember::Role,
        b"type" => MessageMember::Type,
        b"reasoning" | b"reasoning_content" | b"reasoning_details" | b"thinking" | b"thought"
        | b"reasoningContent" | b"thoughtSignature" => MessageMember::Reasoning,
        b"id" | b"status" | b"annotations" | b"logprobs" => MessageMember::Ignored,
        _ if is_cache_marker(key) => MessageMember::CacheMarker,
        _ => MessageMember::Other,
    }
}

/// The kind of media that a part's type, a key of a part or a MIME type names.
pub fn media_kind(name: &[u8]) -> Option<Feature> {
    match name.split(|&byte| matches!(byte, b'/' | b'\\')).next()? {
        b"image" | b"images" | b"image_url" | b"input_image" => Some(Feature::Images),
        b"audio" | b"audio_url" | b"input_audio" => Some(Feature::Audio),
        b"document" | b"file" | b"input_file" | b"application" => Some(Feature::Documents),
        _ => None,
    }
}

/// Clients move these on every turn, and servers take them out of the prompt.
pub fn is_cache_marker(key: &[u8]) -> bool {
    matches!(key, b"cache_control" | b"cachePoint" | b"prompt_cache_breakpoint")
}

/// Keys whose value is encoded media, so that its length says nothing of its tokens.
pub fn is_media(key: &[u8]) -> bool {
    matches!(key, b"data" | b"url" | b"image_url" | b"images" | b"file_data" | b"bytes")
}
