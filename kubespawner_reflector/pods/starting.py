"""What a pod on a node waits for.

The kubelet writes no status while it pulls an image or runs a hook. So a status may show an old
failure throughout the next try, and only a container's latest event tells them apart.
"""

from __future__ import annotations

import re

from ..watch import Object
from .endings import why_exited, why_killed, will_restart
from .fields import Events, condition, last_exit, latest, spec_of, state_of, words
from .reasons import LIMITED_BY, Reason, Why

_WAITING_REASONS = {
    "InvalidImageName": Reason.INVALID_IMAGE,
    "CreateContainerConfigError": Reason.MISSING_CONFIG,
    **dict.fromkeys(["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"], Reason.IMAGE_PULL),
    **dict.fromkeys(["ImageInspectError", "RegistryUnavailable"], Reason.IMAGE_PULL),
}
# How containerd says that it is overloaded. It often passes.
_SLOW_RUNTIME = ("context deadline exceeded", "failed to reserve container name")
_SLOW_KUBELET = r"failed to sync \w+ cache"
_WORK = ("Pulling", "Pulled", "Created", "Started")
_SETBACKS = ("Failed", "BackOff", "InspectFailed", "ErrImageNeverPull", "FailedPostStartHook")
_SANDBOX_TROUBLE = ("FailedCreatePodSandBox", "NetworkNotReady")
# The kubelet repeats this for any volume, beside the event that says what is wrong with it.
_ANY_VOLUME = "Unable to attach or mount volumes"


def why_not_ready(pod: Object, events: Events) -> Why:
    status = pod.get("status", {})
    steps = [c for c in status.get("initContainerStatuses", ()) if not _is_done(pod, c)]
    unready = [c for c in status.get("containerStatuses", ()) if not c["ready"]]
    whys = [why for c in (*steps, *unready) if (why := _why_container_waits(pod, c, events))]
    if whys:
        # What cannot pass, then work (which no limit may cut), then trouble, then the rest.
        order = (Reason.INVALID_IMAGE, Reason.DOWNLOADING, Reason.INITIALIZING, *LIMITED_BY)
        return min(whys, key=lambda w: order.index(w.reason) if w.reason in order else len(order))
    return Why(Reason.SLOW) if has_sandbox(pod, events) else _why_no_sandbox(events)


def has_sandbox(pod: Object, events: Events) -> bool:
    """Whether volumes and network are ready. The condition can be as late as the image."""
    is_said = condition(pod, "PodReadyToStartContainers").get("status") == "True"
    return is_said or bool(pod.get("status", {}).get("podIP") or latest(events, _WORK))


def may_hide_work(pod: Object) -> bool:
    """Whether, without events, a retry that is under way would look like trouble."""
    status = pod.get("status", {})
    return any(
        state_of(container, "waiting").get("reason") in ("ErrImagePull", "ImagePullBackOff")
        or (last_exit(container) and _has_hook(pod, container))
        for kind in ("initContainerStatuses", "containerStatuses")
        for container in status.get(kind, ())
    )


def _is_done(pod: Object, step: Object) -> bool:
    is_sidecar = spec_of(pod, step).get("restartPolicy") == "Always"
    return step["ready"] if is_sidecar else state_of(step, "terminated").get("exitCode") == 0


def _has_hook(pod: Object, container: Object) -> bool:
    return "postStart" in spec_of(pod, container).get("lifecycle", {})


def _why_container_waits(pod: Object, container: Object, events: Events) -> Why | None:
    name, waiting = container["name"], state_of(container, "waiting")
    if "running" in container.get("state", {}):
        if pod["status"].get("phase") == "Running":
            return Why(Reason.NOT_READY, f"container {name} is running, but is not ready")
        return Why(Reason.INITIALIZING, f"container {name} is running")

    event = latest(events, _WORK + _SETBACKS, name)
    if event.get("reason") == "Pulling":
        return Why(Reason.DOWNLOADING, event["message"])
    is_unreported = waiting or event.get("count", 0) > container["restartCount"] + 1
    if event.get("reason") == "Started" and _has_hook(pod, container) and is_unreported:
        return Why(Reason.INITIALIZING, f"the postStart hook of container {name} is running")
    if event.get("reason") in _WORK and waiting.get("reason") != "CrashLoopBackOff" and waiting:
        return Why(Reason.SLOW, event["message"])
    return _why_stuck(pod, container, events)


def _why_stuck(pod: Object, container: Object, events: Events) -> Why | None:
    name, waiting = container["name"], state_of(container, "waiting")
    detail, reason = words(waiting), _WAITING_REASONS.get(waiting.get("reason", ""))
    if waiting.get("reason") == "CreateContainerError":
        is_slow = any(sign in detail for sign in _SLOW_RUNTIME)
        return Why(Reason.SLOW if is_slow else Reason.MISSING_CONFIG, detail)
    if reason in (Reason.IMAGE_PULL, Reason.INVALID_IMAGE):
        image = container.get("image", "")
        return Why(reason, detail if image in detail else f"image {image}: {detail}")
    if reason:
        return Why(reason, detail)

    own = [e for e in events if latest([e], ("Started", "FailedPostStartHook"), name)]
    if waiting.get("reason") == "PostStartHookError" or why_killed(own):
        return Why(Reason.HOOK_FAILED, f"the postStart hook of container {name} failed")
    if not last_exit(container):
        return None
    exited = why_exited(pod, container)
    if will_restart(pod, container):
        return Why(Reason.CRASH_LOOP, exited.detail)
    return Why(Reason.NOT_READY, f"{exited.detail}, and is not restarted")


def _why_no_sandbox(events: Events) -> Why:
    """The most telling trouble that no later event has overtaken."""
    events = [event for event in events if not re.search(_SLOW_KUBELET, event["message"])]
    specific = [event for event in events if not event["message"].startswith(_ANY_VOLUME)]
    # Volumes come first, so any news of the sandbox means that they are mounted.
    trouble = latest(specific, (*_SANDBOX_TROUBLE, "FailedMount", "FailedMapVolume"))
    attaching = latest(events, ("FailedAttachVolume", "SuccessfulAttachVolume"))
    if trouble.get("reason") in _SANDBOX_TROUBLE:
        is_slow = any(sign in trouble["message"] for sign in _SLOW_RUNTIME)
        return Why(Reason.SLOW if is_slow else Reason.NETWORK, words(trouble))
    if chown := latest(events, ("VolumePermissionChangeInProgress",)):
        return Why(Reason.SLOW, chown["message"])
    if not trouble and attaching.get("reason") == "FailedAttachVolume":
        trouble = attaching
    if not trouble:
        vague = latest(events, ("FailedMount", "SuccessfulAttachVolume"))
        trouble = vague if vague.get("reason") == "FailedMount" else {}
    return Why(Reason.VOLUME, trouble["message"]) if trouble else Why(Reason.SLOW)
