use super::*;
use crate::record::PrefixVerdict::*;
use crate::record::{ChangeKind, ChangedIn, MissReason, Note};

fn system() -> String {
    prose(0, 8000)
}

fn change(prefix: &Prefix) -> Option<(ChangedIn, ChangeKind, Option<u32>, Option<u64>)> {
    Some((prefix.changed_in?, prefix.change?, prefix.changed_index, prefix.changed_at))
}

/// The prefix of a fourth turn to which `edit` was done, with no session id and no cached count.
fn after_edit(base: impl Fn(u64) -> Value, edit: impl FnOnce(&mut Value)) -> Prefix {
    let mut traffic = Traffic::new();
    (1..4).for_each(|turn| drop(traffic.send(call(base(turn)))));
    let mut body = base(4);
    edit(&mut body);
    let record = traffic.send(call(body));
    assert_eq!(record.session.unwrap().turn, 4);
    record.prefix.unwrap()
}

#[test]
fn the_server_s_count_decides_between_reused_not_reused_and_unreported() {
    let earlier = tokens_in(&chat(&system(), 1, 1));
    for (cached, verdict, missed) in [
        (Some(earlier + 90), Reused, Some(0)),
        (Some(earlier / 128 * 128), Reused, Some(0)),
        (Some(5), NotReused, Some(earlier - 5)),
        (Some(0), NotReused, Some(earlier)),
        (None, Unreported, None),
    ] {
        let mut traffic = Traffic::new();
        let first = traffic.send(call(chat(&system(), 1, 1)).cached(0));
        assert_eq!(first.prefix.unwrap().verdict, New);
        let second = traffic.send(Call { cached, ..call(chat(&system(), 1, 2)) });
        let expected = Prefix {
            reason: (cached == Some(0)).then_some(MissReason::NeverHit),
            reusable_tokens: Some(earlier),
            missed_tokens: missed,
            shared_with: Some(first.span_id),
            idle_ms: Some(Micros::from_millis(2500)),
            ..Prefix::new(verdict)
        };
        assert_eq!(second.prefix, Some(expected));
        assert_eq!(second.notes.contains(Note::CacheNotReused), verdict == NotReused);
    }
}

#[test]
fn large_blocks_are_no_fault_of_the_server() {
    let mut traffic = Traffic::new();
    let mut earlier = 0;
    for turn in 1..14 {
        let body = chat(&prose(0, 1500), 1, turn);
        let cached = std::mem::replace(&mut earlier, tokens_in(&body)) / 784 * 784;
        assert!(!traffic.prefix(call(body).cached(cached)).verdict.is_miss(), "turn {turn}");
    }
    assert_eq!(traffic.prefix(call(chat(&prose(0, 1500), 1, 14)).cached(784)).verdict, NotReused);
}

#[test]
fn twins_may_both_miss_and_a_request_in_flight_counts_from_its_first_output() {
    let mut traffic = Traffic::new();
    let body = || call(chat(&system(), 1, 1));
    let twins =
        [body().cached(0), body().cached(0), body().cached(2000)].map(|it| traffic.start(it));
    assert_eq!(twins.map(|open| traffic.finish(open).prefix.unwrap().verdict), [New, New, Reused]);

    let mut open = traffic.start(call(chat(&prose(7, 8000), 1, 1)));
    assert_eq!(open.0.uncached_share, 1.0);
    traffic.output(&mut open.0);
    traffic.now += Duration::from_secs(1);
    let prefix = traffic.prefix(call(chat(&prose(7, 8000), 2, 1)).cached(0));
    assert_eq!((prefix.verdict, prefix.shared_with), (NotReused, Some(open.1.span_id)));
}

#[test]
fn a_clock_in_a_conversation_costs_the_whole_previous_prompt() {
    let mut traffic = Traffic::new();
    let body = |turn| chat(&format!("It is 10:0{turn}. {}", system()), 1, turn);
    let first = traffic.send(call(body(1)).cached(0));
    let second = traffic.send(call(body(2)).cached(12));
    let prefix = second.prefix.unwrap();
    assert_eq!(change(&prefix), Some((ChangedIn::System, ChangeKind::Edited, Some(0), Some(0))));
    assert_eq!(prefix.missed_tokens, Some(tokens_in(&body(1)) - 12));
    assert_eq!(prefix.compared_with, Some(first.span_id));
    assert!(second.notes.contains(Note::PromptChanged));
    // Some servers take the part that varies out of the prompt.
    assert_eq!(traffic.prefix(call(body(3)).cached(tokens_in(&body(2)))).verdict, Reused);
}

#[test]
fn a_nonce_of_any_length_is_found_across_requests_that_share_a_template() {
    for text in [system(), prose(3, 60_000), "Be brief. ".repeat(800), prose(4, 2500)] {
        for at in [0, text.len() / 3] {
            let mut traffic = Traffic::new();
            for (number, nonce) in (1..).zip(["7", "8", "Wednesday", "Friday"]) {
                let varied = format!("{}{nonce}{}", &text[..at], &text[at..]);
                let prefix = traffic.prefix(call(chat(&varied, number, 1)));
                let offset = Some(at as u64 / 1024 * 1024);
                let expected = (ChangedIn::System, ChangeKind::Edited, Some(0), offset);
                assert_eq!(change(&prefix), (number > 1).then_some(expected), "{nonce} at {at}");
                let lost = (text.len() - at) as u64 / 4;
                assert!(
                    number == 1 || prefix.missed_tokens.unwrap().abs_diff(lost) < lost / 4 + 256
                );
            }
        }
    }
}

#[test]
fn the_offset_of_a_change_counts_the_text_and_not_its_escapes() {
    let text = prose(5, 40_000).replace('a', "\n").replace('b', "\"").replace('c', "\\");
    for at in [0, 1500, 30_000] {
        let mut traffic = Traffic::new();
        let body = |turn| chat(&format!("{}{turn}{}", &text[..at], &text[at..]), 1, turn);
        traffic.send(call(body(1)));
        let offset = traffic.prefix(call(body(2))).changed_at.unwrap() as usize;
        assert!((offset..offset + 1024).contains(&at), "{offset} for {at}");
    }
}

#[test]
fn new_questions_and_other_documents_are_no_change() {
    let (mut traffic, instructions) = (Traffic::new(), prose(0, 300));
    for number in 1..20 {
        let document = prose(number, 6000);
        let mut in_message = chat(&instructions, number, 1);
        in_message["messages"][1]["content"] = document.clone().into();
        let bodies = [
            in_message,
            chat(&format!("{instructions}{document}Answer briefly."), number, 1),
            chat(&format!("{}The user is number {number}.", system()), number + 100, 1),
        ];
        for body in bodies {
            assert_ne!(traffic.prefix(call(body)).verdict, PromptChanged);
        }
    }
    let mut regenerated = chat(&system(), 1, 2);
    traffic.send(call(regenerated.clone()).in_session("s"));
    regenerated["messages"][3]["content"] = "Something else.".into();
    assert_eq!(traffic.prefix(call(regenerated).in_session("s")).verdict, Unreported);
}

#[test]
fn another_document_before_the_same_closing_messages_is_no_change() {
    let request = message("user", "Summarise it.");
    for closing in [
        vec![request.clone()],
        vec![message("assistant", "{")],
        vec![message("assistant", "I have read it."), request],
    ] {
        let mut traffic = Traffic::new();
        for number in 1..4 {
            let mut body = chat("Be brief.", number, 1);
            body["messages"][1]["content"] = prose(number, 6000).into();
            body["messages"].as_array_mut().unwrap().extend(closing.clone());
            assert_eq!(traffic.prefix(call(body).cached(0).in_session("s")).verdict, New);
        }
    }
}

#[test]
fn a_clock_in_a_raw_prompt_is_in_no_message() {
    for session in [None, Some("s")] {
        let mut traffic = Traffic::new();
        let [_, prefix] = [1, 2].map(|clock| {
            let body = json!({ "prompt": format!("t={clock} {}", system()) });
            let mut raw = Call { api: Api::OpenAiCompletions, ..call(body) };
            if let Some(id) = session {
                raw = raw.in_session(id);
            }
            traffic.prefix(raw)
        });
        let place = (prefix.changed_in, prefix.changed_index, prefix.changed_at);
        assert_eq!((prefix.verdict, place), (PromptChanged, (None, None, Some(0))));
    }
}

#[test]
fn changes_to_tools_are_named() {
    let tool = |seed| json!({ "name": format!("t{seed}"), "description": prose(seed, 1500) });
    let base = |turn| {
        let mut body = chat(&system(), 1, turn);
        body["tools"] = json!([tool(1), tool(2), tool(3)]);
        body
    };
    for (tools, kind, index) in [
        (&[1, 3, 2][..], ChangeKind::Reordered, 1),
        (&[1, 2, 3, 4], ChangeKind::Added, 3),
        (&[4, 1, 2, 3], ChangeKind::Added, 0),
        (&[1, 3], ChangeKind::Removed, 1),
        (&[1, 5, 3], ChangeKind::Edited, 1),
    ] {
        let edit =
            |body: &mut Value| body["tools"] = tools.iter().map(|&seed| tool(seed)).collect();
        let expected = Some((ChangedIn::Tools, kind, Some(index), Some(0)));
        assert_eq!(change(&after_edit(base, edit)), expected);

        let (mut traffic, mut stranger) = (Traffic::new(), chat(&system(), 2, 1));
        traffic.send(call(base(1)));
        edit(&mut stranger);
        assert_eq!(change(&traffic.prefix(call(stranger).cached(0))), expected);
    }
}

#[test]
fn the_same_tools_under_other_instructions_are_no_fault_of_the_server() {
    let mut traffic = Traffic::new();
    for number in 1..3 {
        let mut body = chat(&prose(number, 2000), number, 1);
        body["tools"] = json!([{ "description": prose(9, 20_000) }]);
        assert_eq!(traffic.prefix(call(body).cached(0)).verdict, New);
    }
}

#[test]
fn changes_to_the_history_are_named() {
    let base = |turn| chat(&system(), 1, turn);
    let in_message = |kind, index| Some((ChangedIn::Message, kind, Some(index), Some(0)));
    for index in 1..=5 {
        let edited =
            after_edit(base, |body| body["messages"][index]["content"] = prose(77, 400).into());
        assert_eq!(change(&edited), in_message(ChangeKind::Edited, index as u32));
    }
    let dropped =
        after_edit(base, |body| drop(body["messages"].as_array_mut().unwrap().drain(1..3)));
    assert_eq!(change(&dropped), in_message(ChangeKind::Removed, 1));
    let summarised = after_edit(base, |body| {
        body["messages"].as_array_mut().unwrap().splice(1..5, [message("user", "So far: little.")]);
    });
    assert_eq!(change(&summarised), in_message(ChangeKind::Edited, 1));

    let reasoned = |turn| {
        let mut body = base(turn);
        if turn == 3 {
            body["messages"][4]["reasoning_content"] = prose(5, 900).into();
        }
        body
    };
    assert_eq!(change(&after_edit(reasoned, |_| {})), in_message(ChangeKind::ReasoningRemoved, 4));
    let switched = after_edit(base, |body| body["model"] = "larger".into());
    assert_eq!(change(&switched), Some((ChangedIn::Model, ChangeKind::Edited, None, None)));
}

#[test]
fn a_prefix_that_only_another_engine_has_is_the_router_s_miss() {
    let mut traffic = Traffic::new();
    let body = |turn| chat(&system(), 1, turn);
    let first = traffic.send(call(body(1)).cached(0));
    let second = traffic.send(call(body(2)).on("b").cached(0));
    let prefix = second.prefix.unwrap();
    assert_eq!((prefix.verdict, prefix.reusable_tokens), (OtherReplica, Some(0)));
    assert_eq!(prefix.longest_shared(), Some((first.span_id, tokens_in(&body(1)))));

    let third = traffic.prefix(call(body(3)).cached(tokens_in(&body(1))));
    let one_turn = tokens_in(&body(2)) - tokens_in(&body(1));
    assert_eq!((third.verdict, third.missed_tokens), (OtherReplica, Some(one_turn)));
    // Engines that share their cache miss nothing.
    assert_eq!(traffic.prefix(call(body(4)).on("c").cached(tokens_in(&body(3)))).verdict, Reused);
}

#[test]
fn without_any_count_a_change_is_found_and_has_no_price() {
    let mut traffic = Traffic::new();
    let mut send = |turn| {
        let body = chat(&format!("{turn}{}", system()), 1, turn);
        traffic.prefix(Call { input: None, ..call(body) })
    };
    let [_, second] = [1, 2].map(&mut send);
    assert_eq!((second.verdict, second.missed_tokens), (PromptChanged, None));
}

#[test]
fn memory_is_bounded_and_a_forgotten_prompt_is_new() {
    let mut settings = Settings::default();
    settings.limits.prefix_memory = 64 << 10;
    let mut traffic = Traffic::with(&settings);
    traffic.send(call(chat(&system(), 1, 1)).cached(0));
    for number in 2..400 {
        traffic.send(call(chat(&prose(number, 300), number, 1)).in_session(&number.to_string()));
        assert!(traffic.analyzer.bytes() <= settings.limits.prefix_memory);
    }
    assert!(traffic.analyzer.waiting.is_empty() && traffic.analyzer.placed.is_empty());
    for replica in ["b", "a"] {
        let open = traffic.start(call(chat(&system(), 1, 2)).on(replica).cached(0));
        let (request, mut record) = open;
        traffic.analyzer.finished(&request, &mut record);
        assert_eq!(record.prefix.unwrap().verdict, New);
    }
}
