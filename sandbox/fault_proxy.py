"""A proxy in front of the API server that records every request and breaks the ones you choose."""

from __future__ import annotations

import asyncio
import resource as limits
import ssl
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import EllipsisType

import aiohttp
from multidict import CIMultiDict

from .faults import Fault, Reroute, Respond
from .forwarding import answer
from .processes import LOOPBACK
from .reply import Reply
from .request_log import WATCHES, Request, Verbs
from .service import LoopThread, Service

__all__ = ["FaultProxy", "Request", "Rule"]


@dataclass(eq=False)
class Rule:
    """A fault that applies until it is removed, used up, or its `with` block ends."""

    fault: Fault
    applies_to: Callable[[Request], object] = field(repr=False)
    times: int | None = None
    hits: int = 0
    removed: bool = False

    def remove(self) -> None:
        self.removed = True

    def __enter__(self) -> Rule:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.remove()


class FaultProxy(Service):
    """Plain HTTP at `url`. It adds no credentials: clients bring their own."""

    def __init__(self, upstream_url: str, ca_file: str | Path | None, watch_lag: float = 0) -> None:
        self.watch_lag = watch_lag
        self.requests: list[Request] = []
        self._upstream_url = upstream_url
        self._ca_file = ca_file
        self._upstreams: dict[str, aiohttp.ClientSession] = {}
        self._rules: list[Rule] = []
        self._rules_lock = threading.RLock()
        self._replies: dict[Reply, asyncio.Task[None]] = {}
        self._writers: set[asyncio.StreamWriter] = set()

    # The log

    def seen(
        self,
        verb: Verbs = None,
        resource: str | None = None,
        namespace: str | EllipsisType | None = ...,
    ) -> list[Request]:
        """The matching requests, oldest first. `namespace=None` picks the cluster-wide ones."""
        return [r for r in self.requests.copy() if r.matches(verb, resource, namespace)]

    def clear(self) -> None:
        self.requests.clear()

    # Faults for new requests

    def inject(
        self,
        fault: Fault,
        *,
        verb: Verbs = None,
        resource: str | None = None,
        namespace: str | None = None,
        where: Callable[[Request], object] | None = None,
        times: int | None = None,
    ) -> Rule:
        """Apply `fault` to new requests that match. The oldest matching rule wins."""
        if not isinstance(fault, Fault):
            raise TypeError(f"Expected an instance of a fault, got {fault!r}")

        def applies_to(request: Request) -> object:
            matches = request.matches(verb, resource, namespace or ...)
            return matches and (where is None or where(request))

        rule = Rule(fault, applies_to, times)
        with self._rules_lock:
            self._rules.append(rule)
        return rule

    def outage(self, status: int = 503) -> Rule:
        """Answer everything with `status`, ahead of any other rule, and cut open watches."""
        rule = Rule(Respond(status), lambda request: True)
        with self._rules_lock:
            self._rules.insert(0, rule)
        self.cut_watches()
        return rule

    def heal(self) -> None:
        """Remove all rules. Requests that already hang or stall stay that way."""
        with self._rules_lock:
            self._rules.clear()

    # Faults for open watches and streaming lists, including those that await their headers

    def cut_watches(self, resource: str | None = None, namespace: str | None = None) -> None:
        """Abort them."""
        self._each(Reply.abort, WATCHES, resource, namespace)

    def end_watches(self, resource: str | None = None, namespace: str | None = None) -> None:
        """End them cleanly."""
        self._each(Reply.end, WATCHES, resource, namespace)

    def stall_watches(self, resource: str | None = None, namespace: str | None = None) -> None:
        """Hold back their data and their end, and leave the socket open."""
        self._each(lambda reply: setattr(reply, "stalled", True), WATCHES, resource, namespace)

    def release_watches(self, resource: str | None = None, namespace: str | None = None) -> None:
        """Deliver what was held back, also from any other request that met `Stall`."""
        self._each(Reply.release, None, resource, namespace)

    def drop_frames(
        self, n: int, resource: str | None = None, namespace: str | None = None
    ) -> None:
        """Lose the next `n` frames of each. Bookmarks count."""
        self._each(lambda reply: setattr(reply, "frames_to_drop", n), WATCHES, resource, namespace)

    def _each(
        self,
        action: Callable[[Reply], None],
        verb: Verbs,
        resource: str | None,
        namespace: str | None,
    ) -> None:
        async def apply() -> None:
            for reply in list(self._replies):
                if reply.request.matches(verb, resource, namespace or ...):
                    action(reply)
            await asyncio.sleep(0)  # Sockets close on the loop's next turn.

        self._thread.run(apply())

    # Serving

    def _start(self, cleanup: ExitStack) -> None:
        _allow_many_sockets()
        self._thread = cleanup.enter_context(LoopThread("fault-proxy"))
        self._thread.run(self._listen())
        cleanup.callback(lambda: self._thread.run(self._close()))

    def _upstream(self, url: str) -> aiohttp.ClientSession:
        if url not in self._upstreams:
            tls = ssl.create_default_context(cafile=self._ca_file)
            self._upstreams[url] = aiohttp.ClientSession(
                url,
                connector=aiohttp.TCPConnector(limit=0, ssl=tls),
                timeout=aiohttp.ClientTimeout(),
                auto_decompress=False,
                skip_auto_headers=["Accept", "Accept-Encoding", "Content-Type", "User-Agent"],
            )
        return self._upstreams[url]

    async def _listen(self) -> None:
        self._upstream(self._upstream_url)
        self._server = await asyncio.start_server(self._serve, LOOPBACK, 0, backlog=4096)
        self.url = f"http://{LOOPBACK}:{self._server.sockets[0].getsockname()[1]}"

    async def _close(self) -> None:
        self._server.close()
        while self._writers or self._replies:
            for writer in self._writers:
                writer.transport.abort()
            for reply in self._replies:
                reply.abort()
            await asyncio.sleep(0.005)
        for upstream in self._upstreams.values():
            await upstream.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._writers.add(writer)
        reply = None
        try:
            # Reading on while a reply is under way is how we notice a client leave.
            with suppress(asyncio.IncompleteReadError, OSError):
                while True:
                    request, body = await _read_request(reader)
                    reply = Reply(request, writer, self.watch_lag)
                    self.requests.append(request)
                    job = self._reply(reply, body, self._fault_for(request))
                    self._replies[reply] = asyncio.create_task(job)
        finally:
            if reply:
                reply.abort()
            writer.close()
            self._writers.discard(writer)

    async def _reply(self, reply: Reply, body: bytes, fault: Fault) -> None:
        upstream = self._upstream(fault.url if isinstance(fault, Reroute) else self._upstream_url)
        answering = asyncio.create_task(answer(upstream, reply, body, fault))
        try:
            await reply.closed.wait()
        finally:
            answering.cancel()  # This drops the upstream connection too.
            del self._replies[reply]

    def _fault_for(self, request: Request) -> Fault:
        with self._rules_lock:
            for rule in self._rules:
                if not rule.removed and rule.hits != rule.times and rule.applies_to(request):
                    rule.hits += 1
                    return rule.fault
        return Fault()


async def _read_request(reader: asyncio.StreamReader) -> tuple[Request, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    first, *lines = head.decode("latin-1").rstrip().split("\r\n")
    method, target, _ = first.split(" ")
    pairs = (line.partition(":") for line in lines)
    headers = CIMultiDict((name, value.strip()) for name, _, value in pairs)
    if "Transfer-Encoding" in headers:
        raise NotImplementedError("The fault proxy needs a Content-Length on request bodies")
    body = await reader.readexactly(int(headers.get("Content-Length", 0)))
    return Request.parse(method, target, headers), body


def _allow_many_sockets() -> None:
    # A watch takes two sockets here, and the usual soft limit is 1,024 files.
    soft, hard = limits.getrlimit(limits.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        limits.setrlimit(limits.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
