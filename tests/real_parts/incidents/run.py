"""Plays one plan through streamtap."""

import json
import threading
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from harness import streamtap
from harness.process import run

from .deployment import REPLICA_HEADER, deploy
from .scenarios import Plan
from .traffic import play

Json = dict[str, Any]


@dataclass
class Incident:
    log: Path
    # When the calm ended, in seconds since 1970.
    began: float

    def report(self) -> Json:
        report: Json = json.loads(run(streamtap.binary(), "report", self.log, "--json"))
        return report

    def lateness(self, finding: Json) -> float | None:
        """How far the finding's `since` is from the end of the calm."""
        since = finding.get("since")
        return datetime.fromisoformat(since).timestamp() - self.began if since else None


def cause(plan: Plan, folder: Path) -> Incident:
    """A folder that holds an earlier run is read again, so that a new build can be scored on it."""
    log, stamp = folder / streamtap.Streamtap.LOG, folder / "began"
    if stamp.exists():
        return Incident(log, float(stamp.read_text()))
    folder.mkdir(parents=True, exist_ok=True)
    log.unlink(missing_ok=True)
    config = folder / "streamtap.toml"
    config.write_text(f"measure.replica_header = '{REPLICA_HEADER}'" * (len(plan.setup.speeds) > 1))
    with (
        deploy(plan.setup, folder) as deployment,
        streamtap.start(folder, "serve", "--upstream", deployment.url, "--config", config) as proxy,
    ):
        over, began = threading.Event(), time.time() + plan.calm
        disturb = plan.disturb or (lambda *_: None)
        disturbing = threading.Timer(plan.calm, disturb, (deployment, over))
        disturbing.start()
        try:
            play(
                proxy.url,
                [plan.usual, *plan.others],
                plan.calm + plan.length,
                str(plan.rng.random()),
            )
        finally:
            over.set()
            disturbing.join()
        proxy.finish()
    stamp.write_text(str(began))
    return Incident(log, began)


def miss(plan: Plan, findings: list[Json]) -> str | None:
    """What is wrong with the first finding, if anything."""
    if not findings:
        return "no finding" if plan.causes else None
    first = findings[0]
    if first["kind"] not in plan.causes:
        return f"{first['kind']} came first"
    for key, value in plan.keys.items():
        if first.get(key) != value:
            return f"its {key} is {first.get(key)}"
    return None if plan.words in first["text"] else f"it does not say {plan.words}"
