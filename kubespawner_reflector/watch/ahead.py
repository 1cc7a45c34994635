"""Answers to GETs that were put in the store because a list kept a user waiting.

They are ahead of the cursor, so the list, and the watch after it, may still bring older versions.
"""

from __future__ import annotations

from .protocol import Changed, is_newer
from .store import Staging


class ReadAhead(dict[str, tuple[Changed, float]]):
    """By key: the answer in the form of a frame, and when we asked."""

    def add_to(self, staging: Staging, version: str, consistent_as_of: float, now: float) -> None:
        """Keep the answers that are newer than a list, and forget the others."""
        for key, (answer, asked_at) in list(self.items()):
            listed = staging.table.entries.get(key)
            is_later = _is_later(answer, listed.uid if listed else None, version)
            if is_later and asked_at > consistent_as_of:
                staging.apply(answer, now)
            else:
                del self[key]

    def outdates(self, frame: Changed) -> bool:
        """Whether to skip a frame. Once the watch has caught up, the answer is forgotten."""
        item = frame.item
        answer, _ = self[item.key]
        is_same_deletion = answer.type == frame.type == "DELETED"
        if _is_later(answer, item.uid, item.resource_version) and not is_same_deletion:
            return True
        del self[item.key]
        return False


def _is_later(answer: Changed, uid: str | None, version: str) -> bool:
    if answer.type == "DELETED":  # a 404 has no version, but a deleted object never comes back
        return uid == answer.item.uid
    return bool(is_newer(answer.resource_version, than=version))
