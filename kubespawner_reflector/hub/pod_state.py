"""What a pod's status means for its server. The API makes almost every field of it optional."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ..watch import Object, printable

# What KubeSpawner reports for a pod that is gone, or has ended without an exit code.
GONE = 1


class Stage(enum.Enum):
    STARTING = enum.auto()  # or not ready for the moment
    READY = enum.auto()
    RESTARTING = enum.auto()  # the container has exited, and the kubelet will start it again
    ENDED = enum.auto()


@dataclass(frozen=True, slots=True)
class PodState:
    uid: str
    stage: Stage
    #: What `poll()` answers.
    exit_code: int | None
    #: The cluster's own words.
    detail: str
    ip: str | None
    is_terminating: bool
    #: Whether it has each field that KubeSpawner indexes in a running pod.
    is_complete: bool
    #: KubeSpawner's `poll()` takes an incomplete pod for ended, or crashes, unless it is pending.
    is_readable_by_poll: bool


def read_pod(pod: Object) -> PodState:
    status = pod.get("status", {})
    phase, containers = status.get("phase"), status.get("containerStatuses", [])
    notebook: Object = next((c for c in containers if c["name"] == "notebook"), {})
    exit_code = notebook.get("state", {}).get("terminated", {}).get("exitCode")
    is_complete = bool(phase and containers and status.get("podIP"))

    if phase in ("Failed", "Succeeded"):
        stage, exit_code = Stage.ENDED, GONE if exit_code is None else exit_code
    elif exit_code is not None and phase != "Pending":
        stage = Stage.RESTARTING
    elif phase == "Running" and is_complete and all(c["ready"] for c in containers):
        stage = Stage.READY
    else:
        stage, exit_code = Stage.STARTING, None
    return PodState(
        uid=pod["metadata"]["uid"],
        stage=stage,
        exit_code=exit_code,
        detail=printable(": ".join(filter(None, [status.get("reason"), status.get("message")]))),
        ip=status.get("podIP"),
        is_terminating="deletionTimestamp" in pod["metadata"],
        is_complete=is_complete,
        is_readable_by_poll=is_complete or phase in ("Pending", "Failed", "Succeeded"),
    )
