"""Test a cursor with requests for at most one object.

A watch that brings nothing may be healthy. It may also be waiting for a version that a restored
etcd has not reached (https://github.com/kubernetes/kubernetes/issues/107457), or be served by a
watch cache that has stalled. etcd itself tells these apart.
"""

from __future__ import annotations

import enum
from collections.abc import Callable

from .cache import Cache, Read
from .policy import Policy
from .protocol import is_at_most, is_newer
from .source import Source
from .waiting import now

# A replay holds up etcd's writers for about 12 ms for each 1,000 writes of 9 kB.
LONGEST_REPLAY = 2000
# No etcd has seen this many writes. Some other stores make their versions from the time.
SMALLEST_TIMESTAMP = 10**12
# No watch runs while we count.
COUNT_TIMEOUT = 2.0
COUNT_GAP, COUNT_RETRY = 20.0, 300.0


class Finding(enum.Enum):
    NOTHING = enum.auto()
    RESTORED = enum.auto()  # etcd contradicts what the watch has shown
    TOO_MUCH_TO_REPLAY = enum.auto()  # a list would cost etcd less than a watch from here
    COUNT_CHANGED = enum.auto()  # a pod has come or gone, and the watch gave not even a bookmark
    STALLED = enum.auto()  # the watch cache still lacks what a list has corrected


class _Counting:
    """A count walks etcd's index. So of all namespaces, only the one that changed last counts."""

    by: Probes | None = None
    not_before = 0.0


class Probes:
    def __init__(self, source: Source, cache: Cache, policy: Policy) -> None:
        self._source, self._cache, self._policy = source, cache, policy
        self._counting = source.shared(_Counting)
        self._corrected_key: str | None = None
        #: A cursor, and the number of objects in scope as of then.
        self._baseline: tuple[str, int | None] | None = None

    def saw_change(self) -> None:
        self._counting.by = self

    def stopped(self) -> None:
        if self._counting.by is self:
            self._counting.by = None

    @property
    def suspects_stall(self) -> bool:
        return self._corrected_key is not None

    def suspect_stall(self, corrected_key: str) -> None:
        if self._policy.has_watch_cache:
            self._corrected_key = corrected_key

    def clear_suspicion(self) -> None:
        self._corrected_key = None

    async def test(
        self, cursor: str, was_quiet: bool, take_news: Callable[[Read], None]
    ) -> Finding:
        """`was_quiet` if a watch has just run out without moving the cursor."""
        if (finding := await self._test_history(cursor, take_news)) is not Finding.NOTHING:
            return finding
        if await self._has_stalled(cursor):
            return Finding.STALLED
        if was_quiet and await self._has_count_changed(cursor):
            return Finding.COUNT_CHANGED
        return Finding.NOTHING

    async def _test_history(self, cursor: str, take_news: Callable[[Read], None]) -> Finding:
        """Read the object that changed last. The answer also gives etcd's present revision."""
        read = self._cache.begin_read(self._cache.last_changed or self._source.resource.unused_key)
        revision, found = await self._source.probe(read.key)
        if is_newer(cursor, than=revision):
            return Finding.RESTORED
        if not self._policy.has_watch_cache and _writes_between(cursor, revision) > LONGEST_REPLAY:
            return Finding.TOO_MUCH_TO_REPLAY
        if self._cache.end_read(read, found):
            if read.item and is_at_most(read.item.resource_version, cursor):
                return Finding.RESTORED  # no watch from this cursor could bring that version
            take_news(read)
        return Finding.NOTHING

    async def _has_stalled(self, cursor: str) -> bool:
        if key := self._corrected_key:
            version, item = await self._source.probe(key, from_watch_cache=True)
            if is_newer(cursor, than=version) and not self._cache.agrees(key, item):
                return True
        self._corrected_key = None
        return False

    async def _has_count_changed(self, cursor: str) -> bool:
        counting = self._counting
        counting.by = counting.by or self
        if (
            not self._policy.has_watch_cache
            or counting.by is not self
            or now() < counting.not_before
        ):
            return False
        if not self._baseline or self._baseline[0] != cursor:
            self._baseline = cursor, await self._source.count(COUNT_TIMEOUT, version=cursor)
        then, count = self._baseline[1], await self._source.count(COUNT_TIMEOUT)
        self._baseline = cursor, count  # which serves if etcd no longer has the cursor's version
        has_changed = None not in (then, count) and then != count
        # A watch that a gateway ends gets no bookmark, so others' pods can cause audits.
        counting.not_before = now() + (COUNT_RETRY if has_changed or count is None else COUNT_GAP)
        return has_changed


def _writes_between(cursor: str, revision: str) -> int:
    """0 if these versions do not count writes."""
    is_count = is_newer(revision, than=cursor) and int(revision) < SMALLEST_TIMESTAMP
    return int(revision) - int(cursor) if is_count else 0
