"""Could a node be the cause of some trouble?

A class that does the same exercise, or has a wrong profile, must not make a node look bad.
"""

from __future__ import annotations

import re

from .reasons import Reason

_NO_FAULT_OF_A_NODE = {
    reason.value
    for reason in (
        *(Reason.STOPPED, Reason.EXITED, Reason.DEADLINE, Reason.PREEMPTED, Reason.OUTAGE),
        *(Reason.OUT_OF_MEMORY, Reason.STORAGE_FULL, Reason.BROKEN_PACKAGE),
        *(Reason.INVALID_IMAGE, Reason.MISSING_CONFIG),
    )
}
# The registry has answered that it has no such image. "Access denied" is not among these, since
# a node may pull with credentials of its own.
_NO_SUCH_IMAGE = re.compile(
    r"failed to resolve (reference \S+|image:) \S+ not found|manifest unknown"
)


def node_could_cause(reason: str, detail: str) -> bool:
    """`reason` is a label, since a record may hold one that this release does not know."""
    is_wrong_image = reason == Reason.IMAGE_PULL.value and _NO_SUCH_IMAGE.search(detail)
    return not (reason in _NO_FAULT_OF_A_NODE or is_wrong_image)
