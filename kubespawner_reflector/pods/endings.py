"""Why a pod or a container has ended. A container's output is never quoted."""

from __future__ import annotations

import re
from dataclasses import replace

from ..watch import Object, second_of, when
from .fields import (
    Events,
    condition,
    is_sidecar,
    joined,
    last_exit,
    latest,
    spec_of,
    state_of,
    words,
)
from .output import NEVER_RAN, cause_in_output
from .reasons import Reason, Why
from .sizes import in_plain_units

_POD_REASONS = {
    "Evicted": Reason.EVICTED,
    "Preempting": Reason.PREEMPTED,
    "DeadlineExceeded": Reason.DEADLINE,
    **dict.fromkeys(["NodeLost", "NodeShutdown", "Shutdown", "Terminated"], Reason.NODE_LOST),
}
_DISRUPTIONS = {"PreemptionByScheduler": Reason.PREEMPTED, "DeletionByPodGC": Reason.NODE_LOST}
_EVENT_REASONS = {
    **_POD_REASONS,
    "Preempted": Reason.PREEMPTED,
    "FailedPostStartHook": Reason.HOOK_FAILED,
}
# The cluster autoscaler and Karpenter say why, and then evict just as a drain does.
_BEFORE_EVICTION = ("ScaleDown", "Evicted")
#: The reasons of all events that can explain an ending.
ABOUT_ENDINGS = frozenset({*_EVENT_REASONS, *_BEFORE_EVICTION, "Started", "Killing"})
_FAILED_PROBE = re.compile(r"failed (liveness|startup) probe")
# The kubelet makes up an exit for a container that it cannot find.
_NOT_SEEN = ("ContainerStatusUnknown", "Unknown")
KILLED = 137


def why_removed(pod: Object) -> Why | None:
    """What the cluster did to the pod as a whole, if its status says so."""
    status, disruption = pod.get("status", {}), condition(pod, "DisruptionTarget")
    if status.get("reason"):
        # The kubelet has many words for turning a pod away, such as OutOfcpu, and even Evicted.
        is_rejected = str(status.get("message")).startswith("Pod was rejected")
        otherwise = Reason.UNKNOWN if status.get("containerStatuses") else Reason.REJECTED
        reason = Reason.REJECTED if is_rejected else _POD_REASONS.get(status["reason"], otherwise)
        return Why(reason, words(status))
    if disruption.get("status") == "True":
        reason = _DISRUPTIONS.get(disruption.get("reason", ""), Reason.EVICTED)
        return Why(reason, words(disruption))
    return None


def why_killed(events: Events) -> Why | None:
    """Jupyter exits with 0 when it is told to stop, and then only an event may say who told it."""
    event = latest(events, {*_EVENT_REASONS, "Started"})
    reason = _EVENT_REASONS.get(event.get("reason", ""))
    if reason is Reason.HOOK_FAILED:  # its message may quote the hook's output
        container = re.sub(r".*\{|\}", "", event["involvedObject"].get("fieldPath", "notebook"))
        return Why(reason, f"the postStart hook of container {container} failed")
    return Why(reason, words(event)) if reason else None


def with_evictor(why: Why, events: Events) -> Why:
    announced = latest(events, _BEFORE_EVICTION) if why.reason is Reason.EVICTED else {}
    if not announced or announced["message"] in why.detail:
        return why
    return replace(why, detail=joined(why.detail, words(announced)))


def why_ended(pod: Object, notebook: Object, events: Events) -> Why:
    status = pod.get("status", {})
    # A native sidecar is stopped because something else has ended, so it is never to blame.
    failed_steps = [
        step
        for step in status.get("initContainerStatuses", ())
        if state_of(step, "terminated").get("exitCode") and not is_sidecar(pod, step)
    ]
    for container in (*failed_steps, notebook):
        if last_exit(container) and last_exit(container).get("reason") not in _NOT_SEEN:
            return why_exited(pod, container, events)
    return Why(Reason.UNKNOWN, words(status) or f"the pod's phase is {status.get('phase')}")


def why_exited(pod: Object, container: Object, events: Events) -> Why:
    ended = last_exit(container)
    code, word = ended["exitCode"], ended.get("reason")
    detail = f"container {container['name']} exited with code {code}"
    # With cgroup v1, any exit is "OOMKilled" once a child, such as a kernel, was killed for memory.
    if word == "OOMKilled" and code == KILLED:
        limit = spec_of(pod, container).get("resources", {}).get("limits", {}).get("memory", "")
        return Why(Reason.OUT_OF_MEMORY, f"{detail} (OOMKilled)", in_plain_units(limit))
    if word and word != "OOMKilled":
        detail += f" ({word})"
    if word in NEVER_RAN and ended.get("message"):
        detail += f": {ended['message']}"
    # A crash leaves the pod's sandbox running, and a reboot does not.
    has_lost_sandbox = condition(pod, "PodReadyToStartContainers").get("status") == "False"
    will_return = has_lost_sandbox and will_restart(pod, container)
    if word in _NOT_SEEN or (will_return and pod["status"].get("phase") == "Running"):
        return Why(Reason.NODE_LOST, detail)
    if probe := _failed_probe(container, events):
        return Why(Reason.UNRESPONSIVE, joined(detail, probe["message"]))
    if code:
        return Why(cause_in_output(container) or Reason.CRASHED, detail)
    # A failed probe ends in SIGTERM and so in 0 as well, and its event may not have reached us.
    has_probe = spec_of(pod, container).keys() & {"livenessProbe", "startupProbe"}
    return Why(Reason.EXITED, detail, own_sentence="Your server exited." if has_probe else "")


def _failed_probe(container: Object, events: Events) -> Object:
    """The kubelet's word that it ended the container's last run."""
    began = second_of(last_exit(container).get("startedAt"))
    # A kill in the second in which this run began ended the run before it.
    kills = [e for e in events if when(e) > began and _FAILED_PROBE.search(e["message"])]
    return latest(kills, ("Killing",), container["name"])


def will_restart(pod: Object, container: Object) -> bool:
    """A container's own rules come first, then its own policy, and then the pod's (KEP-5307)."""
    spec, code = spec_of(pod, container), last_exit(container)["exitCode"]
    for rule in spec.get("restartPolicyRules", ()):
        codes = rule.get("exitCodes", {})
        if (code in codes.get("values", ())) == (codes.get("operator") == "In"):
            return True
    policy = spec.get("restartPolicy") or pod.get("spec", {}).get("restartPolicy")
    return policy != "Never" and not (policy == "OnFailure" and code == 0)
