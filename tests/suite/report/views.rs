//! Filters, groups and the layouts of a report.

use super::*;

#[test]
fn comparisons_filter_by_numbers_and_times() {
    let logs =
        Logs::new([100, 200, 300, 2000].map(|ttft| request(0, ttft)).into_iter().chain([Record {
            status: Some(429),
            outcome: Outcome::HttpError,
            ..abandoned(10)
        }]));
    for (conditions, requests) in [
        ("ttft>200ms", 2),
        ("ttft_ms>=200", 3),
        ("ttft>100ms --where ttft<2s", 2),
        ("ttft<1h", 4),
        ("status>=400", 1),
        ("duration<1s", 1),
        ("input_tokens>299 --where outcome=completed", 4),
        ("session.id= --where itl_ms.max=", 5),
    ] {
        let report = logs.json(&format!("log --where {conditions}"));
        assert_eq!(report["overall"]["requests"], requests, "{conditions}");
    }
}

#[test]
fn several_keys_make_one_row_for_each_combination() {
    let logs = Logs::new((0..8).map(|n| Record {
        instance: format!("pod-{}", n % 4).into(),
        labels: (n < 4).then(|| ("team".into(), "a".into())).into_iter().collect(),
        ..request(n, 100)
    }));
    for by in ["instance,team", "instance --by label.team"] {
        let report = logs.json(&format!("log --by {by}"));
        assert_eq!(report["by"], "instance,label.team");
        let names = each(&report["groups"], "/name");
        assert_eq!(
            [&names[0], &names[1], &names[8]],
            [&json!("pod-0 / (unlabelled)"), &json!("pod-0 / a"), &Value::Null]
        );
    }
    let text = logs.run("log --by instance --brief").stdout;
    assert_eq!(text.lines().filter(|line| line.contains("pod-")).count(), 4);
    assert!(text.lines().count() <= 24, "{text}");
    let text = logs.run("log --slowest 1").stdout;
    assert!(text.lines().any(|line| line.contains(" 300 ") && line.contains("team=a")), "{text}");
}

#[test]
fn the_page_opens_with_the_verdict_that_the_exit_status_follows() {
    let logs = Logs::new(steady(50, 100).chain([abandoned(900)])).with("old", steady(50, 100));
    let arguments = "log --baseline old --max-regression 10% --where api=openai.chat --html -";
    let page = logs.run(&format!("{arguments} --slo ttft.p95<50ms")).stdout;
    let first_card = page.split("<h3>").nth(1).unwrap();
    assert!(first_card.starts_with("Verdict: an objective was missed"), "{first_card}");
    assert!(first_card.contains("ttft.p95&lt;50ms"));
    assert!(
        page.contains("Filters: --where api=openai.chat") && page.contains("also counts 1 wait")
    );
    assert!(logs.run(arguments).stdout.contains("<h3>Verdict: passed"));
}

#[test]
fn every_form_opens_with_findings_whose_requests_can_be_listed() {
    let failed = (0..4).map(|n| Record { outcome: Outcome::Truncated, ..request(n, 100) });
    let logs =
        Logs::new(steady(20, 100).chain(failed).chain([noted(Note::Repetition, request(0, 100))]))
            .with("healthy", steady(20, 100));
    let findings = &logs.json("log")["findings"];
    assert_eq!(each(findings, "/kind"), json!(["errors", "broken"]));
    for finding in findings.as_array().unwrap() {
        let [text, filter] = ["text", "filter"].map(|key| finding[key].as_str().unwrap());
        let listed = &logs.json(&format!("log --where {filter} --slowest 20"))["slowest"];
        assert_eq!(finding["requests"], listed.as_array().unwrap().len());
        for form in ["", "--brief", "--html -", "--baseline healthy"] {
            let output = logs.run(&format!("log {form}")).stdout.replace("&#39;", "'");
            // The page sets the advice apart.
            let text = if form == "--html -" { text.split(". ").next().unwrap() } else { text };
            assert!(output.find(text).unwrap() < output.find("TTFT").unwrap(), "{form}");
        }
    }
    assert_eq!(logs.json("healthy")["findings"], json!([]));
    assert!(logs.run("healthy").stdout.contains("Nothing stands out."));
    let missed = logs.run("healthy --slo ttft.p95<1ms").stdout;
    assert!(missed.contains("No cause stands out, but the run did not pass"), "{missed}");
}
