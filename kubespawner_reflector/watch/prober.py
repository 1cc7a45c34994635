"""Test quiet watches with requests for one object.

An open watch that is silent may be healthy, may be waiting for a version that a restored etcd has
not reached (https://github.com/kubernetes/kubernetes/issues/107457), or may be served by a watch
cache that has stalled. Probes tell these apart:

- etcd's revision is below a cursor, or the object that changed last is older than we saw it. Then
  etcd was restored.
- The number of objects outside our selector changes and the watch shows nothing, not even a
  bookmark. Then it may have missed a change, and an audit finds out.
- A list found a change that the watch had missed, and the watch cache still lacks it. Then that
  cache has stalled.
"""

from __future__ import annotations

import asyncio

from .checker import Checker
from .driver import Driver
from .failures import Failure, FailureType
from .gate import Ticket
from .protocol import is_newer
from .steps import ListReason
from .waiting import now

PROBE_SECONDS = 20.0
# The interval while something is wrong, and the least when an outage or a list calls for a probe.
SOONEST_SECONDS = 5.0
# One probe that fails may have met an API server that was restarting.
PROBE_STRIKES = 2
# A count walks etcd's index, so the larger the scope, the less often it is counted.
COUNTED_PER_SECOND = 250
COUNT_TIMEOUT = 5.0
COUNT_RETRY = 300.0
# A watch gets its last bookmark 2 s before it ends, so only one that ends this much later is proof.
BOOKMARK_SECONDS = 5.0

_STALLED = Failure(FailureType.UNAVAILABLE, "the API server's watch cache has stalled")
_SIGNS_OF_LOST_ETCD = (
    FailureType.TIMEOUT,
    FailureType.TOO_LARGE,
    FailureType.UNAVAILABLE,
    FailureType.INTERNAL,
)


class Prober:
    """One for each kind, so that the cost does not grow with the number of namespaces."""

    def __init__(self) -> None:
        self._checkers: dict[Driver, Checker] = {}
        self._running = asyncio.Lock()
        self._failures = 0
        self._count_at = 0.0

    async def cover(self, driver: Driver, checker: Checker) -> None:
        """Probe for this reflector too, until cancelled."""
        self._checkers[driver] = checker
        try:
            async with self._running:  # another takes over when this reflector stops
                while True:
                    await driver.shared.probe_wanted.wait(PROBE_SECONDS - SOONEST_SECONDS)
                    if await self._finds_trouble():
                        driver.shared.probe_wanted.tell()
                    await asyncio.sleep(SOONEST_SECONDS)
        finally:
            del self._checkers[driver]

    async def _finds_trouble(self) -> bool:
        # A reflector without a watch is known to be stale.
        watching = [driver for driver in self._checkers if driver.machine.has_open_watch]
        if not watching:
            return False
        chosen = max(watching, key=lambda driver: driver.evidence.rank)
        checker, began, failure = self._checkers[chosen], now(), None
        is_stalled = chosen.machine.is_stalled  # until an answer says otherwise
        try:
            if not chosen.machine.is_behind and await _was_restored(chosen, checker, watching):
                for driver in self._checkers:
                    driver.machine.request_list(ListReason.BEHIND, began)
                    driver.replan.notify()
            for driver in watching:
                driver.evidence.history_checked()
            is_stalled = await _watch_cache_has_stalled(chosen, checker)
            await self._count_if_due(chosen)
        except Exception as error:
            failure = chosen.failed_beside_watch("probe", error)

        is_strike = failure is not None and failure.type in _SIGNS_OF_LOST_ETCD
        self._failures = self._failures + 1 if is_strike else 0
        is_stalled = is_stalled or self._failures >= PROBE_STRIKES
        for driver in self._checkers:
            driver.probed((failure or _STALLED) if is_stalled else None)
        return is_stalled or is_strike

    async def _count_if_due(self, driver: Driver) -> None:
        if not driver.machine.policy.has_watch_cache or now() < self._count_at:
            return
        # A count that is slow says nothing of the watch, so its failure is no sign of a stall.
        count, revision = await driver.count(COUNT_TIMEOUT)
        self._count_at = now() + ((count or 0) / COUNTED_PER_SECOND if revision else COUNT_RETRY)
        if count is not None and revision:
            others = count - len(driver.store.table.entries)
            if driver.evidence.count_is_unexplained(others, revision, driver.machine.cursor):
                driver.machine.audit_unless_heard(by=now() + BOOKMARK_SECONDS)


async def _was_restored(driver: Driver, checker: Checker, watching: list[Driver]) -> bool:
    """Does etcd contradict what the watches have shown?"""
    # Only cursors that no list is about to replace: they may be from before a known restore.
    cursors = [other.machine.cursor for other in watching if not other.machine.is_behind]
    key, seen_version = driver.evidence.change_to_verify or (None, None)
    await driver.source.admit(Ticket())
    cached = driver.store.get(key) if key else None
    revision, item = await driver.source.probe(key)
    if any(cursor and is_newer(cursor, than=revision) for cursor in cursors):
        return True
    if seen_version and item and is_newer(seen_version, than=item.resource_version):
        return True
    is_behind = bool(key and await checker.proves_behind(key, cached, item))
    # A newer version shows only that this one watch lags, and it has been repaired.
    return is_behind and not (item and is_newer(item.resource_version, than=seen_version))


async def _watch_cache_has_stalled(driver: Driver, checker: Checker) -> bool:
    if not (missed := driver.evidence.missed):
        return False
    await driver.source.admit(Ticket())
    version, item = await driver.source.probe(missed.key, version="0")
    is_old = is_newer(missed.resource_version, than=version)
    if is_old and not checker.agrees(driver.store.get(missed.key), item):
        driver.machine.audit_unless_heard(by=now())  # only audits bring changes now
        return True
    if driver.evidence.missed is missed:
        driver.evidence.missed = None
    return False
