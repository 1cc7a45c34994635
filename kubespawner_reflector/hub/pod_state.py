"""What a pod's status means for its server. The API makes almost every field of it optional."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from datetime import datetime

from ..watch import Object
from .causes import last_exit, why_ended, why_exited, why_removed, why_waiting
from .reasons import Reason, Why

# What KubeSpawner reports for a pod that is gone, or has ended without an exit code.
GONE = 1
# A crash loop is a crash after this many restarts in a row, each of which ran only briefly.
LOOP_RESTARTS = 3
BRIEF_RUN_SECONDS = 60
# A live kubelet removes a pod within seconds of the end of its grace period.
OVERDUE_SECONDS = 60


class Stage(enum.Enum):
    STARTING = enum.auto()  # or not ready for the moment
    READY = enum.auto()
    RESTARTING = enum.auto()  # the notebook has exited, and the kubelet will start it again
    LOOPING = enum.auto()  # the same, several times in quick succession
    HOPELESS = enum.auto()  # it cannot start, and nothing in the cluster will change that
    ENDED = enum.auto()


@dataclass(frozen=True, slots=True)
class PodState:
    uid: str
    stage: Stage
    #: Why it ended or is being deleted, or else what it waits for.
    why: Why | None
    #: What `poll()` answers. As in KubeSpawner, the moment after any crash has one.
    exit_code: int | None
    ip: str | None
    #: If it is being deleted: the wall-clock time from which its node counts as lost.
    overdue_at: float | None
    is_node_silent: bool
    #: How often the notebook has exited, and why it last did.
    crashes: int
    last_crash: Why | None
    #: The exits that came before its latest long run, and so are no part of a crash loop.
    crashes_before_loop: int
    #: Whether it has each field that KubeSpawner indexes in a running pod.
    is_complete: bool
    #: KubeSpawner's `poll()` may crash on an incomplete pod, or take it for ended.
    is_readable_by_poll: bool

    @property
    def is_terminating(self) -> bool:
        return self.overdue_at is not None

    @property
    def is_dead(self) -> bool:
        """Whether a server that had started is lost."""
        return self.stage in (Stage.ENDED, Stage.LOOPING)


def read_pod(pod: Object, now: float, previous: PodState | None = None) -> PodState:
    """`now` is wall-clock time. Only `previous` can tell old restarts from recent ones."""
    metadata, status = pod["metadata"], pod.get("status", {})
    uid, phase = metadata.get("uid", ""), status.get("phase")
    containers = status.get("containerStatuses", [])
    conditions = {c["type"]: c for c in status.get("conditions", [])}
    is_complete = bool(phase and containers and status.get("podIP"))
    is_ready = phase == "Running" and is_complete and all(c["ready"] for c in containers)
    has_end_phase = phase in ("Failed", "Succeeded")
    # The timestamp is that of the end of the grace period.
    grace_ends = metadata.get("deletionTimestamp")
    overdue_at = _seconds(grace_ends) + OVERDUE_SECONDS if grace_ends else None

    notebook: Object = next((c for c in containers if c["name"] == "notebook"), {})
    exit_code = notebook.get("state", {}).get("terminated", {}).get("exitCode")
    latest = last_exit(notebook)
    is_down = bool(latest) and "running" not in notebook.get("state", {})
    crashes = notebook.get("restartCount", 0) + is_down
    crashes_before_loop = previous.crashes_before_loop if previous and previous.uid == uid else 0
    if latest and not _was_brief(latest):
        crashes_before_loop = crashes - 1
    policy = pod.get("spec", {}).get("restartPolicy")
    stays_down = grace_ends or policy == "Never" or (policy == "OnFailure" and exit_code == 0)

    why = why_removed(status, conditions) if grace_ends or has_end_phase else None
    why = why or (Why(Reason.DELETED) if grace_ends else None)
    if has_end_phase or (exit_code is not None and stays_down):
        stage, why = Stage.ENDED, why or why_ended(status, notebook)
        exit_code = GONE if exit_code is None else exit_code
    elif overdue_at and now >= overdue_at:
        stage, exit_code = Stage.ENDED, GONE
        why = Why(Reason.NODE_LOST, "the pod was deleted, and its node has not answered")
    elif is_down and phase != "Pending" and crashes - crashes_before_loop > LOOP_RESTARTS:
        stage, exit_code = Stage.LOOPING, latest["exitCode"]
        why = why or Why(Reason.CRASH_LOOP, why_exited(notebook).detail)
    elif is_ready and not is_down:
        stage = Stage.READY
    else:
        why = why or why_waiting(pod, conditions)
        stage = Stage.RESTARTING if is_down else Stage.STARTING
        stage = Stage.HOPELESS if why and why.reason is Reason.INVALID_IMAGE else stage
        exit_code = None if phase == "Pending" else exit_code

    return PodState(
        uid=uid,
        stage=stage,
        why=why,
        exit_code=exit_code,
        ip=status.get("podIP"),
        overdue_at=overdue_at,
        is_node_silent=is_ready and _is_ready_overruled(conditions.get("Ready", {})),
        crashes=crashes,
        last_crash=why_exited(notebook) if latest else None,
        crashes_before_loop=crashes_before_loop,
        is_complete=is_complete,
        is_readable_by_poll=(
            is_complete
            or has_end_phase
            or phase == "Pending"
            or bool(phase and "terminated" in notebook.get("state", {}))
        ),
    )


def _was_brief(run: Object) -> bool:
    # A container that could not start has the epoch as its start.
    began, ended = (_seconds(run[n]) if run.get(n) else 0 for n in ("startedAt", "finishedAt"))
    return not began or ended - began < BRIEF_RUN_SECONDS


def _is_ready_overruled(ready: Object) -> bool:
    """The node controller sets this with no reason of the kubelet's, when a node goes silent."""
    return ready.get("status") == "False" and ready.get("reason") in (None, "NodeNotReady")


def _seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp()
