"""What a pod without a node waits for. "Unschedulable" covers far more than a full cluster."""

from __future__ import annotations

import re

from ..watch import Object, second_of, when
from .fields import Events, claims_of, condition, joined, latest, words
from .reasons import Reason, Why

# From the cluster autoscaler and from Karpenter.
_NODE_COMING = ("TriggeredScaleUp", "Nominated")
_NO_NODE_COMING = ("FailedScaleUp", "NotTriggerScaleUp")
# Karpenter's refusal has the same reason as the scheduler's.
_KARPENTER_REFUSES = "Failed to schedule pod"
_CLAIM_IN_WORK = ("ExternalProvisioning", "Provisioning")
_CLAIM_FAILING = (
    "ProvisioningFailed",
    "FailedBinding",
    "VolumeMismatch",
    "ClaimLost",
    "ClaimMisbound",
)
# A CSI driver that is slow to make a volume answers with these, and goes on making it.
_MAY_BE_IN_THE_MAKING = re.compile("code = (DeadlineExceeded|Aborted|Canceled|Unavailable)")

# The scheduler's words.
_ABOUT_STORAGE = re.compile(
    r"persistent ?volume|volume (node|zone|binding)|binding volumes|free storage", re.I
)
_ABOUT_BOUND_VOLUME = re.compile(r"volume('s)? (node|zone)", re.I)
_ABOUT_ROOM = re.compile(r"Insufficient |Too many pods")
_ABOUT_SELECTOR = "didn't match Pod's node affinity/selector"


def why_unscheduled(pod: Object, events: Events) -> Why:
    spec, verdict = pod.get("spec", {}), condition(pod, "PodScheduled")
    if gates := [gate["name"] for gate in spec.get("schedulingGates", ())]:
        return Why(Reason.QUEUED, f"the scheduling gate {', '.join(gates)} holds the pod")

    # The rest of the message is about whom the scheduler could preempt.
    message = verdict.get("message", "")
    said = re.split(r"(?<=\.) (?:no new claims to deallocate|preemption:|not found$)", message)[0]
    if why := _why_claim_waits(pod, events):
        return why
    if verdict.get("status") != "False":
        claims = "".join(f", or for the claim {name}" for name in claims_of(pod))
        scheduler = spec.get("schedulerName", "default-scheduler")
        waits = f"it waits for the scheduler {scheduler}{claims}"
        # Not every scheduler writes a condition.
        return Why(Reason.UNSCHEDULED, joined(waits, words(latest(events, ("FailedScheduling",)))))

    if node := pod["status"].get("nominatedNodeName"):
        return Why(Reason.UNSCHEDULED, f"the scheduler has chosen the node {node}, and waits")
    scaling = [event for event in events if _is_autoscalers(event)]
    newest = scaling[-1] if scaling else {}
    # Only this one has the cloud's error. Later ones say "in backoff", or announce a new try.
    failure = words(latest(scaling, ("FailedScaleUp",)))
    if newest.get("reason") in _NODE_COMING:
        return Why(Reason.SCALING_UP, joined(words(newest), failure))
    evidence = said or words(verdict), words(newest), failure, _other_schedulers_words(events)
    return Why(_read_verdict(said), joined(*evidence))


def _other_schedulers_words(events: Events) -> str:
    """The usual scheduler's event only repeats its verdict. Another's may say more."""
    message: str = latest(events, ("FailedScheduling",)).get("message", "")
    return "" if "nodes are available" in message else message


def _is_autoscalers(event: Object) -> bool:
    if event.get("reason") == "FailedScheduling":
        return bool(event["message"].startswith(_KARPENTER_REFUSES))
    return event.get("reason") in _NODE_COMING + _NO_NODE_COMING


def awaited_claims(pod: Object) -> tuple[str, ...]:
    """While a claim is provisioned for the node that a pod will get, any old verdict stands."""
    return () if pod.get("spec", {}).get("schedulingGates") else tuple(claims_of(pod))


def _read_verdict(said: str) -> Reason:
    lacks_storage, lacks_room = _ABOUT_STORAGE.search(said), _ABOUT_ROOM.search(said)
    if lacks_storage and lacks_room:  # the full nodes may or may not reach the volume
        return Reason.SCHEDULING_FAILED
    if lacks_storage:
        return Reason.PROVISIONING if "unbound immediate" in said else Reason.STORAGE
    if lacks_room:  # room is checked only on nodes that match
        return Reason.UNSCHEDULABLE
    # Nodes that are tainted or cordoned are left out before the selector is tried.
    is_only_selector = _ABOUT_SELECTOR in said and ", " not in said
    return Reason.NO_MATCHING_NODE if is_only_selector else Reason.SCHEDULING_FAILED


def _why_claim_waits(pod: Object, events: Events) -> Why | None:
    in_work, since = None, _time_of_other_verdict(pod, events)
    for name in awaited_claims(pod):
        about = {"kind": "PersistentVolumeClaim", "name": name}.items()
        own = [e for e in events if about <= e["involvedObject"].items() and when(e) >= since]
        why = _read_claims_events(name, own)
        if why and why.reason is Reason.STORAGE:
            return why
        in_work = why or in_work
    return in_work


def _read_claims_events(name: str, events: Events) -> Why | None:
    outcome = latest(events, (*_CLAIM_FAILING, "ProvisioningSucceeded"))
    if not outcome:
        work = latest(events, _CLAIM_IN_WORK)
        return Why(Reason.PROVISIONING, f"claim {name}: {words(work)}") if work else None
    if outcome["reason"] == "ProvisioningSucceeded":
        return None
    complaint = f"claim {name}: {words(outcome)}"
    if _MAY_BE_IN_THE_MAKING.search(complaint):
        return Why(Reason.PROVISIONING, complaint)
    # A provisioner says "Provisioning" anew before each try.
    if latest(events, (*_CLAIM_FAILING, "Provisioning")) is not outcome:
        return Why(Reason.PROVISIONING, complaint, retry_of=Reason.STORAGE)
    return Why(Reason.STORAGE, complaint)


def _time_of_other_verdict(pod: Object, events: Events) -> str:
    """A verdict that awaits no claim outdates what was said of a claim before it."""
    verdict = condition(pod, "PodScheduled")
    said = verdict.get("message", "")
    if not verdict or (_ABOUT_STORAGE.search(said) and not _ABOUT_BOUND_VOLUME.search(said)):
        return ""
    of_scheduler = latest([e for e in events if not _is_autoscalers(e)], ("FailedScheduling",))
    return max(when(of_scheduler), second_of(verdict.get("lastTransitionTime")))
