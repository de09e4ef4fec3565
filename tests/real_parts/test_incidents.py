"""The quick part of `scripts/incidents`: short incidents, end to end through the proxy."""

import random
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest

from incidents import scenarios
from incidents.run import cause, miss
from incidents.scenarios import LLAMA, OLLAMA, SLOT_FLAGS, Plan


def crowd(plan: Plan, users: int, slots: int) -> None:
    """More users than a server has slots by default, from its first request on."""
    plan.usual = replace(plan.usual, count=users, system=20, think=(0.0, 0.1))
    plan.causes, plan.keys = ("queueing",), {"limit": "slots", "slots": slots}
    plan.words = SLOT_FLAGS[plan.setup.server]


def four_at_once(plan: Plan) -> None:
    crowd(plan, users=4, slots=1)
    plan.calm, plan.length = 0, 0.5


def twelve_users(plan: Plan) -> None:
    crowd(plan, users=12, slots=4)
    plan.calm, plan.length = 0, 6


def clock_in_a_long_prompt(plan: Plan) -> None:
    """A short run has few turns, so they come quickly, and each miss is large enough to count."""
    plan.usual = replace(plan.usual, count=1, system=400, output=(6, 10), think=(0.1, 0.3))
    plan.length = 15
    scenarios.clock_in_prompt(plan)


def models_take_quick_turns(plan: Plan) -> None:
    """This model loads in a third of a second, so it takes many loads to be worth a finding."""
    plan.usual = replace(plan.usual, system=20, output=(6, 10), think=(0.1, 0.3))
    plan.length = 15
    scenarios.models_evict_each_other(plan)


@pytest.mark.parametrize(
    ("scenario", "server"),
    [
        (four_at_once, OLLAMA),
        (twelve_users, LLAMA),
        (clock_in_a_long_prompt, LLAMA),
        (models_take_quick_turns, OLLAMA),
        (scenarios.healthy, OLLAMA),
    ],
)
def test_the_first_finding_is_the_cause(
    tmp_path: Path, scenario: Callable[[Plan], None], server: str
) -> None:
    plan = Plan.draw(server, random.Random(1))
    plan.calm, plan.length = 6, 10
    scenario(plan)
    findings = cause(plan, tmp_path).report()["findings"]
    assert miss(plan, findings) is None, findings
