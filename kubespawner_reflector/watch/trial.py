"""Try a reflector's own requests once each, in forms that stay cheap on any cluster."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass
from typing import TypeVar

from .failures import NO_ANSWER, Failure, RequestFailed
from .observer import Observer
from .packer import Packer
from .session import Session
from .source import Resource, Source
from .steps import WatchStep
from .store import Staging, Store
from .transport import Transport
from .waiting import now

T = TypeVar("T")


@dataclass(frozen=True)
class WatchTrial:
    lifetime: int
    opened: bool
    #: From the request to the end.
    seconds: float
    failure: Failure | None


class Trial:
    def __init__(self, transport: Transport, resource: Resource, timeout: float) -> None:
        self._source = Source(Session(transport), resource, Observer(), timeout)
        self._timeout = timeout

    async def count(self) -> tuple[int | None, str] | Failure:
        return await _outcome(self._source.count(self._timeout), self._timeout)

    async def stream(self) -> Failure | None:
        params = self._source.resource.selector.params()
        listing = self._source.stream(params, Staging(Store(Packer())))
        # The source's own timeout comes first: it knows whether the request was accepted.
        outcome = await _outcome(listing, 2 * self._timeout)
        return outcome if isinstance(outcome, Failure) else None

    async def watch(self, cursor: str, lifetime: int) -> WatchTrial:
        step, began, opened = WatchStep(cursor, lifetime), now(), asyncio.Event()
        watching = asyncio.create_task(self._source.watch(step, opened.set, lambda frame: None))
        opening = asyncio.create_task(opened.wait())
        await asyncio.wait(
            [watching, opening], timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED
        )
        opening.cancel()
        # As in a reflector, the deadline runs from when the watch opens.
        failure = await _outcome(watching, step.deadline if opened.is_set() else 0)
        return WatchTrial(lifetime, opened.is_set(), now() - began, failure)


async def _outcome(request: Awaitable[T], timeout: float) -> T | Failure:
    try:
        return await asyncio.wait_for(request, timeout)
    except RequestFailed as error:
        return error.failure
    except asyncio.TimeoutError:
        return NO_ANSWER
