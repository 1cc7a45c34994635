"""What one machine keeps for the probes to test, and what their answers mean. No IO and no clock.

An open watch that is silent may be healthy, may be waiting for a version that a restored etcd has
not reached, or may be served by a watch cache that has stalled. Probes tell these apart:

- etcd's revision is below a cursor, or the *witness* (the object that changed last) is older than
  we saw it. Then etcd was restored.
- The number of objects outside our selector changes and the watch shows nothing, not even a
  bookmark. Then it may have missed a change, and an audit finds out.
- A list found a change that the watch had missed, and the watch cache still lacks it. Then that
  cache has stalled.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from .protocol import is_newer

# A watch gets its last bookmark 2 s before it ends, so only one that ends this much later is proof.
BOOKMARK_SECONDS = 5.0


class Witness(NamedTuple):
    key: str
    version: str


class _Count(NamedTuple):
    others: int
    revision: str
    last_change: Witness | None


@dataclass
class Evidence:
    last_change: Witness | None = None
    #: The last change before an outage. Changes since then would say nothing of a restore.
    before_outage: Witness | None = None
    #: An object that a list had to correct, and the version of that list.
    missed: Witness | None = None
    #: When to audit, unless the watch shows something first.
    suspect_at: float = math.inf
    stalled_since: float = math.inf
    _had_outage: bool = False
    _count: _Count | None = None
    _has_advanced: bool = False

    @property
    def witness(self) -> Witness | None:
        return self.before_outage or self.last_change

    @property
    def rank(self) -> tuple[object, ...]:
        """Of all the reflectors of a kind, the one that ranks highest is probed."""
        version = self.witness.version if self.witness else ""
        return bool(self.missed), bool(self.before_outage), len(version), version

    @property
    def wants_probe(self) -> bool:
        return self._had_outage or self.missed is not None

    def outage(self) -> None:
        self._had_outage, self.before_outage = True, self.last_change

    def history_checked(self) -> None:
        self._had_outage, self.before_outage = False, None

    def advanced(self) -> None:
        self._has_advanced, self.suspect_at, self.missed = True, math.inf, None

    def corrected(self, key: str, version: str | None) -> None:
        """A list has changed an object to `version`, or removed it."""
        if self.last_change and self.last_change.key == key:
            self.last_change = None
        if version and (not self.last_change or is_newer(version, self.last_change.version)):
            self.last_change = Witness(key, version)

    def counted(self, others: int, revision: str, cursor: str | None, now: float) -> None:
        """`others` is the number of objects in scope, less those that we have cached."""
        previous, self._count = self._count, _Count(others, revision, self.last_change)
        if previous and previous.others != others:
            is_unchanged = previous.last_change == self.last_change
            had_bookmark = is_unchanged and cursor and is_newer(cursor, than=previous.revision)
            if not had_bookmark:
                self.suspect_at = min(self.suspect_at, now + BOOKMARK_SECONDS)

    def listed(self, was_behind: bool) -> None:
        self.suspect_at, self.before_outage = math.inf, None
        if was_behind:  # a restore may have undone it
            self.last_change = None

    def probed(self, is_stalled: bool, now: float) -> None:
        """The verdict is on the server that answered. A watch that moves is on a better one."""
        is_stalled = is_stalled and not self._has_advanced
        self.stalled_since = min(self.stalled_since, now) if is_stalled else math.inf
        self._has_advanced = False
