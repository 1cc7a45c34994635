"""What a pod on a node waits for.

The kubelet writes no status while it pulls an image or runs a hook. So a status may show an old
failure throughout the next try, and only a container's latest event tells them apart.
"""

from __future__ import annotations

import re

from ..watch import Object
from .endings import why_exited, why_killed, will_restart
from .fields import (
    Events,
    condition,
    is_sidecar,
    joined,
    last_exit,
    latest,
    spec_of,
    state_of,
    statuses_of,
    words,
)
from .reasons import KNOWN_CRASHES, LIMITED_BY, Reason, Why
from .sandbox import why_no_sandbox

_PULL_TROUBLE = ("ErrImagePull", "ImagePullBackOff")
_IMAGE_REASONS = {
    "InvalidImageName": Reason.INVALID_IMAGE,
    **dict.fromkeys([*_PULL_TROUBLE, "ErrImageNeverPull"], Reason.IMAGE_PULL),
    **dict.fromkeys(["ImageInspectError", "RegistryUnavailable"], Reason.IMAGE_PULL),
}
_PULL_FAILED = "Failed to pull image"
_BARE_BACK_OFF = re.compile(r'ImagePullBackOff(: Back-off pulling image "[^"]*")?$')
# These also cover a slow cache of Secrets, a slow runtime and a bad disk, which may all pass.
_NOT_CREATED = ("CreateContainerConfigError", "CreateContainerError")
# The first two are routine. A hook's message may quote its output, and a pull has its own rules.
_NO_COMPLAINT = ("ContainerCreating", "PodInitializing", "PostStartHookError", *_PULL_TROUBLE)
_WRONG_CONFIG = re.compile(
    r'(secret|configmap)s? "[^"]*" not found'
    r"|couldn't find key|runAsNonRoot|breaks non-root policy|no command"
)
_WORK = ("Pulling", "Pulled", "Created", "Started")
_SETBACKS = ("Failed", "BackOff", "InspectFailed", "ErrImageNeverPull", "FailedPostStartHook")


def why_not_ready(pod: Object, events: Events) -> Why:
    status = pod.get("status", {})
    steps = [c for c in status.get("initContainerStatuses", ()) if not _is_done(pod, c)]
    unready = [c for c in status.get("containerStatuses", ()) if not c["ready"]]
    whys = [why for c in (*steps, *unready) if (why := _why_container_waits(pod, c, events))]
    if whys:
        # What cannot pass, then work (which no limit may cut), then trouble, then the rest.
        order = (Reason.INVALID_IMAGE, Reason.DOWNLOADING, Reason.INITIALIZING, *LIMITED_BY)
        return min(whys, key=lambda w: order.index(w.reason) if w.reason in order else len(order))
    return Why(Reason.SLOW) if has_sandbox(pod, events) else why_no_sandbox(events)


def has_sandbox(pod: Object, events: Events) -> bool:
    """Whether volumes and network are ready. The condition can be as late as the image."""
    is_said = condition(pod, "PodReadyToStartContainers").get("status") == "True"
    return is_said or bool(pod.get("status", {}).get("podIP") or latest(events, _WORK))


def may_hide_work(pod: Object) -> bool:
    """Whether, without events, a retry that is under way would look like trouble."""
    return any(
        state_of(container, "waiting").get("reason") in _PULL_TROUBLE
        or (last_exit(container) and _has_hook(pod, container))
        for container in statuses_of(pod)
    )


def _is_done(pod: Object, step: Object) -> bool:
    if is_sidecar(pod, step):
        return bool(step["ready"])
    return state_of(step, "terminated").get("exitCode") == 0


def _holds_up_the_rest(pod: Object, running: Object) -> bool:
    if running not in pod["status"].get("initContainerStatuses", ()):
        return False
    return not (is_sidecar(pod, running) and running.get("started"))


def _has_hook(pod: Object, container: Object) -> bool:
    return "postStart" in spec_of(pod, container).get("lifecycle", {})


def _why_container_waits(pod: Object, container: Object, events: Events) -> Why | None:
    name, waiting = container["name"], state_of(container, "waiting")
    if "running" in container.get("state", {}):
        if pod["status"].get("phase") == "Running":
            return Why(Reason.NOT_READY, f"container {name} is running, but is not ready")
        is_awaited = _holds_up_the_rest(pod, container)
        return Why(Reason.INITIALIZING, f"container {name} is running") if is_awaited else None

    event = latest(events, _WORK + _SETBACKS, name)
    if event.get("reason") == "Pulling":
        return _why_downloading(event, _pull_failure(container, events))
    is_unreported = waiting or event.get("count", 0) > container["restartCount"] + 1
    if event.get("reason") == "Started" and _has_hook(pod, container) and is_unreported:
        return Why(Reason.INITIALIZING, f"the postStart hook of container {name} is running")
    if event.get("reason") in _WORK and waiting.get("reason") != "CrashLoopBackOff" and waiting:
        # The kubelet says "Pulled" before each try, and may drop the event of its failure.
        return Why(Reason.SLOW, joined(event["message"], _complaint(waiting)))
    return _why_stuck(pod, container, events)


def _complaint(waiting: Object) -> str:
    return "" if waiting.get("reason") in _NO_COMPLAINT else words(waiting)


def _why_downloading(pulling: Object, failure: str) -> Why:
    if not failure:
        return Why(Reason.DOWNLOADING, pulling["message"])
    detail = f"a new try was under way. The one before had failed: {failure}"
    return Why(Reason.DOWNLOADING, detail, retry_of=Reason.IMAGE_PULL)


def _pull_failure(container: Object, events: Events) -> str:
    """Before Kubernetes 1.32, a back-off has no trace of the error."""
    waiting = state_of(container, "waiting")
    said = words(waiting) if waiting.get("reason") in _PULL_TROUBLE else ""
    if said and not is_echo(said):
        return said
    outcomes = [e for e in events if e.get("reason") == "Pulled" or _PULL_FAILED in e["message"]]
    outcome = latest(outcomes, ("Pulled", "Failed"), container["name"])
    return joined(said, outcome["message"]) if outcome.get("reason") == "Failed" else said


def is_echo(detail: str) -> bool:
    """Whether it only repeats an earlier failure, in vaguer words."""
    return bool(_BARE_BACK_OFF.search(detail))


def _why_stuck(pod: Object, container: Object, events: Events) -> Why | None:
    name, waiting = container["name"], state_of(container, "waiting")
    if waiting.get("reason") in _NOT_CREATED:
        is_known = _WRONG_CONFIG.search(waiting.get("message", ""))
        return Why(Reason.MISSING_CONFIG if is_known else Reason.SLOW, words(waiting))
    if reason := _IMAGE_REASONS.get(waiting.get("reason", "")):
        image, detail = container.get("image", ""), _pull_failure(container, events)
        detail = detail or words(waiting)
        return Why(reason, detail if image in detail else f"image {image}: {detail}")

    own = [e for e in events if latest([e], ("Started", "FailedPostStartHook"), name)]
    if waiting.get("reason") == "PostStartHookError" or why_killed(own):
        return Why(Reason.HOOK_FAILED, f"the postStart hook of container {name} failed")
    if not last_exit(container):
        complaint = _complaint(waiting)
        return Why(Reason.SLOW, complaint) if complaint else None
    exited = why_exited(pod, container, events)
    if will_restart(pod, container):
        return exited if exited.reason in KNOWN_CRASHES else Why(Reason.CRASH_LOOP, exited.detail)
    return Why(Reason.NOT_READY, f"{exited.detail}, and is not restarted")
