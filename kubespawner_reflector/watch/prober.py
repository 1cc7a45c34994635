"""Test quiet watches with requests for one object. evidence.py says what the answers mean.

One reflector of each kind probes for all, so the cost does not grow with the number of namespaces.
"""

from __future__ import annotations

import asyncio

from .checker import Checker
from .driver import Driver
from .failures import Cause, Failure
from .gate import Ticket
from .machine import State
from .protocol import is_newer
from .steps import ListReason
from .waiting import now

PROBE_SECONDS = 20.0
# The interval while something is wrong, and the least when an outage or a list calls for a probe.
SOONEST_SECONDS = 5.0
# A count walks etcd's index, so the larger the scope, the less often it is counted.
COUNTED_PER_SECOND = 250
COUNT_TIMEOUT = 5.0
COUNT_RETRY = 300.0

_STALLED = Failure(Cause.UNAVAILABLE, "the API server's watch cache has stalled")


class Prober:
    def __init__(self, driver: Driver, checker: Checker) -> None:
        self.driver = driver
        self.machine = driver.machine
        self._checker = checker
        self._shared = driver.source.shared
        self._count_at = 0.0

    async def run(self) -> None:
        probers = self._shared.probers
        probers.append(self)
        try:
            async with self._shared.probing:  # the others take over when this reflector stops
                while True:
                    await self._shared.probe_wanted.wait(PROBE_SECONDS - SOONEST_SECONDS)
                    if await _probe_for_all(probers):
                        self._shared.probe_wanted.tell()
                    await asyncio.sleep(SOONEST_SECONDS)
        finally:
            probers.remove(self)

    async def finds_history_changed(self, cursors: list[str | None]) -> bool:
        """Does etcd contradict what watches have shown? `cursors` are from before we ask."""
        driver, witness = self.driver, self.machine.evidence.witness
        key = witness.key if witness else None
        await driver.source.admit(Ticket())
        cached = driver.store.get(key) if key else None
        revision, item = await driver.source.probe(key)
        if any(cursor and is_newer(cursor, than=revision) for cursor in cursors):
            return True
        if witness and item and is_newer(witness.version, than=item.resource_version):
            return True
        is_behind = bool(key and await self._checker.proves_behind(key, cached, item))
        # A newer version shows only that this one watch lags, and it has been repaired.
        is_lag = witness and item and is_newer(item.resource_version, than=witness.version)
        return is_behind and not is_lag

    async def finds_watch_cache_stalled(self) -> bool:
        driver, evidence = self.driver, self.machine.evidence
        if missed := evidence.missed:
            await driver.source.admit(Ticket())
            version, item = await driver.source.probe(missed.key, version="0")
            is_old = is_newer(missed.version, than=version)
            if is_old and not self._checker.agrees(driver.store.get(missed.key), item):
                evidence.suspect_at = now()  # only audits bring changes now
                return True
            if evidence.missed is missed:
                evidence.missed = None
        return False

    async def count_if_due(self) -> None:
        driver = self.driver
        if self.machine.policy.has_watch_cache and now() >= self._count_at:
            # A count that is slow says nothing of the watch, so its failure is no sign of a stall.
            count, revision = await driver.count(COUNT_TIMEOUT)
            rest = (count or 0) / COUNTED_PER_SECOND if revision else COUNT_RETRY
            self._count_at = now() + rest
            if count is not None and revision:
                others = count - len(driver.store.table.entries)
                self.machine.evidence.counted(others, revision, self.machine.cursor, now())


async def _probe_for_all(probers: list[Prober]) -> bool:
    """Returns whether something is wrong. A reflector without a watch is known to be stale."""
    watching = [p for p in probers if p.machine.state in (State.OPEN, State.WATCHING)]
    if not watching:
        return False
    chosen = max(watching, key=lambda prober: prober.machine.evidence.rank)
    began, failure = now(), None
    is_stalled = chosen.machine.evidence.stalled_since <= began  # until an answer says otherwise
    try:
        # Only cursors that no list is about to replace: they may be from before a known restore.
        cursors = [p.machine.cursor for p in watching if not p.machine.is_behind]
        has_changed = not chosen.machine.is_behind and await chosen.finds_history_changed(cursors)
        for prober in probers if has_changed else ():
            prober.machine.request_list(ListReason.BEHIND, began)
            prober.driver.replan.notify()
        for prober in watching:
            prober.machine.evidence.history_checked()
        is_stalled = await chosen.finds_watch_cache_stalled()
        await chosen.count_if_due()
    except Exception as error:
        failure = chosen.driver.failure_of(error)
        chosen.driver.observer.failed("probe", failure, stops_watch=False)

    is_stalled = chosen.machine.peers.probe_ended(failure) or is_stalled
    for prober in probers:
        prober.driver.probed((failure or _STALLED) if is_stalled else None)
    return is_stalled or chosen.machine.peers.failed_probes > 0
