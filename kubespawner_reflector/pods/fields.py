"""Small readings of a pod's fields and events. The API makes almost every field optional."""

from __future__ import annotations

from collections.abc import Container, Sequence
from datetime import datetime

from ..watch import Object
from .text import containers_of

#: A pod's events, and those of its claims. The one that occurred last comes last.
Events = Sequence[Object]


def condition(pod: Object, kind: str) -> Object:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((each for each in conditions if each["type"] == kind), {})


def spec_of(pod: Object, container: Object) -> Object:
    return next((each for each in containers_of(pod) if each["name"] == container["name"]), {})


def is_sidecar(pod: Object, step: Object) -> bool:
    """Whether an init container goes on running beside the others."""
    return spec_of(pod, step).get("restartPolicy") == "Always"


def statuses_of(pod: Object) -> list[Object]:
    """Of all its containers, the init containers first."""
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def claims_of(pod: Object) -> list[str]:
    names = []
    for volume in pod.get("spec", {}).get("volumes", ()):
        if "persistentVolumeClaim" in volume:
            names.append(volume["persistentVolumeClaim"]["claimName"])
        elif "ephemeral" in volume:
            names.append(f"{pod['metadata']['name']}-{volume['name']}")
    return names


def state_of(container: Object, state: str) -> Object:
    """The details of "waiting", "running" or "terminated", if the container is in that state."""
    return dict(container.get("state", {}).get(state, {}))


def last_exit(container: Object) -> Object:
    return state_of(container, "terminated") or container.get("lastState", {}).get("terminated", {})


def latest(events: Events, reasons: Container[str], container: str | None = None) -> Object:
    for event in reversed(events):
        path = event.get("involvedObject", {}).get("fieldPath", "")
        if event.get("reason") in reasons and (not container or f"{{{container}}}" in path):
            return event
    return {}


def words(source: Object) -> str:
    return ": ".join(filter(None, [source.get("reason"), source.get("message")]))


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()


def joined(*texts: str) -> str:
    """Several pieces of evidence, less any that an earlier one quotes."""
    whole = ""
    for text in texts:
        if text not in whole:
            whole = f"{whole.removesuffix('.')}. {text}" if whole else text
    return whole
