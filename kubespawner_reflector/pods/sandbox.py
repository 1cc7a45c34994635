"""What keeps a pod on a node from getting its volumes and network. Only events tell."""

import re

from ..watch import Object
from .fields import Events, latest, words
from .reasons import Reason, Why

# How containerd says that it is overloaded. It often passes.
_SLOW_RUNTIME = ("context deadline exceeded", "failed to reserve container name")
_SLOW_KUBELET = r"failed to sync \w+ cache"
_SANDBOX_TROUBLE = ("FailedCreatePodSandBox", "NetworkNotReady")
# The kubelet repeats this for any volume, beside the event that says what is wrong with it.
_ANY_VOLUME = "Unable to attach or mount volumes"


def why_no_sandbox(events: Events) -> Why:
    """The most telling trouble that no later event has overtaken."""
    slow_caches = [event for event in events if _is_about_slow_cache(event)]
    events = [e for e in _without_mended_attachments(events) if not _is_about_slow_cache(e)]
    # The network is checked first, and that complaint is repeated for as long as it holds.
    newest = latest(events, ("NetworkNotReady", "FailedAttachVolume", "FailedMount"))
    if newest.get("reason") != "NetworkNotReady":
        events = [event for event in events if event.get("reason") != "NetworkNotReady"]
    specific = [event for event in events if not event["message"].startswith(_ANY_VOLUME)]
    # Volumes come next, so any news of the sandbox means that they are mounted.
    trouble = latest(specific, (*_SANDBOX_TROUBLE, "FailedMount", "FailedMapVolume"))
    if trouble.get("reason") in _SANDBOX_TROUBLE:
        is_slow = any(sign in trouble["message"] for sign in _SLOW_RUNTIME)
        return Why(Reason.SLOW if is_slow else Reason.NETWORK, words(trouble))
    if chown := latest(events, ("VolumePermissionChangeInProgress",)):
        return Why(Reason.SLOW, chown["message"])
    trouble = trouble or latest(events, ("FailedAttachVolume",))
    if not trouble:
        vague = latest(events, ("FailedMount", "SuccessfulAttachVolume"))
        trouble = vague if vague.get("reason") == "FailedMount" else {}
    if trouble:
        return Why(Reason.VOLUME, trouble["message"])
    return Why(Reason.SLOW, slow_caches[-1]["message"] if slow_caches else "")


def _without_mended_attachments(events: Events) -> Events:
    """A volume that is attached at last says nothing of the pod's other volumes."""
    kept: list[Object] = []
    for event in events:
        if event.get("reason") == "SuccessfulAttachVolume":
            volume = _volume_in(event)
            kept = [e for e in kept if not (_is_about_attaching(e) and _volume_in(e) == volume)]
        kept.append(event)
    return kept


def _is_about_slow_cache(event: Object) -> bool:
    return re.search(_SLOW_KUBELET, event["message"]) is not None


def _is_about_attaching(event: Object) -> bool:
    return event.get("reason") == "FailedAttachVolume" or "WaitForAttach" in event["message"]


def _volume_in(event: Object) -> str:
    match = re.search(r'for volume "([^"]*)"', event["message"])
    return match[1] if match else ""
