"""Warnings that none of our rules read. They decide nothing, but may hold the cause."""

from .fields import Events, words

# Our rules quote these while they hold, so they would be stale or said twice.
_READ = {
    *("FailedScheduling", "FailedScaleUp", "NotTriggerScaleUp"),
    *("FailedMount", "FailedMapVolume", "FailedAttachVolume", "VolumePermissionChangeInProgress"),
    *("FailedCreatePodSandBox", "NetworkNotReady"),
    *("Failed", "BackOff", "InspectFailed", "ErrImageNeverPull"),
}
# The pod has got past whatever came before these.
_PROGRESS = ("Scheduled", "Pulled", "Started")
_QUOTE_OUTPUT = {"Unhealthy", "ProbeWarning", "FailedPostStartHook", "FailedPreStopHook"}


def unknown_warning(events: Events) -> str:
    for event in reversed(events):
        if event.get("reason") in _PROGRESS:
            break
        is_of_claim = event["involvedObject"].get("kind") == "PersistentVolumeClaim"
        is_known = event.get("reason") in _READ or event.get("reason") in _QUOTE_OUTPUT
        if event.get("type") == "Warning" and not (is_of_claim or is_known):
            return words(event)
    return ""
