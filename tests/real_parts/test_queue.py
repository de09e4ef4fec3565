"""The queue that streamtap finds from outside, against vLLM's own queue time."""

import json
import os
import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest

from harness import streamtap
from harness.process import run
from harness.streamtap import Record
from incidents import scenarios
from incidents.run import cause
from incidents.scenarios import VLLM, Plan

pytestmark = pytest.mark.vllm

QUEUED_MS = 250
# A wait between the two is too near the threshold to be called either.
NOT_QUEUED_MS = 125


def light_queue(plan: Plan) -> None:
    plan.configure(slots=4, prefill_chunk=256)
    plan.usual = replace(plan.usual, count=6, think=(0.2, 2.0))
    plan.length *= 2


def long_prompts(plan: Plan) -> None:
    plan.configure(slots=4, prefill_chunk=256)
    plan.usual = replace(plan.usual, count=4, message=(500, 1400), turns=1, think=(0.5, 7))
    plan.length *= 3


def long_prompts_with_room(plan: Plan) -> None:
    long_prompts(plan)
    plan.configure(slots=None, prefill_chunk=None)


def warm_cache(plan: Plan) -> None:
    plan.configure(slots=3, prefill_chunk=256)
    plan.usual = replace(plan.usual, system=1100)
    plan.arrive(5, think=(0.2, 1.5))


def healthy(plan: Plan) -> None:
    plan.configure(prefill_chunk=256)
    plan.usual = replace(plan.usual, count=4)


RUNS: list[tuple[Callable[[Plan], None], str | None]] = [
    (light_queue, "slots"),
    (long_prompts, "prefills"),
    (long_prompts_with_room, None),
    (warm_cache, "slots"),
    (scenarios.too_few_slots, "slots"),
    (scenarios.too_little_kv_memory, "kv_memory"),
    (healthy, None),
]


def as_by_default(record: Record) -> Record:
    """What is left without the flags that make vLLM report its times and its cached tokens."""
    return record | {"server": dict.fromkeys(record["server"]), "cached_input_tokens": None}


@pytest.mark.parametrize(("scenario", "limit"), RUNS, ids=[run.__name__ for run, _ in RUNS])
def test_the_estimate_agrees_with_the_engine(
    tmp_path: Path, scenario: Callable[[Plan], None], limit: str | None
) -> None:
    plan = Plan.draw(VLLM, random.Random(f"{os.environ.get('SEED', '1')}/{scenario.__name__}"))
    scenario(plan)
    plan.configure(details=True)
    records = [json.loads(line) for line in cause(plan, tmp_path).log.read_text().splitlines()]
    blind = "\n".join(json.dumps(as_by_default(record)) for record in records)
    exported = run(streamtap.binary(), "export", "-", "--format=jsonl", stdin=blind).splitlines()
    findings = json.loads(run(streamtap.binary(), "report", "-", "--json", stdin=blind))["findings"]

    truths = [record["server"]["queue_ms"] for record in records]
    estimates = [json.loads(line)["breakdown"]["queue_ms"] or 0 for line in exported]
    pairs = list(zip(truths, estimates, strict=True))
    found = [estimate >= QUEUED_MS for truth, estimate in pairs if truth >= QUEUED_MS]
    flagged = [estimate >= QUEUED_MS for truth, estimate in pairs if truth < NOT_QUEUED_MS]
    print(
        f"found {sum(found)} of {len(found)}, flagged {sum(flagged)} of {len(flagged)}, "
        f"{sum(estimates):.0f} ms against {sum(truths):.0f} ms"
    )
    assert sum(found) >= int(0.95 * len(found))
    assert sum(flagged) <= 0.03 * len(flagged)
    assert sum(estimates) == pytest.approx(sum(truths), rel=0.25, abs=QUEUED_MS)
    limits = [finding["limit"] for finding in findings if finding["kind"] == "queueing"]
    assert limits == [limit] * bool(limit)
