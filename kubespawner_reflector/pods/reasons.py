"""Why a server waits or has failed: a label for metrics and options, and words for its user."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Reason(enum.Enum):
    # Before the pod exists
    HUB_ERROR = "hub_error"
    QUOTA = "quota"
    REFUSED = "refused"
    API_ERROR = "api_error"
    OUTAGE = "outage"
    UNSELECTED = "unselected"
    # Before it has a node
    QUEUED = "queued"
    UNSCHEDULED = "unscheduled"
    UNSCHEDULABLE = "unschedulable"
    NO_MATCHING_NODE = "no_matching_node"
    SCHEDULING_FAILED = "scheduling_failed"
    SCALING_UP = "scaling_up"
    PROVISIONING = "provisioning"
    STORAGE = "storage"
    # On its node
    VOLUME = "volume"
    NETWORK = "network"
    DOWNLOADING = "downloading"
    IMAGE_PULL = "image_pull"
    INVALID_IMAGE = "invalid_image"
    MISSING_CONFIG = "missing_config"
    INITIALIZING = "initializing"
    HOOK_FAILED = "hook_failed"
    CRASH_LOOP = "crash_loop"
    SLOW = "slow"
    NOT_READY = "not_ready"
    NO_ANSWER = "no_answer"
    # Endings
    DELETED = "deleted"
    EVICTED = "evicted"
    PREEMPTED = "preempted"
    NODE_LOST = "node_lost"
    REJECTED = "rejected"
    DEADLINE = "deadline"
    OUT_OF_MEMORY = "out_of_memory"
    UNRESPONSIVE = "unresponsive"
    STORAGE_FULL = "storage_full"
    HOME_UNWRITABLE = "home_unwritable"
    BROKEN_PACKAGE = "broken_package"
    CRASHED = "crashed"
    EXITED = "exited"
    STOPPED = "stopped"
    IDLE = "idle"
    UNKNOWN = "unknown"


#: Each is true of a spawn that has failed, and of a running server that has ended.
SENTENCES = {
    Reason.HUB_ERROR: "The Hub did not start your server.",
    Reason.QUOTA: "Your server would exceed a limit on the cluster's resources.",
    Reason.REFUSED: "The cluster refused to start your server.",
    Reason.API_ERROR: "A request to the cluster for your server keeps failing.",
    Reason.OUTAGE: "The cluster is not answering. Please try again in a few minutes.",
    Reason.UNSELECTED: "The Hub is not set up to follow your server. Tell your administrator.",
    Reason.QUEUED: "Your server was still waiting in a queue when the time ran out.",
    Reason.UNSCHEDULED: "Your server was never given a machine.",
    Reason.UNSCHEDULABLE: "The cluster has no room for your server.",
    Reason.NO_MATCHING_NODE: "The cluster has no machine of the kind that your server asks for.",
    Reason.SCHEDULING_FAILED: "The cluster could not find a machine for your server.",
    Reason.SCALING_UP: "A new machine was still starting for your server when the time ran out.",
    Reason.PROVISIONING: "Your server was never given a machine, as its storage was not ready.",
    Reason.STORAGE: "The storage that your server needs is not available.",
    Reason.VOLUME: "Files or storage that your server needs could not be attached.",
    Reason.NETWORK: "The machine could not set up a network and a place for your server.",
    Reason.DOWNLOADING: "Your server's software image was still downloading when time ran out.",
    Reason.IMAGE_PULL: "Your server's software image could not be downloaded.",
    Reason.INVALID_IMAGE: "The name of your server's software image is not valid.",
    Reason.MISSING_CONFIG: "A setting that your server needs is missing or wrong.",
    Reason.INITIALIZING: "Your server's start-up steps were still running when the time ran out.",
    Reason.HOOK_FAILED: "A start-up step of your server failed.",
    Reason.CRASH_LOOP: "Your server, or a program that it needs, keeps crashing.",
    Reason.SLOW: "Your server was still being set up when the time ran out.",
    Reason.NOT_READY: "Your server started, but did not become ready.",
    Reason.NO_ANSWER: "Your server started, but it and the Hub did not make contact in time.",
    Reason.DELETED: "Your server was deleted from the cluster.",
    Reason.EVICTED: "Your server was removed from the machine that it was on.",
    Reason.PREEMPTED: "Your server had to make way for more urgent work.",
    Reason.NODE_LOST: "The machine that your server was on went away or restarted.",
    Reason.REJECTED: "The machine chosen for your server turned it away.",
    Reason.DEADLINE: "Your server reached its time limit.",
    Reason.OUT_OF_MEMORY: "Your server ran out of memory.",
    Reason.UNRESPONSIVE: "Your server failed the cluster's health check, which ended it.",
    Reason.STORAGE_FULL: (
        "Your server failed because its storage is full. Delete files that you do not need or, if "
        "it will not start, ask your administrator to make room in your home folder."
    ),
    Reason.HOME_UNWRITABLE: (
        "Your server failed because it cannot write to your home folder. Ask your administrator to "
        "check the folder's permissions."
    ),
    Reason.BROKEN_PACKAGE: (
        "Your server failed because a Python package is missing or broken. If you have installed "
        "packages lately, ask your administrator to remove them from .local in your home folder."
    ),
    Reason.CRASHED: "Your server, or a program that it needs, crashed.",
    Reason.EXITED: "Your server shut itself down.",
    Reason.STOPPED: "Your server was stopped.",
    Reason.IDLE: "Your server was stopped while it was idle.",
    Reason.UNKNOWN: "Your server is not running, and the cluster does not say why.",
}

#: Crashes whose cause we know, and so say in place of "keeps crashing".
KNOWN_CRASHES = (
    Reason.OUT_OF_MEMORY,
    Reason.UNRESPONSIVE,
    Reason.STORAGE_FULL,
    Reason.HOME_UNWRITABLE,
    Reason.BROKEN_PACKAGE,
)
#: For these, a container's last output is evidence.
CRASHES = (Reason.CRASHED, Reason.CRASH_LOOP, *KNOWN_CRASHES)

#: For the progress page.
WAITING_LINES = {
    Reason.OUTAGE: "The cluster is not answering. Your server will start as soon as it is back.",
    Reason.QUEUED: "Waiting in a queue.",
    Reason.UNSCHEDULED: "Waiting for a machine.",
    Reason.SCHEDULING_FAILED: "Waiting for a machine.",
    Reason.UNSCHEDULABLE: "Waiting for a machine with room for your server.",
    Reason.NO_MATCHING_NODE: "Waiting for a machine of the kind that your server asks for.",
    Reason.SCALING_UP: "A new machine is starting. This can take several minutes.",
    Reason.PROVISIONING: "Preparing your storage.",
    Reason.STORAGE: "Waiting for your storage, which is not available yet.",
    Reason.VOLUME: "Attaching your files and storage has failed. Trying again.",
    Reason.NETWORK: "The machine could not prepare for your server. Trying again.",
    Reason.DOWNLOADING: "Downloading your server's software image.",
    Reason.IMAGE_PULL: "The download has failed. Trying again.",
    Reason.MISSING_CONFIG: "Waiting for a setting that is missing or wrong.",
    Reason.INITIALIZING: "Running start-up steps.",
    Reason.HOOK_FAILED: "A start-up step has failed. Trying again.",
    Reason.CRASH_LOOP: "Your server, or a program that it needs, has crashed. Trying again.",
    **{reason: f"{SENTENCES[reason]} Trying again." for reason in KNOWN_CRASHES},
    Reason.SLOW: "Setting up your server.",
    Reason.NOT_READY: "Waiting for your server to become ready.",
}

#: An ending may have had a cause that only an event tells.
EVENT_MAY_EXPLAIN = (Reason.EXITED, Reason.CRASHED, Reason.UNKNOWN, Reason.EVICTED)

#: Trouble that may pass, and the key of `fail_spawn_after_seconds` that limits it. For any other
#: reason to wait, the cluster may be working on the pod.
LIMITED_BY = {
    Reason.IMAGE_PULL: "image_pull",
    Reason.CRASH_LOOP: "crash_loop",
    Reason.HOOK_FAILED: "crash_loop",
    **dict.fromkeys(KNOWN_CRASHES, "crash_loop"),
    Reason.MISSING_CONFIG: "missing_config",
    Reason.VOLUME: "volume",
    Reason.STORAGE: "volume",
    Reason.UNSCHEDULABLE: "unschedulable",
    Reason.NO_MATCHING_NODE: "unschedulable",
    Reason.SCHEDULING_FAILED: "unschedulable",
}
#: Each way to write those keys.
LIMIT_NAMES = {
    **{name: name for name in LIMITED_BY.values()},
    **dict.fromkeys(["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull"], "image_pull"),
    **dict.fromkeys(["FailedMount", "FailedAttachVolume"], "volume"),
    "CrashLoopBackOff": "crash_loop",
    "CreateContainerConfigError": "missing_config",
    "FailedScheduling": "unschedulable",
}


@dataclass(frozen=True, slots=True)
class Why:
    reason: Reason
    #: Mostly the cluster's own words, which have passed `safe_text`.
    detail: str = ""
    #: Of a container that ran out of memory, as in "2 GiB".
    memory_limit: str = ""
    #: The trouble that this wait is a new try at.
    retry_of: Reason | None = None
    #: If the reason's own would say too little or too much.
    own_sentence: str = ""

    @property
    def sentence(self) -> str:
        limit = f" Its limit was {self.memory_limit}." if self.memory_limit else ""
        return self.own_sentence or SENTENCES[self.reason] + limit

    @property
    def as_failure(self) -> Why:
        """What to say if the time runs out during this wait."""
        return Why(self.retry_of, self.detail) if self.retry_of else self
