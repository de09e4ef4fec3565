"""`scripts/incidents`: causes each incident, and prints the score of the first findings."""

import argparse
import random
import sys
from pathlib import Path

from harness.install import ROOT

from .run import Incident, cause, miss
from .scenarios import SCENARIOS, Plan

REQUIRED_SCORE = 0.9


def lost_seconds(incident: Incident) -> float:
    return sum(finding["seconds"] or 0 for finding in incident.report()["findings"])


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/incidents", description=__doc__)
    parser.add_argument("only", nargs="*", help="run those whose name holds one of these words")
    parser.add_argument("--seed", type=int, default=random.randrange(1000), help="draws the sizes")
    parser.add_argument("--remedies", action="store_true", help="also follow the advice")
    parser.add_argument("--folder", type=Path, default=ROOT / "target" / "incidents")
    args = parser.parse_args()

    results: dict[str, list[bool]] = {"incidents": [], "healthy runs": []}
    for title, (scenario, servers) in SCENARIOS.items():
        for server in servers:
            name = f"{title}-{server}"
            if args.only and not any(word in name for word in args.only):
                continue
            plan = Plan.draw(server, random.Random(f"{args.seed}/{name}"))
            scenario(plan)
            folder = args.folder.resolve() / str(args.seed) / name
            incident = cause(plan, folder)
            findings = incident.report()["findings"]
            wrong = miss(plan, findings)
            results["incidents" if plan.causes else "healthy runs"].append(wrong is None)
            line = f"{name:44} {'MISS: ' + wrong if wrong else 'right'}"
            if findings and (late := incident.lateness(findings[0])) is not None:
                line += f"; since is {late:+.1f} s off"
            if args.remedies and plan.remedy:
                plan.remedy(plan)
                after = lost_seconds(cause(plan, folder / "remedy"))
                line += f"; {lost_seconds(incident):.0f} s lost, and {after:.0f} s with the advice"
            print(line, flush=True)

    for kind, right in results.items():
        print(f"{sum(right)} of {len(right)} {kind} are right, with the seed {args.seed}")
    incidents, healthy = results.values()
    return int(sum(incidents) < REQUIRED_SCORE * len(incidents) or not all(healthy))


if __name__ == "__main__":
    sys.exit(main())
