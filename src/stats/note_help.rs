//! Each note in plain words.

use serde::Serialize;

use super::advice::{Remedy, advice};
use crate::record::{Note, ServerKind};

#[derive(Debug, Clone, Copy, Serialize)]
pub struct NoteHelp {
    pub meaning: &'static str,
    pub action: &'static str,
}

impl From<Note> for NoteHelp {
    fn from(note: Note) -> Self {
        Self::new(note, ServerKind::Unknown)
    }
}

impl NoteHelp {
    pub fn new(note: Note, server: ServerKind) -> Self {
        let (meaning, action) = match note {
            Note::Stalled => (
                "The stream went silent after its output had begun.",
                "The findings say whether a prefill, preemption or the whole engine was the cause.",
            ),
            Note::ToolCallGap => (
                "A long gap ended in a tool call. Some servers hold the arguments back.",
                "Nothing is wrong, but the worst gap of these requests is no sign of a slow model.",
            ),
            Note::ColdStart => (
                "The server had to load the model first, and TTFT includes that.",
                "If it is common, the cold_start finding says why the model was unloaded.",
            ),
            Note::HiddenReasoning => (
                "The model reasoned without streaming it, so that time counts as waiting.",
                "Compare TTFT only at the same reasoning effort. TPOT leaves those tokens out.",
            ),
            Note::SingleRead => (
                "The whole stream arrived at once, so it has no TPOT.",
                "Unless the reply was tiny, turn off buffering between streamtap and the server.",
            ),
            Note::Coalesced => (
                "Some events arrived together and share a time, so some gaps read as zero.",
                "Trust TPOT over ITL here. If it is common, look for buffering or a busy CPU.",
            ),
            Note::NoFinishReason => (
                "The stream ended cleanly but never said why.",
                "Check that the answer is whole; the server may have cut it short.",
            ),
            Note::UnparsedEvent => (
                "An event could not be read, so counts and times may miss it.",
                "Check that the server speaks the API that the request's path implies.",
            ),
            Note::OversizedEvent => (
                "An event was too large to read. It was forwarded but not measured.",
                "Raise limits.event_size in the configuration.",
            ),
            Note::UnknownEncoding => (
                "The response was compressed in a way that streamtap cannot read.",
                "Have the client accept only gzip, deflate, br or zstd.",
            ),
            Note::UnknownField => (
                "Text came in a field that streamtap does not know, so TTFT may read late.",
                "The console names it. Add it to reasoning_fields, answer_fields or ignored_fields.",
            ),
            Note::SlowClient => (
                "The client read slowly and held the stream back.",
                "Look at the client or its network. These gaps are not the model's.",
            ),
            Note::TapFailed => (
                "Measuring gave up on this request. Its bytes were still forwarded.",
                "See the console for the cause, and report it if no limit explains it.",
            ),
            Note::EmptyReply => (
                "The server counted output tokens, but the client received none.",
                "Check the server's reasoning parser, tool-call parser and chat template.",
            ),
            Note::NoAnswer => (
                "The model reasoned, and the reply finished without an answer.",
                "If it finished by length, raise the token limit or lower the reasoning effort. \
                 Otherwise check the server's reasoning parser.",
            ),
            Note::InvalidToolCall => (
                "The arguments of a function call are not valid JSON.",
                "Check that the server's tool-call parser matches the model, or constrain decoding.",
            ),
            Note::LeakedToolCall => (
                "Tools were offered and none was called, but the answer holds tool-call markup.",
                "Enable the server's tool-call parser for this model, and check its chat template.",
            ),
            Note::Repetition => (
                "The reply ends in a long, exact loop.",
                "Check the sampling settings, the stop tokens, the chat template and the quantization.",
            ),
            Note::HeldBack => (
                "The server generated tokens before it sent the first event, so TTFT reads late.",
                "A tool-call or reasoning parser usually holds them. Compare the server's prefill time.",
            ),
            Note::Background => (
                "The reply only acknowledges a job that runs later.",
                "Its duration says nothing about the model. Stream the job to measure it.",
            ),
            Note::PromptChanged => (
                "The client changed its settings or an early part of a prompt that it otherwise \
                 repeated, so the server could not use its prefix cache.",
                advice(Remedy::FixedPrompt(None), server),
            ),
            Note::CacheNotReused => (
                "The prompt's prefix had been sent before, but this engine computed it again.",
                "The prefix verdict says whether that is the client's, the router's or the server's doing.",
            ),
            Note::DelayedByPrefill => (
                "The stream paused while its engine processed another request's prompt.",
                "Short prompts do this too. If it is worth acting on, a finding names the cause.",
            ),
            Note::DelayedOthers => (
                "Other streams on the same engine paused while this prompt was processed.",
                "If it is worth acting on, a finding says whether the prompt was long or missed the cache.",
            ),
            Note::Queued => (
                "The request waited for the engine before its prompt was processed.",
                "The queueing finding says which limit it waited for.",
            ),
            Note::RepeatedRequest => (
                "The same prompt was sent shortly before, and that attempt failed or was abandoned.",
                "If it is common, compare the client's timeout with the time that a reply takes.",
            ),
            Note::Buffered => (
                "Something between streamtap and the model held the stream back, so its tokens have \
                 no times of their own.",
                advice(Remedy::NoBuffering, server),
            ),
            Note::NotAnalysed => (
                "A limit kept the prompt from being compared with all earlier ones.",
                "If it is common, raise limits.prefix_memory and limits.tap_memory_total.",
            ),
            Note::ContextTruncated => (
                "The server cut the prompt to fit its context, and did not say so.",
                advice(Remedy::LargerContext, server),
            ),
            Note::UnknownFormat => (
                "The reply is in a format that streamtap does not know, so it has no token figures.",
                "The console names its keys. If it is another known API, map the path in measure.paths.",
            ),
        };
        Self { meaning, action }
    }
}
