use std::time::Duration;

use serde_json::{Value, json};

use super::*;

const MS: Duration = Duration::from_millis(1);

#[tokio::test]
async fn steps_never_come_before_their_offsets() {
    let script = Script::sse().paced(20 * MS, 10 * MS, ["a", "b", "c"]);
    let server = Simulator::playing(script).unwrap();
    let reply = client::send(server.address(), client::chat("m")).await.unwrap();
    assert_eq!(reply.headers["content-type"], "text/event-stream");
    assert_eq!(reply.text().await.unwrap(), "abc");

    let received = server.request(0).await;
    assert_eq!(received.request.uri(), "/v1/chat/completions");
    let offsets: Vec<_> = received.sent().iter().map(|&sent| sent - received.arrived).collect();
    assert!(offsets[0] >= 20 * MS && offsets[1] >= 30 * MS && offsets[2] >= 40 * MS);
}

#[tokio::test]
async fn aborting_delivers_what_came_before_and_no_clean_end() {
    let server = Simulator::playing(Script::sse().send("a").abort()).unwrap();
    let mut reply = client::send(server.address(), client::get("/")).await.unwrap();
    assert_eq!(reply.chunk().await.unwrap().unwrap(), "a");
    assert!(reply.chunk().await.is_err());
}

#[tokio::test]
async fn a_whole_reply_can_be_late() {
    let script = Script::json(429, &json!({"a": 1})).at(10 * MS).send_headers();
    let server = Simulator::playing(script).unwrap();
    let reply = client::send(server.address(), client::get("/")).await.unwrap();
    assert_eq!(reply.status, 429);
    assert_eq!(reply.text().await.unwrap(), r#"{"a":1}"#);
    let received = server.request(0).await;
    assert!(received.sent()[0] - received.arrived >= 10 * MS);
}

#[test]
fn chat_events_are_json_whatever_the_text() {
    let chat = Chat::new("m\"");
    let data = |event: bytes::Bytes| serde_json::from_slice::<Value>(&event[6..]).unwrap();
    assert_eq!(data(chat.content("a\n\""))["choices"][0]["delta"]["content"], "a\n\"");
    assert_eq!(data(chat.finish("stop"))["choices"][0]["finish_reason"], "stop");
    assert_eq!(data(chat.usage(2, 3))["usage"]["total_tokens"], 5);
    assert_eq!(data(chat.role())["model"], "m\"");
}

#[test]
fn a_long_prompt_is_prefilled_in_chunks_that_slow_every_step() {
    let mut scheduler = BatchScheduler::new(SchedulerConfig {
        step_time: 10 * MS,
        time_per_sequence: Duration::ZERO,
        time_per_prefill_token: MS,
        max_prefill_tokens: 100,
        max_sequences: 3,
        kv_tokens: u32::MAX,
    });
    for (id, tokens) in [(1, 20), (2, 210), (3, 5), (4, 5)] {
        scheduler.add(id, tokens);
    }
    let step = |ms, prefills: &[(u64, u32)], outputs: &[u64]| EngineStep {
        duration: MS * ms,
        prefills: prefills.into(),
        outputs: outputs.into(),
        preempted: Vec::new(),
    };
    assert_eq!(scheduler.step(), step(110, &[(1, 20), (2, 80)], &[1]));
    assert_eq!(scheduler.step(), step(110, &[(2, 100)], &[1]));
    assert_eq!(scheduler.step(), step(45, &[(2, 30), (3, 5)], &[1, 2, 3]));
    assert_eq!(scheduler.step(), step(10, &[], &[1, 2, 3]));
    scheduler.remove(2);
    assert_eq!(scheduler.step(), step(15, &[(4, 5)], &[1, 3, 4]));
}

#[test]
fn a_full_kv_cache_preempts_the_latest_sequence_and_admits_nobody() {
    let mut scheduler = BatchScheduler::new(SchedulerConfig {
        step_time: MS,
        time_per_sequence: Duration::ZERO,
        time_per_prefill_token: Duration::ZERO,
        max_prefill_tokens: 100,
        max_sequences: 8,
        kv_tokens: 24,
    });
    (1..=3).for_each(|id| scheduler.add(id, 10));
    assert_eq!(scheduler.step().outputs, [1, 2]);
    assert_eq!(scheduler.step().outputs, [1, 2]);
    let step = scheduler.step();
    assert_eq!((step.outputs, step.preempted), (vec![1], vec![2]));
    scheduler.remove(1);
    assert_eq!(scheduler.step().prefills, [(2, 12), (3, 10)]);
}
