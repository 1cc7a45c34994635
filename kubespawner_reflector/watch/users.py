"""The users who are waiting on one reflector. It retries sooner for them, and goes first."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakSet

from .gate import Ticket
from .waiting import Signal, now


class Users:
    def __init__(self) -> None:
        self.count = 0
        self.arrival = Signal()
        self._tickets: WeakSet[Ticket] = WeakSet()

    def ticket(self) -> Ticket:
        """For one of the reflector's own requests. It is urgent as soon as a user waits."""
        self._tickets.add(ticket := Ticket(urgent=self.count > 0))
        return ticket

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.count += 1
        for ticket in self._tickets:
            ticket.make_urgent()
        self.arrival.notify()
        try:
            yield
        finally:
            self.count -= 1

    async def sleep(self, seconds: float, at_least: float) -> None:
        """A user cuts it short."""
        deadline = now() + seconds
        await asyncio.sleep(at_least)
        await self.arrival.until(lambda: self.count, deadline - now())
