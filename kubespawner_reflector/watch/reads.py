"""Direct reads of one object. Each answer is also a test of the cache."""

from __future__ import annotations

import asyncio
import enum
import math

import msgspec

from .cache import Cache
from .gate import Gate, Ticket
from .loop import ListWatch
from .protocol import Item, Object
from .source import Source
from .waiting import Tasks, now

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
    """Shared by the reflectors of one kind."""

    def __init__(self) -> None:
        self.gate = Gate(GETS_IN_FLIGHT, GETS_PER_SECOND, burst=GETS_PER_SECOND)
        self.failures = 0
        self.paused_until = 0.0


class Reads:
    def __init__(self, source: Source, cache: Cache, loop: ListWatch, tasks: Tasks) -> None:
        #: When the latest read began, unless it has since failed or disagreed with the cache.
        self.vouched_at = -math.inf
        self._source, self._cache, self._loop, self._tasks = source, cache, loop, tasks
        self._gets = source.shared(_Gets)
        self._queued: dict[str, tuple[asyncio.Task[Answer], Ticket]] = {}

    def start(self, key: str, urgent: bool) -> asyncio.Task[Answer]:
        """GET an object, or join a GET that is still queued. Don't cancel the shared task."""
        if key not in self._queued:
            ticket, self.vouched_at = Ticket(), now()
            self._queued[key] = self._tasks.start(self._answer(key, ticket)), ticket
        task, ticket = self._queued[key]
        if urgent:
            ticket.make_urgent()
        return task

    async def _answer(self, key: str, ticket: Ticket) -> Answer:
        task = asyncio.current_task()
        assert task
        timer = task.get_loop().call_later(QUEUE_SECONDS, task.cancel)
        found: Item | Absent = Absent.UNKNOWN
        try:
            found = await self._get(key, ticket)
        finally:
            timer.cancel()
            self._stop_sharing(key, ticket)
            if found is Absent.UNKNOWN:
                self.vouched_at = -math.inf
            self._source.observer.confirmed(found.value if isinstance(found, Absent) else "found")
        return msgspec.json.decode(found.body, type=Object) if isinstance(found, Item) else found

    def _stop_sharing(self, key: str, ticket: Ticket) -> None:
        if key in self._queued and self._queued[key][1] is ticket:
            del self._queued[key]

    @property
    def _is_paused(self) -> bool:
        return now() < max(self._gets.paused_until, self._source.timing.paused_until)

    async def _get(self, key: str, ticket: Ticket) -> Item | Absent:
        if self._is_paused:
            return Absent.UNKNOWN
        async with self._gets.gate.enter(ticket):
            if self._is_paused:
                return Absent.UNKNOWN
            await self._source.admit(ticket)
            self._stop_sharing(key, ticket)  # its answer may be older than a later question
            read = self._cache.begin_read(key)
            try:
                item = await self._source.get(key)
            except Exception as error:
                self._note_failure(error)
                return Absent.UNKNOWN
        self._gets.failures = 0
        # Only a user gains from an answer that is there a little sooner than a list.
        can_wait_for_list = self._loop.agenda.holds_up_watch and not ticket.urgent
        if self._cache.end_read(read, item) and not can_wait_for_list:
            self.vouched_at = -math.inf
            self._loop.take_news(read)
        return item or Absent.GONE

    def _note_failure(self, error: Exception) -> None:
        gets = self._gets
        # A missing right may concern one namespace only.
        if not self._source.note_failure("get", error).needs_operator:
            gets.failures += 1
            if gets.failures >= GET_STRIKES:
                gets.paused_until = now() + GET_PAUSE
        if self._is_paused:
            gets.gate.turn_away()
