"""What happened to a real pod, as `make recordings` saved it.

A recording is a list of steps, each with `at`, in seconds, and one of these:

- `pod`: the pod as the watch showed it, cut down to what tells of its state;
- `event`: an event about it, new or repeated;
- `action`: what was done to it from outside, such as "evict";
- `gone`: true, when the watch said DELETED.
"""

import json
import re
from datetime import datetime, timedelta
from pathlib import Path

from .objects import Object

FOLDER = Path(__file__).with_name("recordings")
TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.jsonl"))


def load(name: str) -> list[Object]:
    if name not in names():
        raise ValueError(f"There is no recording {name!r}. There are: {', '.join(names())}")
    return [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]


def save(name: str, steps: list[Object]) -> None:
    lines = [json.dumps(step, separators=(",", ":")) + "\n" for step in steps]
    (FOLDER / f"{name}.jsonl").write_text("".join(lines))


def shifted(steps: list[Object], seconds: float) -> list[Object]:
    """A copy in which every timestamp is later by `seconds`."""

    def shift(match: re.Match[str]) -> str:
        return (datetime.fromisoformat(match[0]) + timedelta(seconds=round(seconds))).isoformat()

    return json.loads(TIMESTAMP.sub(shift, json.dumps(steps)))


def describe(step: Object) -> str:
    """One line, such as "Running notebook=waiting:CrashLoopBackOff,restarts:2,last:Error:1"."""
    match step:
        case {"event": event}:
            return f"event {event['reason']}"
        case {"action": action}:
            return f"action {action}"
        case {"pod": pod}:
            return describe_pod(pod)
    return "gone"


def describe_pod(pod: Object) -> str:
    status = pod["status"]
    holds = {c["type"]: c for c in status.get("conditions", []) if c["status"] == "True"}
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    words = [
        status["phase"],
        status.get("reason"),
        holds.get("DisruptionTarget", {}).get("reason"),
        "deleting" if "deletionTimestamp" in pod["metadata"] else None,
        *map(_describe_container, containers),
        "Ready" if "Ready" in holds else None,
    ]
    return " ".join(filter(None, words))


def _describe_container(container: Object) -> str:
    def state(kind: str, details: Object) -> str:
        return ":".join([kind, *(str(details[k]) for k in ("reason", "exitCode") if k in details)])

    words = [state(*item) for item in container["state"].items()]
    if container["restartCount"]:
        words.append(f"restarts:{container['restartCount']}")
    if last := container.get("lastState", {}).get("terminated"):
        words.append(state("last", last))
    return f"{container['name']}={','.join(words)}"
