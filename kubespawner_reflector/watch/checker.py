"""Read one object directly, and start a repair if the cache disagrees.

An answer is evidence that the watch needs help, and never moves the cursor. It enters the store
only while a user would otherwise wait for a list.
"""

from __future__ import annotations

import asyncio
import enum

import msgspec

from .driver import Driver
from .gate import Gate, Ticket
from .machine import Repair
from .protocol import Changed, Item, Object
from .table import Entry
from .waiting import now

# Long enough for 3,000 queued GETs. After that, not knowing is the better answer.
QUEUE_SECONDS = 30.0
GETS_IN_FLIGHT = 8
GETS_PER_SECOND = 100
# When this many GETs fail in a row, those queued behind them would only add to an outage.
GET_STRIKES = 8
GET_PAUSE = 1.0


class Absent(enum.Enum):
    GONE = "gone"
    UNKNOWN = "unknown"


Answer = Object | Absent


class _Gets:
    """Shared by the checkers of one kind."""

    def __init__(self) -> None:
        self.gate = Gate(GETS_IN_FLIGHT, GETS_PER_SECOND, burst=GETS_PER_SECOND)
        self.failures = 0
        self.paused_until = 0.0


class Checker:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._gets = driver.source.shared(_Gets)
        self._asking: dict[str, tuple[asyncio.Task[Answer], Ticket]] = {}
        self._repairing: set[str] = set()

    def check(self, key: str, urgent: bool = True) -> asyncio.Task[Answer]:
        """GET an object, or join a GET that is still queued. Don't cancel the shared task."""
        if key not in self._asking:
            ticket = Ticket()
            self._asking[key] = self._driver.tasks.start(self._ask(key, ticket)), ticket
        task, ticket = self._asking[key]
        if urgent:
            ticket.make_urgent()
        return task

    async def _ask(self, key: str, ticket: Ticket) -> Answer:
        task = asyncio.current_task()
        assert task
        timer = task.get_loop().call_later(QUEUE_SECONDS, task.cancel)
        answer: Item | Absent = Absent.UNKNOWN
        try:
            answer = await self._get(key, ticket)
        finally:
            timer.cancel()
            self._stop_sharing(key, ticket)
            self._driver.observer.confirmed(answer.value if isinstance(answer, Absent) else "found")
        return msgspec.json.decode(answer.body, type=Object) if isinstance(answer, Item) else answer

    def _stop_sharing(self, key: str, ticket: Ticket) -> None:
        if key in self._asking and self._asking[key][1] is ticket:
            del self._asking[key]

    @property
    def _is_paused(self) -> bool:
        return now() < max(self._gets.paused_until, self._driver.source.timing.paused_until)

    async def _get(self, key: str, ticket: Ticket) -> Item | Absent:
        driver, gets = self._driver, self._gets
        if self._is_paused:
            return Absent.UNKNOWN
        async with gets.gate.enter(ticket):
            if self._is_paused:
                return Absent.UNKNOWN
            await driver.source.admit(ticket)
            self._stop_sharing(key, ticket)  # its answer may be older than a later question
            cached, asked_at = driver.store.get(key), now()
            try:
                item = await driver.source.get(key)
            except Exception as error:
                # A missing right may concern one namespace only.
                if not driver.failed_beside_watch("get", error).needs_operator:
                    gets.failures += 1
                    if gets.failures >= GET_STRIKES:
                        gets.paused_until = now() + GET_PAUSE
                if self._is_paused:
                    gets.gate.turn_away()
                return Absent.UNKNOWN
        gets.failures = 0
        if driver.store.get(key) is cached and not self.agrees(cached, item):
            if ticket.urgent and driver.machine.needs_list:
                self._read_ahead(key, cached, item, asked_at)
            elif driver.machine.cursor:
                driver.tasks.start(self.proves_behind(key, cached, item))
        return item or Absent.GONE

    def _read_ahead(self, key: str, cached: Entry | None, item: Item | None, at: float) -> None:
        if item and self._is_selected(item):
            self._driver.read_ahead(Changed("MODIFIED", item), at)
        elif cached and not item:
            gone = Item(key, cached.uid, cached.resource_version, False, None, None, None, b"")
            self._driver.read_ahead(Changed("DELETED", gone), at)

    def _is_selected(self, item: Item) -> bool:
        return self._driver.source.resource.selector.matches(msgspec.json.decode(item.body))

    def agrees(self, cached: Entry | None, item: Item | None) -> bool:
        if item is None:
            return cached is None
        if cached is None:
            return not self._is_selected(item) or self._driver.store.table.is_partial
        return (cached.uid, cached.resource_version) == (item.uid, item.resource_version)

    async def proves_behind(self, key: str, cached: Entry | None, item: Item | None) -> bool:
        """If an answer differs from the cache, repair that. Returns whether it takes a list."""
        if key in self._repairing or self.agrees(cached, item):
            return False
        driver = self._driver
        repair = Repair(now(), item.resource_version if item else None, driver.machine.cursor)
        self._repairing.add(key)
        try:
            with driver.priority(), driver.changes.listen(key) as changed:
                while driver.store.get(key) is cached:
                    review_at = driver.machine.review_repair(repair, now())
                    driver.replan.notify()
                    if review_at is None or await changed.wait(review_at - now()):
                        break
        finally:
            self._repairing.discard(key)
        return driver.machine.is_behind
