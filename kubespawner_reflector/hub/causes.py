"""Find the cause of a pod's trouble in its status and events. Never quote its logs or env."""

from __future__ import annotations

from ..watch import Object, printable
from .reasons import Reason, Why

_POD_REASONS = {
    "Evicted": Reason.EVICTED,
    "Preempting": Reason.PREEMPTED,
    "DeadlineExceeded": Reason.DEADLINE,
    **dict.fromkeys(["NodeLost", "NodeShutdown", "Shutdown", "Terminated"], Reason.NODE_LOST),
}
_DISRUPTIONS = {"PreemptionByScheduler": Reason.PREEMPTED, "DeletionByPodGC": Reason.NODE_LOST}
_WAITING_REASONS = {
    "InvalidImageName": Reason.INVALID_IMAGE,
    "CreateContainerConfigError": Reason.MISSING_CONFIG,
    "CreateContainerError": Reason.MISSING_CONFIG,
    **dict.fromkeys(["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"], Reason.IMAGE_PULL),
    **dict.fromkeys(["ImageInspectError", "RegistryUnavailable"], Reason.IMAGE_PULL),
}
_EVENT_REASONS = {
    "FailedMount": Reason.VOLUME,
    "FailedAttachVolume": Reason.VOLUME,
    "FailedScheduling": Reason.UNSCHEDULABLE,
}
#: Trouble that may pass, by each name under which `fail_spawn_after_seconds` accepts it.
PATIENCE_NAMES = {
    name: reason.value
    for reason, names in {
        Reason.IMAGE_PULL: ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"],
        Reason.CRASH_LOOP: ["CrashLoopBackOff"],
        Reason.MISSING_CONFIG: ["CreateContainerConfigError"],
        Reason.VOLUME: ["FailedMount", "FailedAttachVolume"],
        Reason.UNSCHEDULABLE: ["FailedScheduling"],
    }.items()
    for name in [reason.value, *names]
}
# These quote the output of a command that ran in the container.
_UNQUOTABLE_EVENTS = ("FailedPostStartHook", "FailedPreStopHook", "Unhealthy")


def refined(why: Why | None, events: list[Object]) -> Why | None:
    """Some causes, such as a volume that cannot be mounted, show only in the latest event."""
    quotable = [event for event in events if event.get("reason") not in _UNQUOTABLE_EVENTS]
    has_hook_failed = any(event.get("reason") == "FailedPostStartHook" for event in events)
    if why and why.reason is Reason.CRASH_LOOP and has_hook_failed:
        return Why(why.reason, f"a postStart hook failed, and {why.detail}")
    if why and why.reason is not Reason.SLOW:
        warnings = [event for event in quotable if event["type"] == "Warning"]
        return (
            Why(why.reason, printable(warnings[-1]["message"]))
            if warnings and not why.detail
            else why
        )
    # The scheduler's event can arrive after the kubelet's.
    latest = next((e for e in reversed(quotable) if e.get("reason") != "Scheduled"), None)
    if latest is None or (why and latest.get("reason") == "FailedScheduling"):
        return why
    return Why(
        _EVENT_REASONS.get(latest.get("reason", ""), Reason.SLOW), printable(latest["message"])
    )


def why_removed(status: Object, conditions: dict[str, Object]) -> Why | None:
    """What the cluster did to the pod as a whole, if anything."""
    if status.get("reason"):
        # The kubelet has many words for refusing a pod, such as OutOfcpu and NodeAffinity.
        return Why(_POD_REASONS.get(status["reason"], Reason.REJECTED), _words(status))
    disruption = conditions.get("DisruptionTarget", {})
    if disruption.get("status") == "True":
        reason = _DISRUPTIONS.get(disruption.get("reason", ""), Reason.EVICTED)
        return Why(reason, _words(disruption))
    return None


def why_ended(status: Object, notebook: Object) -> Why:
    failed_init = [c for c in status.get("initContainerStatuses", []) if _has_failed(c)]
    if culprit := next((c for c in [notebook, *failed_init] if last_exit(c)), None):
        return why_exited(culprit)
    reason = Reason.EXITED if status.get("phase") == "Succeeded" else Reason.CRASHED
    return Why(reason, _words(status) or f"the pod's phase is {status.get('phase')}")


def why_waiting(pod: Object, conditions: dict[str, Object]) -> Why | None:
    if (scheduled := conditions.get("PodScheduled", {})).get("status") == "False":
        return Why(Reason.UNSCHEDULABLE, _words(scheduled))
    status = pod.get("status", {})
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    unready = [c for c in containers if not c["ready"]]
    whys = [why for container in unready if (why := _why_stuck(container))]
    if whys:
        return next((why for why in whys if why.reason is Reason.INVALID_IMAGE), whys[0])
    if running := next((c for c in unready if "running" in c.get("state", {})), None):
        reason = Reason.NOT_READY if status.get("phase") == "Running" else Reason.SLOW
        return Why(reason, f"container {running['name']} is running, but is not done starting")
    return Why(Reason.SLOW) if containers or pod.get("spec", {}).get("nodeName") else None


def _why_stuck(container: Object) -> Why | None:
    waiting = container.get("state", {}).get("waiting", {})
    if reason := _WAITING_REASONS.get(waiting.get("reason", "")):
        words, image = _words(waiting), container.get("image", "")
        is_about_image = reason in (Reason.IMAGE_PULL, Reason.INVALID_IMAGE)
        if is_about_image and image not in words:
            words += f" (image {printable(image, 200)})"
        return Why(reason, words)
    # The waiting message is not used here: that of a failed postStart hook quotes its output.
    is_on_early_retry = "running" in container.get("state", {}) and container["restartCount"] < 3
    has_crashed = _has_failed(container) or (last_exit(container) and container["restartCount"])
    if has_crashed and not is_on_early_retry:
        return Why(Reason.CRASH_LOOP, why_exited(container).detail)
    return None


def why_exited(container: Object) -> Why:
    ended = last_exit(container)
    code, word = ended["exitCode"], ended.get("reason")
    detail = f"container {container['name']} exited with code {code}"
    detail += f" ({word})" if word else ""
    # Once the container has run, the message may be the end of its log.
    if word in ("StartError", "ContainerCannotRun") and ended.get("message"):
        detail += f": {ended['message']}"
    reason = Reason.CRASHED if code else Reason.EXITED
    return Why(Reason.OUT_OF_MEMORY if word == "OOMKilled" else reason, printable(detail))


def last_exit(container: Object) -> Object:
    states = (container.get(name, {}).get("terminated") for name in ("state", "lastState"))
    return next(filter(None, states), {})


def _has_failed(container: Object) -> bool:
    return bool(last_exit(container).get("exitCode"))


def _words(source: Object) -> str:
    return printable(": ".join(filter(None, [source.get("reason"), source.get("message")])))
