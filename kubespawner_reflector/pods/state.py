"""The one reading of a pod: what stage it is in, and what it waits for or why it has ended."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace

from ..watch import Object
from .endings import why_ended, why_exited, why_killed, why_removed, will_restart, with_evictor
from .fields import Events, condition, joined, last_exit, seconds, spec_of, state_of, statuses_of
from .output import last_lines
from .reasons import Reason, Why
from .scheduling import awaited_claims, why_unscheduled
from .starting import has_sandbox, is_echo, why_not_ready
from .text import safe_text
from .warnings import unknown_warning

# What KubeSpawner reports for a pod that is gone, or has ended without an exit code.
GONE = 1
# A crash loop is a crash after this many restarts in a row, each of which ran only briefly.
LOOP_RESTARTS = 3
BRIEF_RUN_SECONDS = 60
# A deletion's timestamp is rounded down, and the kubelet begins to count when it hears of it.
GRACE_MARGIN_SECONDS = 2
# A live kubelet removes a pod within seconds of the end of its grace period.
OVERDUE_SECONDS = 60


class Stage(enum.Enum):
    SCHEDULING = "scheduling"
    SETTING_UP = "volumes_and_network"
    INITIALIZING = "init"
    STARTING = "image_and_start"  # or not ready for the moment, or about to be restarted
    READY = "ready"
    LOOPING = "looping"  # the notebook has crashed several times in quick succession
    ENDED = "ended"


_DEAD = (Stage.ENDED, Stage.LOOPING)


@dataclass(frozen=True, slots=True)
class PodState:
    uid: str
    stage: Stage
    #: The wall-clock time at which we first saw it in this stage.
    stage_since: float
    #: If it is dead: since when, by its own status.
    ended_at: float | None
    #: Why it has ended or is being deleted, or else what it waits for.
    why: Why | None
    #: The latest Warning about it that we cannot read.
    warning: str
    #: What KubeSpawner's `poll()` would answer. The moment after any crash has one.
    exit_code: int | None
    node: str
    #: The notebook's.
    image: str
    ip: str | None
    #: The claims that it may be waiting for, whose events would tell.
    awaited_claims: tuple[str, ...]
    #: If it is being deleted: the wall-clock time at which its grace period ends.
    grace_ends: float | None
    #: Until when its containers may be winding down, after a deletion or an eviction.
    spared_until: float
    is_node_silent: bool
    is_resizing: bool
    #: How often the notebook has exited, and why it last did.
    exits: int
    last_crash: Why | None
    #: What its containers wrote before they last failed.
    last_lines: tuple[str, ...]
    #: The exits that came before its latest long run, and so are no part of a crash loop.
    exits_before_loop: int
    #: Whether it has each field that KubeSpawner indexes in a running pod.
    is_complete: bool

    @property
    def is_terminating(self) -> bool:
        return self.grace_ends is not None

    @property
    def is_dead(self) -> bool:
        """Whether a server that had started is lost."""
        return self.stage in _DEAD

    @property
    def cannot_start(self) -> bool:
        is_hopeless = self.why is not None and self.why.reason is Reason.INVALID_IMAGE
        return is_hopeless or self.is_terminating or self.stage is Stage.ENDED


def read_pod(
    pod: Object, now: float, previous: PodState | None = None, events: Events = ()
) -> PodState:
    """`now` is wall-clock time. Only `previous` can tell old restarts from recent ones."""
    metadata, status = pod["metadata"], pod.get("status", {})
    uid, phase = metadata.get("uid", ""), status.get("phase")
    previous = previous if previous and previous.uid == uid else None
    containers = status.get("containerStatuses", [])
    is_complete = bool(phase and containers and status.get("podIP"))
    is_ready = phase == "Running" and is_complete and all(c["ready"] for c in containers)
    is_resizing = condition(pod, "PodResizeInProgress").get("status") == "True"
    deadline = metadata.get("deletionTimestamp")
    grace_ends = seconds(deadline) if deadline else None

    notebook: Object = next((c for c in containers if c["name"] == "notebook"), {})
    ended, exit_code = last_exit(notebook), state_of(notebook, "terminated").get("exitCode")
    is_down = bool(ended) and "running" not in notebook.get("state", {})
    exits = notebook.get("restartCount", 0) + is_down
    last_crash, exits_before_loop = _crash_history(pod, notebook, exits, previous, events)
    stays_down = exit_code is not None and not (is_resizing or will_restart(pod, notebook))

    warning = unknown_warning(events)
    why: Why | None = None
    if phase in ("Failed", "Succeeded") or stays_down or (deadline and exit_code is not None):
        stage, exit_code = Stage.ENDED, GONE if exit_code is None else exit_code
        why = _why_taken(pod, events) or why_ended(pod, notebook, events)
    elif grace_ends and now >= grace_ends + OVERDUE_SECONDS:
        stage, exit_code = Stage.ENDED, GONE
        why = Why(Reason.NODE_LOST, "the pod was deleted, and its node has not answered")
    elif is_down and phase != "Pending" and exits - exits_before_loop > LOOP_RESTARTS:
        stage, exit_code = Stage.LOOPING, ended["exitCode"]
        is_for_memory = last_crash and last_crash.reason is Reason.OUT_OF_MEMORY
        why = last_crash if is_for_memory else why_not_ready(pod, events)
    elif is_ready and not is_down:
        stage = Stage.READY
    else:
        stage, why = _waiting(pod, events, previous.why if previous else None)
        why = replace(why, detail=joined(why.detail, warning))
        exit_code = None if phase == "Pending" else exit_code
    if deadline and stage is not Stage.ENDED:
        why = _why_taken(pod, events)

    return PodState(
        uid=uid,
        stage=stage,
        stage_since=previous.stage_since if previous and previous.stage is stage else now,
        ended_at=_time_of_end(pod, notebook) if stage in _DEAD else None,
        why=_made_safe(why, pod),
        warning=safe_text(warning, pod) if warning else "",
        exit_code=exit_code,
        node=pod.get("spec", {}).get("nodeName", ""),
        image=spec_of(pod, {"name": "notebook"}).get("image", ""),
        ip=status.get("podIP"),
        awaited_claims=awaited_claims(pod) if stage is Stage.SCHEDULING else (),
        grace_ends=grace_ends,
        spared_until=(grace_ends or _kubelets_grace_ends(pod)) + GRACE_MARGIN_SECONDS,
        is_node_silent=is_ready and _is_ready_overruled(condition(pod, "Ready")),
        is_resizing=is_resizing,
        exits=exits,
        last_crash=last_crash,
        last_lines=last_lines(pod),
        exits_before_loop=exits_before_loop,
        is_complete=is_complete,
    )


def _waiting(pod: Object, events: Events, before: Why | None) -> tuple[Stage, Why]:
    if not (pod.get("spec", {}).get("nodeName") or pod.get("status", {}).get("containerStatuses")):
        return Stage.SCHEDULING, why_unscheduled(pod, events)
    if not has_sandbox(pod, events):
        stage = Stage.SETTING_UP
    elif condition(pod, "Initialized").get("status") == "False":
        stage = Stage.INITIALIZING
    else:
        stage = Stage.STARTING
    why = why_not_ready(pod, events)
    repeats_cause = before is not None and before.reason is why.reason and is_echo(why.detail)
    return stage, before if before and repeats_cause else why


def _why_taken(pod: Object, events: Events) -> Why | None:
    """Who ended the pod from outside, if anyone did."""
    why = why_removed(pod) or why_killed(events)
    if "deletionTimestamp" in pod["metadata"] and (not why or why.reason is Reason.HOOK_FAILED):
        return Why(Reason.DELETED)
    return with_evictor(why, events) if why else None


def _kubelets_grace_ends(pod: Object) -> float:
    """A kubelet that evicts a pod or shuts down sets no deletion timestamp."""
    status = pod.get("status", {})
    if not (status.get("reason") or condition(pod, "DisruptionTarget").get("status") == "True"):
        return 0
    containers = statuses_of(pod)
    times = [seconds(t) for c in status.get("conditions", ()) if (t := c.get("lastTransitionTime"))]
    if not (times and any("running" in container.get("state", {}) for container in containers)):
        return 0
    return max(times) + float(pod.get("spec", {}).get("terminationGracePeriodSeconds", 30))


def _crash_history(
    pod: Object, notebook: Object, exits: int, previous: PodState | None, events: Events
) -> tuple[Why | None, int]:
    """Why the notebook last crashed, and how many of its exits are no part of a loop."""
    if not (ended := last_exit(notebook)):
        return None, 0
    if previous and previous.exits == exits:  # the evidence was best when it was new
        return previous.last_crash, previous.exits_before_loop
    if (previous and previous.is_resizing) and ended.get("reason") != "OOMKilled":
        return None, exits  # the kubelet restarted it, to give it its new resources
    crash = _made_safe(why_exited(pod, notebook, events), pod)
    # A container that could not start has the epoch as its start.
    began, finished = (
        seconds(ended[n]) if ended.get(n) else 0 for n in ("startedAt", "finishedAt")
    )
    if began and finished - began >= BRIEF_RUN_SECONDS:
        return crash, exits - 1
    return crash, previous.exits_before_loop if previous else 0


def _time_of_end(pod: Object, notebook: Object) -> float | None:
    finished = state_of(notebook, "terminated").get("finishedAt")
    changes = [c.get("lastTransitionTime") for c in pod.get("status", {}).get("conditions", ())]
    said = finished or max(filter(None, changes), default=None)
    return seconds(said) if said else None


def _made_safe(why: Why | None, pod: Object) -> Why | None:
    return replace(why, detail=safe_text(why.detail, pod)) if why and why.detail else why


def _is_ready_overruled(ready: Object) -> bool:
    """The node controller sets this with no reason of the kubelet's, when a node goes silent."""
    return ready.get("status") == "False" and ready.get("reason") in (None, "NodeNotReady")
