"""A queue that bounds how many go at once and how often, and lets the urgent go first."""

from __future__ import annotations

import asyncio
import math
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from .waiting import now


class Ticket:
    """One party's place at whichever gate it is waiting."""

    def __init__(self, urgent: bool = False) -> None:
        self.urgent = urgent
        self.waiting_at: Gate | None = None

    def make_urgent(self) -> None:
        self.urgent = True
        if self.waiting_at:
            self.waiting_at.promote(self)


class Gate:
    def __init__(
        self, slots: float = math.inf, rate: float = 0, burst: float = 1, reserved: int = 0
    ) -> None:
        self._free_slots = slots
        self._reserved = reserved  # the last slots, which only the urgent get
        self._rate = rate  # 0 is unlimited
        self._burst = self._tokens = burst
        self._refilled_at = 0.0
        self._urgent: OrderedDict[Ticket, asyncio.Future[None]] = OrderedDict()
        self._ordinary: OrderedDict[Ticket, asyncio.Future[None]] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None

    def set_rate(self, rate: float, burst: float) -> None:
        # Requests already made count against the new burst.
        self._tokens += burst - self._burst
        self._rate, self._burst = rate, burst
        self._admit()

    def promote(self, ticket: Ticket) -> None:
        if ticket in self._ordinary:
            self._urgent[ticket] = self._ordinary.pop(ticket)
            self._admit()

    @property
    def is_full(self) -> bool:
        return self._free_slots <= self._reserved

    def turn_away(self) -> None:
        """Cancel all who wait, except the urgent."""
        while self._ordinary:
            self._ordinary.popitem()[1].cancel()

    @asynccontextmanager
    async def enter(self, ticket: Ticket) -> AsyncIterator[None]:
        admitted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        (self._urgent if ticket.urgent else self._ordinary)[ticket] = admitted
        ticket.waiting_at = self
        try:
            self._admit()
            await admitted
            yield
        finally:
            self._urgent.pop(ticket, None)
            self._ordinary.pop(ticket, None)
            if admitted.done() and not admitted.cancelled():
                self._free_slots += 1
            self._admit()

    def _admit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._tokens = min(self._burst, self._tokens + (now() - self._refilled_at) * self._rate)
        self._refilled_at = now()

        while self._free_slots > 0 and (queue := self._urgent or self._ordinary):
            if self.is_full and not self._urgent:
                return
            if self._rate and self._tokens < 1:
                wait = (1 - self._tokens) / self._rate
                self._timer = asyncio.get_running_loop().call_later(wait, self._admit)
                return
            _, admitted = queue.popitem(last=False)
            if not admitted.cancelled():
                self._free_slots -= 1
                if self._rate:
                    self._tokens -= 1
                admitted.set_result(None)
