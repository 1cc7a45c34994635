"""Why a server failed: a fixed label for metrics and options, and a sentence for its user."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Reason(enum.Enum):
    DELETED = "deleted"
    EVICTED = "evicted"
    PREEMPTED = "preempted"
    NODE_LOST = "node_lost"
    REJECTED = "rejected"
    DEADLINE = "deadline"
    OUT_OF_MEMORY = "out_of_memory"
    CRASHED = "crashed"
    EXITED = "exited"
    CRASH_LOOP = "crash_loop"
    INVALID_IMAGE = "invalid_image"
    IMAGE_PULL = "image_pull"
    MISSING_CONFIG = "missing_config"
    VOLUME = "volume"
    UNSCHEDULABLE = "unschedulable"
    SLOW = "slow"
    NOT_READY = "not_ready"
    QUOTA = "quota"
    REFUSED = "refused"
    OUTAGE = "outage"
    UNSELECTED = "unselected"
    STOPPED = "stopped"
    UNKNOWN = "unknown"


_SENTENCES = {
    Reason.DELETED: "Your server was deleted from the cluster while starting.",
    Reason.EVICTED: "Your server was removed from the machine that it was starting on.",
    Reason.PREEMPTED: "Your server had to make way for more urgent work.",
    Reason.NODE_LOST: "The machine that your server was starting on has gone away.",
    Reason.REJECTED: "The machine chosen for your server turned it away.",
    Reason.DEADLINE: "Your server reached its time limit.",
    Reason.OUT_OF_MEMORY: "Your server ran out of memory.",
    Reason.CRASHED: "Your server crashed while starting.",
    Reason.EXITED: "Your server quit as soon as it had started.",
    Reason.CRASH_LOOP: "Your server keeps crashing as it starts.",
    Reason.INVALID_IMAGE: "The name of your server's software image is not valid.",
    Reason.IMAGE_PULL: "Your server's software image could not be downloaded.",
    Reason.MISSING_CONFIG: "A setting that your server needs is missing or wrong.",
    Reason.VOLUME: "Files or storage that your server needs could not be attached.",
    Reason.UNSCHEDULABLE: "The cluster has no room for your server.",
    Reason.SLOW: "Your server was still being set up when the time ran out.",
    Reason.NOT_READY: "Your server started, but did not become ready.",
    Reason.QUOTA: "Your server would exceed a limit on the cluster's resources.",
    Reason.REFUSED: "The cluster refused to start your server.",
    Reason.OUTAGE: "The cluster is not answering. Please try again in a few minutes.",
    Reason.UNSELECTED: "The Hub is not set up to follow your server. Tell your administrator.",
    Reason.STOPPED: "Your server was stopped while starting.",
    Reason.UNKNOWN: "Your server did not start in time.",
}
# For these the detail is our own finding.
_NOT_FROM_THE_CLUSTER = (Reason.OUTAGE, Reason.UNSELECTED, Reason.UNKNOWN)


@dataclass(frozen=True, slots=True)
class Why:
    reason: Reason
    #: The cluster's own words, as one bounded line.
    detail: str = ""

    @property
    def for_user(self) -> str:
        """Of a failed spawn. Plain text, never HTML."""
        lead = "Details" if self.reason in _NOT_FROM_THE_CLUSTER else "Kubernetes says"
        sentence = _SENTENCES[self.reason]
        return f"{sentence} {lead}: {self.detail}" if self.detail else sentence
