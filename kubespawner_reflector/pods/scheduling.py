"""What a pod without a node waits for. "Unschedulable" covers far more than a full cluster."""

from __future__ import annotations

import re

from ..watch import Object
from .fields import Events, claims_of, condition, latest, words
from .reasons import Reason, Why

# From the cluster autoscaler and from Karpenter.
_NODE_COMING = ("TriggeredScaleUp", "Nominated")
_NO_NODE_COMING = ("FailedScaleUp", "NotTriggerScaleUp")
_CLAIM_IN_WORK = ("ExternalProvisioning", "Provisioning")
_CLAIM_FAILING = ("ProvisioningFailed", "FailedBinding", "VolumeMismatch", "ClaimLost")

# The scheduler's words.
_ABOUT_STORAGE = re.compile(r"persistent ?volume|volume (node|zone|binding)|free storage", re.I)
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
        return Why(Reason.UNSCHEDULED, f"it waits for the scheduler {scheduler}{claims}")

    if pod["status"].get("nominatedNodeName"):
        return Why(Reason.UNSCHEDULED, "other pods are making way for it")
    reason, scaling = _read_verdict(said), latest(events, _NODE_COMING + _NO_NODE_COMING)
    if scaling.get("reason") in _NODE_COMING:
        return Why(Reason.SCALING_UP, words(scaling))
    # Each may be long, and both must fit.
    return Why(reason, f"{said[:200]} {words(scaling)}" if scaling else said or words(verdict))


def awaited_claims(pod: Object) -> tuple[str, ...]:
    """A pod whose claim is being provisioned for the node that it will get has no verdict."""
    verdict = condition(pod, "PodScheduled")
    is_in_doubt = not verdict or bool(_ABOUT_STORAGE.search(verdict.get("message", "")))
    return tuple(claims_of(pod)) if is_in_doubt else ()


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
    in_work = None
    for name in awaited_claims(pod):
        about = {"kind": "PersistentVolumeClaim", "name": name}.items()
        own = [event for event in events if about <= event["involvedObject"].items()]
        # A provisioner says "Provisioning" anew before each try, so only success ends a complaint.
        outcome = latest(own, (*_CLAIM_FAILING, "ProvisioningSucceeded"))
        if outcome.get("reason") in _CLAIM_FAILING:
            return Why(Reason.STORAGE, f"claim {name}: {words(outcome)}")
        if not outcome and (event := latest(own, _CLAIM_IN_WORK)):
            in_work = Why(Reason.PROVISIONING, f"claim {name}: {words(event)}")
    return in_work
