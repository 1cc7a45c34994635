"""Make a reflector's own requests for one kind, in forms that stay cheap on any cluster."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar, cast

from ..watch.failures import Cause, Failure, RequestFailed
from ..watch.framing import ListMetadata
from ..watch.gate import Ticket
from ..watch.machine import ListReason, ListStep, Strategy, WatchStep
from ..watch.observer import Observer
from ..watch.protocol import Item
from ..watch.selector import Selector
from ..watch.session import Session
from ..watch.source import Resource, Source
from ..watch.store import Staging
from .hub_config import Kind
from .server import Server

T = TypeVar("T")

# A namespace and a name make the server read one key. Any other selector makes it scan etcd for
# events, which have no watch cache.
_NOTHING = Selector({}, {"metadata.name": "kubespawner-reflector-doctor-no-such-object"})
_NO_ANSWER = Failure(Cause.TIMEOUT, "no answer in time")


@dataclass(frozen=True)
class WatchTrial:
    lifetime: int
    opened: bool
    #: From the request to the end.
    seconds: float
    failure: Failure | None


@dataclass
class Findings:
    kind: Kind
    #: Where the Hub would watch. None is all namespaces.
    namespace: str | None
    #: None if the server does not tell.
    count: int | Failure | None = None
    stream_failure: Failure | None = None
    #: None without a list to start from.
    watch: WatchTrial | None = None

    @property
    def is_large(self) -> bool:
        return isinstance(self.count, int) and 0 < self.kind["large_cluster_threshold"] < self.count

    @property
    def streams(self) -> bool | None:
        """None if the failure says nothing of the server's support."""
        failure = self.stream_failure
        if failure is None:
            return True
        if failure.cause is Cause.THROTTLED or failure.is_routine:
            return None
        refused = failure.in_body or failure.cause in (Cause.REJECTED, Cause.INTERNAL)
        return False if refused else None


async def probe(
    server: Server, kind: Kind, namespace: str | None, any_namespace: str, lifetime: int
) -> Findings:
    findings = Findings(kind, namespace)
    source = _Probe(server, kind, namespace, kind.selector)

    async def count_then_watch() -> None:
        findings.count = await _outcome(source.count(), server.timeout)
        if source.cursor:
            findings.watch = await _watch(source, WatchStep(source.cursor, lifetime))

    async def stream() -> None:
        empty = _Probe(server, kind, any_namespace, _NOTHING)
        step = ListStep(ListReason.INITIAL, Strategy.STREAM, None)
        listing = empty.list(step, cast(Staging, _Deaf()), Ticket())
        # The source's own timeout comes first: it knows whether the request was accepted.
        outcome = await _outcome(listing, 2 * server.timeout)
        findings.stream_failure = outcome if isinstance(outcome, Failure) else None

    await asyncio.gather(count_then_watch(), stream())
    return findings


async def _watch(source: Source, step: WatchStep) -> WatchTrial:
    began, opened = time.monotonic(), asyncio.Event()
    watching = asyncio.create_task(source.watch(step, opened.set, lambda frame: None))
    opening = asyncio.create_task(opened.wait())
    await asyncio.wait(
        [watching, opening], timeout=source.request_timeout, return_when=asyncio.FIRST_COMPLETED
    )
    opening.cancel()
    # As in a reflector, the deadline runs from when the watch opens.
    failure = await _outcome(watching, step.deadline if opened.is_set() else 0)
    return WatchTrial(step.lifetime, opened.is_set(), time.monotonic() - began, failure)


async def _outcome(request: Awaitable[T], timeout: float) -> T | Failure:
    try:
        return await asyncio.wait_for(request, timeout)
    except RequestFailed as error:
        return error.failure
    except asyncio.TimeoutError:
        return _NO_ANSWER


class _Deaf:
    """Stands in for the metrics and the cache, which a probe has no use for."""

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: None


class _Probe(Source):
    #: The version of the latest page, so that a count also gives a watch its start.
    cursor: str | None = None

    def __init__(
        self, server: Server, kind: Kind, namespace: str | None, selector: Selector
    ) -> None:
        # A session of its own, so that one probe's Retry-After does not time another out.
        session = Session()
        session.transport = server.transport
        root = f"/api/v1/namespaces/{namespace}" if namespace else "/api/v1"
        resource = Resource(kind.name, f"{root}/{kind.name}", selector, kind.cls._object_kind)
        super().__init__(session, resource, cast(Observer, _Deaf()), server.timeout, page_size=1)

    async def _page(self, params: Mapping[str, str], take: Callable[[Item], None]) -> ListMetadata:
        page = await super()._page(params, take)
        self.cursor = page.resource_version
        return page
