"""Ask the API server about one object, and mend the cache if it disagrees.

An answer is never written to the store. It is only evidence that the watch needs help, so it can
neither overwrite newer data nor move the cursor.
"""

from __future__ import annotations

import asyncio
import enum
import time
from collections.abc import Iterator
from itertools import repeat

import msgspec

from .driver import Driver
from .failures import Cause, RequestFailed
from .gate import Ticket
from .machine import ListReason
from .observer import Observer
from .protocol import Item, Object, is_newer
from .session import GETS_IN_FLIGHT
from .table import Entry

# Long enough for 3,000 queued GETs. After that, not knowing is the better answer.
QUEUE_SECONDS = 30.0
# When a whole round of GETs fails, those queued behind it would only add to an outage.
FAILURE_PAUSE = 1.0
# How many times longer we wait for a watch that lags but is still moving.
LAG_ALLOWANCE = 5


class Absent(enum.Enum):
    GONE = "gone"
    UNKNOWN = "unknown"


Answer = Object | Absent


class Checker:
    def __init__(self, driver: Driver, observer: Observer, grace: float) -> None:
        self._driver = driver
        self._source = driver.source
        self._observer = observer
        self._grace = grace
        self._asking: dict[str, tuple[asyncio.Task[Answer], Ticket]] = {}
        self._mending: set[str] = set()

    def check(self, key: str, urgent: bool = True) -> asyncio.Task[Answer]:
        """GET an object, or join the GET under way. The task is shared: don't cancel it."""
        if key not in self._asking:
            ticket = Ticket()
            self._asking[key] = self._driver.tasks.start(self._ask(key, ticket)), ticket
        task, ticket = self._asking[key]
        if urgent:
            ticket.make_urgent()
        return task

    async def ask(self, key: str, urgent: bool = False) -> Answer:
        if not self._driver.is_running:
            return Absent.UNKNOWN
        task = self.check(key, urgent)
        await asyncio.wait([task])
        return Absent.UNKNOWN if task.cancelled() else task.result()

    def intervals(self) -> Iterator[float]:
        """How long to wait for the watch before each check. Most waits are for a slow pod."""
        yield from (self._grace, 1.5 * self._grace)
        yield from repeat(2.5 * self._grace)

    def forget(self, key: str) -> None:
        """The object was just written, so an answer already on its way may be out of date."""
        self._asking.pop(key, None)

    async def _ask(self, key: str, ticket: Ticket) -> Answer:
        task = asyncio.current_task()
        assert task
        timer = task.get_loop().call_later(QUEUE_SECONDS, task.cancel)
        answer: Item | Absent = Absent.UNKNOWN
        try:
            answer = await self._get(key, ticket)
        finally:
            timer.cancel()
            if key in self._asking and self._asking[key][0] is task:
                del self._asking[key]
            self._observer.confirmed(answer.value if isinstance(answer, Absent) else "found")
        return msgspec.json.decode(answer.body, type=Object) if isinstance(answer, Item) else answer

    async def _get(self, key: str, ticket: Ticket) -> Item | Absent:
        shared = self._source.shared
        if self._is_paused():
            return Absent.UNKNOWN
        async with shared.gets.enter(ticket):
            if self._is_paused():
                return Absent.UNKNOWN
            await self._source.admit(ticket)
            cached = self._driver.store.get(key)
            try:
                item = await self._source.get(key)
            except RequestFailed as error:
                self._observer.failed("get", error.failure)
                if not error.failure.needs_operator:  # which may concern one namespace only
                    shared.failed_gets += 1
                    if shared.failed_gets >= GETS_IN_FLIGHT:
                        shared.gets_paused_until = time.monotonic() + FAILURE_PAUSE
                        shared.gets.turn_away()
                return Absent.UNKNOWN
            except Exception as error:
                self._observer.crashed(error)
                return Absent.UNKNOWN
        shared.failed_gets = 0
        if self._driver.has_synced and key not in self._mending and not self._agree(cached, item):
            self._mending.add(key)
            self._driver.tasks.start(
                self._mend(key, cached, item.resource_version if item else None)
            )
        return item or Absent.GONE

    def _is_paused(self) -> bool:
        shared = self._source.shared
        return time.monotonic() < max(shared.paused_until, shared.gets_paused_until)

    def _agree(self, cached: Entry | None, item: Item | None) -> bool:
        if item is None:
            return cached is None
        if cached is None:
            belongs = self._source.resource.selector.matches(msgspec.json.decode(item.body))
            return not belongs or self._driver.store.table.is_partial
        return (cached.uid, cached.resource_version) == (item.uid, item.resource_version)

    async def _mend(self, key: str, cached: Entry | None, version: str | None) -> None:
        """Give the watch a moment, then reconnect it, and only then list."""
        driver = self._driver
        as_of, lists = time.monotonic(), driver.list_count
        try:
            with driver.hurry(), driver.changes.listen(key) as news:
                if driver.store.get(key) is not cached or await news.wait(self._grace / 2):
                    return
                driver.reconnect(as_of)
                await driver.progress.until(lambda: driver.watched_as_of > as_of, 3 * self._grace)
                for _ in range(LAG_ALLOWANCE):
                    cursor = driver.machine.cursor
                    if await news.wait(self._grace):
                        return
                    overtaken = version and is_newer(version, driver.machine.cursor) is False
                    if overtaken or driver.machine.cursor == cursor:
                        break
                failure = driver.machine.failure
                # The watch is not to blame if it was closed for a list, or told to wait.
                has_excuse = (
                    driver.machine.has_list_pending
                    or driver.list_count > lists
                    or (failure and failure.cause is Cause.THROTTLED)
                )
                if not has_excuse:
                    driver.relist(ListReason.BEHIND, as_of)
        finally:
            self._mending.discard(key)
