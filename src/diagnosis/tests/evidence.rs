//! What the servers' counts show beyond their face value: cut prompts, and zeros that are left out.

use super::simulation::second;
use super::*;
use crate::diagnosis::FindingKind;
use crate::record::{
    Api, Micros, MissReason, Note, Outcome, Prefix, PrefixVerdict, PromptText, Session,
    SessionSource,
};

fn reply(api: Api, number: usize, input: u64) -> Record {
    Record {
        status: Some(200),
        outcome: Outcome::Completed,
        duration_ms: Micros::from_millis(500),
        input_tokens: Some(input),
        output_tokens: Some(8),
        prefix: Some(Prefix::new(PrefixVerdict::New)),
        ..Record::new(api, second(number as f64), "i".into(), "p".into())
    }
}

/// Turns that extend each other, each with its bytes, its words and the server's count.
fn conversation(api: Api, turns: &[(u64, u64, u64)]) -> Vec<Record> {
    let mut records: Vec<Record> = Vec::new();
    for (number, &(bytes, words, counted)) in turns.iter().enumerate() {
        let mut record = Record { request_bytes: bytes, ..reply(api, number, counted) };
        record.context.prompt_text = Some(PromptText { bytes, words, has_reasoning: false });
        if let Some(previous) = records.last() {
            record.session = Some(Session {
                id: "s".into(),
                source: SessionSource::Inferred,
                thread: None,
                turn: number as u32 + 1,
                previous_span_id: Some(previous.span_id),
                think_ms: None,
            });
            record.prefix = Some(Prefix {
                reusable_tokens: previous.input_tokens.min(Some(counted)),
                shared_with: Some(previous.span_id),
                ..Prefix::new(PrefixVerdict::Unreported)
            });
        }
        records.push(record);
    }
    records
}

fn cuts(records: &[Record]) -> Vec<Option<u64>> {
    settled(records).iter().map(|record| record.cut_input_tokens).collect()
}

#[test]
fn a_count_that_falls_while_the_chat_grows_is_a_cut_and_no_miss() {
    let mut records = conversation(Api::OllamaChat, &[(14_000, 2500, 3461), (44_000, 7900, 2051)]);
    records[1].prefix.as_mut().unwrap().verdict = PrefixVerdict::NotReused;
    records[1].notes.insert(Note::CacheNotReused);
    let cut = settled(&records).remove(1);
    assert_eq!(cut.cut_input_tokens, Some(10_877 - 2051));
    assert_eq!(Vec::from_iter(cut.notes.iter()), [Note::ContextTruncated]);
    assert_eq!(cut.prefix.unwrap().verdict, PrefixVerdict::New);
    let [finding] = &diagnose(&records).findings[..] else { panic!() };
    assert_eq!(finding.kind, FindingKind::ContextTruncated);
    assert!(finding.text.contains("8,800 tokens") && finding.text.contains("num_ctx"));
}

#[test]
fn a_chat_stays_cut_until_the_context_grows() {
    let counts = [300, 600, 900, 850, 870, 1800];
    let turns: Vec<_> = (1..).zip(counts).map(|(n, count)| (n * 1300, n * 230, count)).collect();
    let expected = [None, None, None, Some(350), Some(630), None];
    for api in [Api::OllamaChat, Api::OpenAiChat] {
        assert_eq!(cuts(&conversation(api, &turns)), expected);
    }
}

#[test]
fn a_chat_that_lost_little_stays_cut_while_it_grows() {
    let turns = [(500, 90, 127), (1000, 180, 225), (1500, 270, 239), (2000, 360, 337)];
    let cut = cuts(&conversation(Api::OllamaChat, &turns));
    assert_eq!(Vec::from_iter(cut.iter().map(Option::is_some)), [false, false, true, true]);
}

#[test]
fn one_prompt_is_cut_only_if_its_words_cannot_fit_its_count() {
    for (api, prompt, is_cut) in [
        (Api::OllamaChat, (7000, 1250, 512), true),
        (Api::OpenAiChat, (7000, 1250, 512), true),
        (Api::OllamaChat, (7000, 1250, 700), true),
        (Api::OllamaChat, (7000, 1250, 1400), false),
        // Numbers, and one letter over and over.
        (Api::OllamaChat, (1100, 200, 512), false),
        (Api::OllamaChat, (7000, 0, 512), false),
        // Nothing shows that this server counts the whole prompt.
        (Api::OpenAiChat, (7000, 1250, 700), false),
    ] {
        assert_eq!(cuts(&conversation(api, &[prompt]))[0].is_some(), is_cut, "{api} {prompt:?}");
    }
}

#[test]
fn a_low_count_has_innocent_causes_too() {
    let constant = conversation(Api::OpenAiChat, &[(4000, 700, 1000), (8000, 1400, 1000)]);
    let uncached = [(900, 160, 210), (4000, 700, 720), (7000, 1250, 700)];
    let mut reasoned = conversation(Api::OllamaChat, &[(900, 160, 3000), (1400, 250, 400)]);
    reasoned[0].context.prompt_text.as_mut().unwrap().has_reasoning = true;
    let padded = conversation(Api::OllamaChat, &[(900, 160, 210), (9000, 162, 350)]);
    for records in [constant, conversation(Api::OpenAiChat, &uncached), reasoned, padded] {
        assert!(cuts(&records).iter().all(Option::is_none), "{records:?}");
    }
}

#[test]
fn a_count_is_read_as_its_server_means_it() {
    let counts = |api, id: &str, reported: [Option<u64>; 3]| {
        let records = reported.iter().enumerate().map(|(number, &cached_input_tokens)| Record {
            cached_input_tokens,
            response_id: Some(id.into()),
            ..reply(api, number, 3000)
        });
        Vec::from_iter(settled(&Vec::from_iter(records)).iter().map(|it| it.cached_input_tokens))
    };
    let (hit, zero) = (Some(2048), Some(0));
    assert_eq!(counts(Api::Gemini, "a", [None; 3]), [zero; 3]);
    assert_eq!(counts(Api::AnthropicMessages, "a", [None, hit, None]), [zero, hit, zero]);
    assert_eq!(counts(Api::OpenAiChat, "a", [None; 3]), [None; 3]);
    assert_eq!(counts(Api::OpenAiChat, "a", [zero, hit, None]), [zero, hit, None]);
    assert_eq!(counts(Api::OpenAiResponses, "resp_123456", [zero; 3]), [None; 3]);
    assert_eq!(counts(Api::OpenAiResponses, "resp_123456", [zero, hit, zero]), [zero, hit, zero]);
}

fn missed(number: usize, verdict: PrefixVerdict, reason: Option<MissReason>) -> Record {
    let prefix = Prefix { reason, missed_tokens: Some(2000), ..Prefix::new(verdict) };
    Record {
        cached_input_tokens: Some(0),
        prefix: Some(prefix),
        ..reply(Api::OpenAiChat, number, 2100)
    }
}

#[test]
fn the_advice_for_a_miss_fits_its_reason_and_its_server() {
    use {MissReason::*, PrefixVerdict::*};
    for (verdict, reason, upstream, words) in [
        (NotRequested, Some(CacheControl), "api.anthropic.com:443", "Put cache_control"),
        (NotRequested, Some(Breakpoint), "api.openai.com:443", "prompt_cache_breakpoint"),
        (NotReused, None, "api.openai.com:443", "ask the provider"),
        (NotReused, Some(NeverHit), "gpu:8000", "never reported a cache hit"),
        (NotReused, Some(SeveralCaches), "gpu:8000", "several caches"),
    ] {
        let records = (0..5)
            .map(|n| Record { upstream: Some(upstream.into()), ..missed(n, verdict, reason) });
        let findings = diagnose(&Vec::from_iter(records)).findings;
        assert_eq!((findings[0].kind.name(), findings[0].requests), (verdict.name(), 5));
        assert!(findings[0].text.contains(words), "{}", findings[0].text);
    }
}

#[test]
fn misses_are_taken_back_once_the_engine_shows_a_larger_minimum() {
    for (hit, findings) in [(4352, 0), (2000, 1)] {
        let early = (0..5).map(|n| missed(n, PrefixVerdict::NotReused, Some(MissReason::NeverHit)));
        let later = Record { cached_input_tokens: Some(hit), ..reply(Api::OpenAiChat, 5, 5000) };
        assert_eq!(diagnose(&Vec::from_iter(early.chain([later]))).findings.len(), findings);
    }
}

#[test]
fn streams_that_cannot_be_measured_are_a_finding() {
    for (notes, kind) in [
        (&[Note::UnparsedEvent, Note::NoFinishReason][..], FindingKind::Broken),
        (&[Note::Buffered], FindingKind::Buffering),
    ] {
        let noted =
            |n| Record { notes: notes.iter().copied().collect(), ..reply(Api::OpenAiChat, n, 9) };
        assert_eq!(diagnose(&Vec::from_iter((0..5).map(noted))).findings[0].kind, kind);
    }
}
