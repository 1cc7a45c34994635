"""Delete a server's pod. That is done through KubeSpawner's `stop`, which is called

- by the Hub, for a stop that someone asked for, a failed spawn or a failed check;
- by a poll that has found the pod dead, unless `delete_stopped_pods` is off or someone else is
  deleting it; and
- by a spawn that finds an earlier pod under its name, or fails just after making its own.

A later Hub may finish the job. A site's own call of `_make_delete_pod_request` comes here too, for
any pod. The only other deletion is in extras/orphans.py, if the site asks for it.

JupyterHub forgets a server even if `stop()` raises. So a deletion runs in a task of its own, which
outlives the stop, and is saved with the server's state, so that it outlives the Hub. It names the
pod's uid, if we have ever seen that, so that it can hit no later pod. And it never shortens a grace
period that is under way, in which a sidecar may be saving the user's work.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from datetime import datetime, timezone
from functools import partial
from logging import ERROR, INFO, WARNING

from ...pods.reasons import Reason
from ...pods.state import read_pod
from ...runtime import shared
from ...watch import Absent, Engine, Failure, FailureType, Listener, Object, RequestFailed
from ..pool import Pool
from ..upstream import api, database
from ..upstream.spawn_errors import StillThere, why_raised
from . import orders
from .caches import started_pod_cache
from .orders import Order
from .requests import NO_RIGHTS, Retries, users_patience
from .server import Phase, Server
from .words import log

_UNREADABLE = Failure(FailureType.TIMEOUT, "the pod cannot be read")

#: KubeSpawner's request. It takes the pod's name, the options, the grace period and a timeout.
StockRequest = Callable[[str, Object, int | None, int], Awaitable[bool]]


class Deletions:
    """One server's."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._unfinished: list[Deletion] = []
        self._expected: set[asyncio.Future[Deletion]] = set()

    @property
    def orders(self) -> list[Order]:
        """Those that have yet to be carried out."""
        return [deletion.order for deletion in self._unfinished if not deletion.has_lapsed]

    @contextmanager
    def expecting(self) -> Iterator[asyncio.Future[Deletion]]:
        """The next deletion of the server's own pod."""
        future: asyncio.Future[Deletion] = asyncio.Future()
        self._expected.add(future)
        try:
            yield future
        finally:
            self._expected.discard(future)

    async def delete(
        self, request: StockRequest, name: str, options: Object, grace: int | None, timeout: int
    ) -> None:
        """Returns once the API server has accepted it. Raises if that is refused, or is late."""
        server = self._server
        key = f"{server.spawner.namespace}/{name}"
        is_own = key == server.key  # a site may have other pods
        order = Order(key, server.uid if is_own else None, datetime.now(timezone.utc), grace)
        deletion = self._begin(Deletion(server, order, request, options, timeout))
        while is_own and self._expected:
            self._expected.pop().set_result(deletion)
        await deletion.accepted()

    def resume(self, request: StockRequest, state: Object) -> None:
        """Carry out the orders in a saved state."""
        spawner = self._server.spawner
        for order in orders.read(state):
            may_hit_new_server = order.uid is None and spawner.server is not None
            if order not in self.orders and not may_hit_new_server:
                options = {"gracePeriodSeconds": order.grace_seconds}
                timeout = spawner.k8s_api_request_timeout
                self._begin(
                    Deletion(self._server, order, request, options, timeout, is_resumed=True)
                )

    def _begin(self, deletion: Deletion) -> Deletion:
        self._unfinished.append(deletion)
        deletion.start(partial(self._forget, deletion))
        return deletion

    def _forget(self, deletion: Deletion) -> None:
        server, order = self._server, deletion.order
        self._unfinished.remove(deletion)
        if deletion.is_unattended:  # so the Hub may have saved its order
            edit = partial(orders.without, order)
            asyncio.get_running_loop().call_soon(
                database.edit_state, server.spawner, server.names, order, edit
            )


class Deletion:
    def __init__(
        self,
        server: Server,
        order: Order,
        request: StockRequest,
        options: Object,
        timeout: int,
        is_resumed: bool = False,
    ) -> None:
        self.order = order
        #: None until we have found the pod, if the order names none.
        self.uid = order.uid
        #: Whether whoever asked for it has stopped waiting.
        self.is_unattended = self._is_resumed = is_resumed
        self._server, self._key = server, order.key
        self._request, self._options, self._timeout = request, options, timeout
        self._is_for_death = server.phase is Phase.ENDED
        self._trusts_cache = True
        self._retry_seconds = server.spawner.k8s_api_request_retry_timeout
        self._patience = max(server.spawner.start_timeout, self._retry_seconds)
        self._retries = Retries(server, key=order.key, patience=self._patience_with)

    def start(self, on_success: Callable[[], None]) -> None:
        self._task = shared(Pool).start(self._run(on_success))

    @property
    def is_in_outage(self) -> bool:
        return self._retries.why is not None and self._retries.why.reason is Reason.OUTAGE

    @property
    def has_lapsed(self) -> bool:
        """Whether the pod was dead, but now runs again, and someone may be working in it."""
        server = self._server
        return self._is_for_death and server.may_be_in_use and server.uid == self.uid

    async def accepted(self) -> None:
        try:
            await asyncio.wait([self._task], timeout=self._retry_seconds)
            has_not_failed = self._retries.why is None
            if has_not_failed or self.is_in_outage:
                await asyncio.wait([self._task], timeout=self._patience - self._retry_seconds)
        finally:
            self.is_unattended = not self._task.done()
        if self.is_unattended:
            raise StillThere(self._delay_message())
        self._task.result()

    def _patience_with(self, failure: Failure) -> float:
        if failure.type in NO_RIGHTS:
            return self._retry_seconds
        is_temporary = users_patience(failure) > 0
        # Whoever asked may be gone by the time that it passes, but the pod must go.
        return math.inf if is_temporary else 0

    def _delay_message(self) -> str:
        why = self._retries.why.detail if self._retries.why else "its grace period is not over"
        return (
            f"Could not delete pod {self._key} yet ({why}). It may still be running, and will be "
            "deleted as soon as that is possible."
        )

    async def _run(self, on_success: Callable[[], None]) -> None:
        say, loop = partial(log, self._server), asyncio.get_running_loop()
        warning = loop.call_later(self._patience, lambda: say(WARNING, "%s", self._delay_message()))
        try:
            with shared(Pool).creations.listen(self._key) as respawn:
                while not await self._retries.run(partial(self._attempt, respawn), self._timeout):
                    pass
        except Exception as error:
            # The Hub may not log what `stop()` raises.
            why = raised.detail if (raised := why_raised(error)) else type(error).__name__
            say(ERROR, "Gave up deleting pod %s (%s). Delete it by hand.", self._key, why)
            if not self.is_unattended:
                raise
        else:
            on_success()
            if self.has_lapsed:
                say(INFO, "Pod %s runs again, so it will not be deleted.", self._key)
            elif self._is_resumed or loop.time() >= warning.when():
                say(INFO, "Pod %s no longer waits to be deleted.", self._key)
        finally:
            warning.cancel()

    async def _attempt(self, respawn: Listener, timeout: int) -> bool:
        """Returns whether there is nothing more to do."""
        pods = await started_pod_cache(self._server)
        pod, preconditions = pods.objects.get(self._key), {}
        if pod and pod["metadata"]["uid"] == self.uid and self._trusts_cache:
            # The cache may not have heard yet that someone has begun to delete it.
            preconditions["resourceVersion"] = pod["metadata"]["resourceVersion"]
        elif (answer := await pods.confirm(self._key, urgent=True)) is Absent.GONE:
            return True
        elif answer is not Absent.UNKNOWN:
            pod = answer
        elif not pods.status.is_fresh:  # or else we may only lack the right to GET
            raise RequestFailed(pods.status.failure or _UNREADABLE)

        if self.has_lapsed or self._is_about_another_pod(pod, respawn):
            return True
        if pod:
            self.uid = pod["metadata"]["uid"]
            if (grace := read_pod(pod, time.time()).spared_until - time.time()) > 0:
                await self._wait_out(pods, pod, grace)
                return False
        return await self._send(preconditions | {"uid": self.uid}, timeout)

    def _is_about_another_pod(self, found: Object | None, respawn: Listener) -> bool:
        if self.uid:
            return found is not None and found["metadata"]["uid"] != self.uid
        if respawn.heard:  # that spawn deals with any earlier pod itself
            return True
        # An order may be old, as in a database that was restored.
        return found is not None and self._is_resumed and self.order.predates(found)

    async def _wait_out(self, pods: Engine, pod: Object, grace: float) -> None:
        """Until the pod changes, or its grace period is over."""
        self._trusts_cache = False
        # A cache that differs may already have had the change that we would wait for.
        is_cached = pods.version(self._key) == (self.uid, pod["metadata"]["resourceVersion"])
        async with aclosing(pods.follow(self._key, grace if is_cached else 1)) as looks:
            for _ in ("now", "at its next change"):
                await anext(looks, None)

    async def _send(self, preconditions: Object, timeout: int) -> bool:
        both = {"preconditions": preconditions | self._options.get("preconditions", {})}
        name = self._key.partition("/")[2]
        try:
            return await self._request(
                name, self._options | both, self.order.grace_seconds, timeout
            )
        except (api.Withheld, *api.REQUEST_ERRORS) as raised:
            error = raised.error if isinstance(raised, api.Withheld) else raised
            if "precondition" not in str(api.status_of(error).get("message")).lower():
                raise
            self._trusts_cache = False
            # With a version named, the pod may only have changed. Otherwise it has gone.
            return "resourceVersion" not in preconditions
