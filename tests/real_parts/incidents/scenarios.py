"""The incidents, each with its true cause. A seed draws their sizes."""

import random
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from harness.servers import MODEL

from .deployment import SECOND_MODEL, Deployment, Setup
from .traffic import Users

LLAMA, OLLAMA, VLLM, DYNAMO = "llama-server", "ollama", "vllm", "dynamo"
SERVERS = [LLAMA, OLLAMA, VLLM, DYNAMO]
# Dynamo's replies do not show which engine is behind it, so its advice names no flag.
SLOT_FLAGS = {
    LLAMA: "--parallel",
    OLLAMA: "OLLAMA_NUM_PARALLEL",
    VLLM: "--max-num-seqs",
    DYNAMO: "",
}


@dataclass
class Plan:
    """Healthy traffic for `calm` seconds, and then the incident for `length` seconds."""

    rng: random.Random
    setup: Setup
    usual: Users
    calm: float
    length: float
    # The users beside the usual ones.
    others: list[Users] = field(default_factory=list)
    disturb: Callable[[Deployment, threading.Event], None] | None = None
    # The first finding must be one of these kinds. Healthy traffic has none.
    causes: tuple[str, ...] = ()
    # Keys that the first finding must have, and words that its text must have.
    keys: dict[str, object] = field(default_factory=dict)
    words: str = ""
    # Changes the plan as the finding advises.
    remedy: Callable[["Plan"], None] | None = None

    @classmethod
    def draw(cls, server: str, rng: random.Random) -> "Plan":
        def about(value: float) -> int:
            return round(value * rng.uniform(0.75, 1.3))

        count, system, message, output, think, calm = {
            LLAMA: (2, 160, 12, 20, 2.5, 22),
            OLLAMA: (1, 160, 12, 20, 1.0, 16),
            VLLM: (2, 260, 20, 40, 2.0, 20),
            DYNAMO: (6, 2000, 200, 45, 1.0, 14),
        }[server]
        message, output = about(message), about(output)
        ranges = (message, 2 * message), (output, 2 * output), (think / 2, think * 1.5)
        usual = Users(count, about(system), *ranges)
        return cls(rng, Setup(server), usual, about(calm), about(calm * 1.2))

    def configure(self, **changes: object) -> None:
        self.setup = replace(self.setup, **changes)  # type: ignore[arg-type]

    def arrive(self, count: int, **changes: object) -> None:
        """More users come when the calm ends."""
        arriving = replace(self.usual, count=count, start=self.calm)
        self.others.append(replace(arriving, **changes))  # type: ignore[arg-type]

    def change(self, **changes: object) -> None:
        """The usual users behave differently when the calm ends."""
        self.arrive(self.usual.count, **changes)
        self.usual = replace(self.usual, stop=self.calm)

    def blame(self, client: str) -> None:
        self.keys["culprit"] = {"key": "client", "value": client}


Scenario = Callable[[Plan], None]
SCENARIOS: dict[str, tuple[Scenario, tuple[str, ...]]] = {}


def on(*servers: str) -> Callable[[Scenario], Scenario]:
    def register(scenario: Scenario) -> Scenario:
        SCENARIOS[scenario.__name__] = (scenario, servers)
        return scenario

    return register


@on(*SERVERS)
def healthy(plan: Plan) -> None:
    pass


@on(*SERVERS)
def healthy_unstreamed(plan: Plan) -> None:
    plan.usual = replace(plan.usual, stream=False)


@on(LLAMA, VLLM, DYNAMO)
def healthy_mixed(plan: Plan) -> None:
    """A second application, with longer replies, begins on a server that has room for it."""
    low, high = plan.usual.output
    plan.arrive(max(1, plan.usual.count // 3), client="writer/1.0", output=(high, high + low))
    if plan.setup.server != DYNAMO:
        plan.usual = replace(plan.usual, count=1)


@on(*SERVERS)
def too_few_slots(plan: Plan) -> None:
    server = plan.setup.server
    slots = {OLLAMA: 1, DYNAMO: plan.rng.randint(6, 10)}.get(server, plan.rng.randint(2, 4))
    plan.configure(slots=None if server == OLLAMA else slots)
    users = slots + plan.rng.randint(3, 6) * (3 if server == DYNAMO else 1)
    plan.arrive(users, think=(0.1, 0.6))
    plan.causes, plan.keys = ("queueing",), {"limit": "slots", "slots": slots}
    plan.words = SLOT_FLAGS[server]
    plan.remedy = lambda plan: plan.configure(slots=users + plan.usual.count)


@on(VLLM, DYNAMO)
def too_little_kv_memory(plan: Plan) -> None:
    system = plan.usual.system
    if plan.setup.server == VLLM:
        plan.usual = replace(plan.usual, system=system // 3)
        plan.configure(kv_tokens=128 * plan.rng.randint(12, 16))
        plan.arrive(plan.rng.randint(9, 13), think=(0.1, 0.8))
    else:
        plan.configure(kv_tokens=system * plan.rng.randint(5, 7))
        plan.arrive(plan.rng.randint(25, 35), think=(0.1, 0.8), message=(50, 700), turns=3)
    plan.causes, plan.keys = ("queueing", "preemption"), {}
    plan.words = "KV"


@on(LLAMA, VLLM, DYNAMO)
def long_prompts(plan: Plan) -> None:
    tokens = plan.usual.system * plan.rng.randint(
        *((9, 14) if plan.setup.server == DYNAMO else (4, 5))
    )
    count = 2 if plan.setup.server == DYNAMO else 1
    plan.arrive(count, client="search/1.0", message=(tokens * 3 // 4, tokens), turns=1, system=20)
    plan.causes = ("interference",)
    plan.blame("search/1.0")
    plan.remedy = lambda plan: plan.others.clear()


@on(*SERVERS)
def clock_in_prompt(plan: Plan) -> None:
    plan.change(clock=True)
    plan.causes = ("prompt_changed",)

    def remedy(plan: Plan) -> None:
        plan.others = [replace(users, clock=False) for users in plan.others]

    plan.remedy = remedy


@on(LLAMA)
def cache_off(plan: Plan) -> None:
    plan.configure(cache=False)
    plan.usual = replace(plan.usual, system=plan.usual.system * 2)
    plan.causes = ("not_reused",)


@on(LLAMA, VLLM, DYNAMO)
def impatient_client(plan: Plan) -> None:
    fast = plan.setup.server == DYNAMO
    timeout = plan.rng.uniform(*((0.25, 0.5) if fast else (1.5, 2.5)))
    size = plan.usual.system
    plan.arrive(
        plan.rng.randint(3, 5) if fast else 2,
        client="batch/1.0",
        message=(size, 2 * size) if fast else (size // 4, size // 2),
        output=(300, 400),
        turns=1,
        think=(0.1, 0.3),
        timeout=timeout,
        retries=3,
    )
    plan.causes = ("retries",)
    plan.blame("batch/1.0")


@on(LLAMA, OLLAMA, VLLM)
def starved_of_cpu(plan: Plan) -> None:
    rivals = plan.rng.randint(2, 3)
    plan.disturb = lambda deployment, over: deployment.starve(rivals, over)
    plan.length *= 1.5
    plan.causes = ("slower_engine",)


@on(LLAMA, VLLM, DYNAMO)
def freezes(plan: Plan) -> None:
    seconds, every = plan.rng.uniform(1.5, 3), plan.rng.uniform(1.5, 3)
    plan.usual = replace(plan.usual, think=(0.2, 0.6), output=(60, 120))
    plan.disturb = lambda deployment, over: deployment.freeze(seconds, every, over)
    plan.causes = ("engine_pauses",)


@on(LLAMA)
def hung_engine(plan: Plan) -> None:
    plan.disturb = lambda deployment, over: deployment.freeze(3600, 0, over)
    plan.arrive(2, timeout=plan.rng.uniform(9, 12), client="mail/1.0")
    plan.usual = replace(plan.usual, timeout=plan.rng.uniform(6, 8))
    plan.causes = ("hangs",)


@on(OLLAMA)
def models_evict_each_other(plan: Plan) -> None:
    plan.configure(loaded_models=1)
    plan.usual = replace(plan.usual, native={}, system=40)
    plan.change(models=(SECOND_MODEL, MODEL), turns=1)
    plan.causes, plan.words = ("cold_start",), "OLLAMA_MAX_LOADED_MODELS"
    plan.remedy = lambda plan: plan.configure(loaded_models=2)


@on(OLLAMA)
def no_keep_alive(plan: Plan) -> None:
    plan.usual = replace(plan.usual, native={}, system=40)
    plan.change(native={"keep_alive": 0})
    plan.causes, plan.words = ("cold_start",), "OLLAMA_KEEP_ALIVE"


@on(OLLAMA)
def context_overflow(plan: Plan) -> None:
    size = plan.rng.randint(110, 170)
    plan.usual = replace(plan.usual, native={"options": {"num_ctx": 512, "num_predict": 8}})
    plan.change(message=(size, size + 40), turns=8, think=(0.1, 0.3))
    plan.causes, plan.words = ("context_truncated",), "num_ctx"


@on(VLLM, DYNAMO)
def buffering_gateway(plan: Plan) -> None:
    plan.configure(gateway="gzip on; gzip_types text/event-stream;", buffering=True)
    plan.causes = ("buffering",)


@on(VLLM, DYNAMO)
def unknown_model(plan: Plan) -> None:
    plan.arrive(1, client="legacy/0.9", models=("retired",))
    plan.causes, plan.words = ("errors",), "404"


@on(DYNAMO)
def rate_limit(plan: Plan) -> None:
    plan.configure(gateway="limit_req zone=all burst=8 nodelay;")
    plan.usual = replace(plan.usual, count=4)
    plan.arrive(plan.rng.randint(8, 14), client="batch/1.0")
    plan.causes = ("rate_limited",)


@on(DYNAMO)
def gateway_timeout(plan: Plan) -> None:
    plan.configure(gateway=f"proxy_read_timeout {plan.rng.randint(2, 3)}s;")
    plan.arrive(2, client="report/1.0", stream=False, output=(200, 900))
    plan.causes = ("timeouts",)


@on(DYNAMO)
def slow_replica(plan: Plan) -> None:
    plan.configure(speeds=(1.0, 1 / plan.rng.uniform(3, 6)))
    plan.usual = replace(plan.usual, turns=1)
    plan.causes, plan.words = ("slow_group",), "replica"


@on(LLAMA)
def slow_tool(plan: Plan) -> None:
    seconds = plan.rng.uniform(2, 4)
    plan.usual = replace(
        plan.usual, count=1, tools=True, stream=False, turns=8, think=(seconds, seconds * 1.3)
    )
    plan.causes = ("between_turns",)


@on(LLAMA, DYNAMO)
def crowded_batch(plan: Plan) -> None:
    users = plan.rng.randint(*((9, 12) if plan.setup.server == LLAMA else (40, 60)))
    plan.configure(slots=users + plan.usual.count)
    plan.usual = replace(plan.usual, message=(4, 8), turns=1)
    # The mocker's steps grow only with the KV memory in use, which shared prompts do not add to.
    private = plan.setup.server == DYNAMO
    plan.arrive(users, think=(0.1, 0.5), output=(100, 160), private=private)
    plan.causes = ("busy_engine",)


@on(DYNAMO)
def long_contexts(plan: Plan) -> None:
    plan.usual = replace(plan.usual, output=(150, 250), think=(0.1, 0.4), message=(20, 40))
    plan.change(system=plan.usual.system * plan.rng.randint(8, 11), private=True, turns=20)
    plan.length *= 2
    plan.causes = ("long_context",)


@on(LLAMA, DYNAMO)
def too_few_slots_and_an_error(plan: Plan) -> None:
    too_few_slots(plan)
    plan.arrive(1, system=40_000, models=("retired",), client="legacy/0.9", think=(600, 600))
    plan.remedy = None


@on(VLLM, DYNAMO)
def clock_and_more_users(plan: Plan) -> None:
    clock_in_prompt(plan)
    plan.arrive(max(1, plan.usual.count // 2), client="mail/1.0", clock=True)
    plan.remedy = None


@on(LLAMA)
def starved_behind_few_slots(plan: Plan) -> None:
    """The queue is only a symptom: the same users fitted before."""
    starved_of_cpu(plan)
    plan.configure(slots=2)
    plan.usual = replace(plan.usual, count=3, think=(2.5, 5))


@on(DYNAMO)
def long_prompts_and_freezes(plan: Plan) -> None:
    long_prompts(plan)
    freezes(plan)
    plan.causes, plan.keys, plan.remedy = ("engine_pauses", "interference"), {}, None
