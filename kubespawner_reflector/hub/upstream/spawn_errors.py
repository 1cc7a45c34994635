"""The exceptions of a failed spawn, and how to keep one from counting against the Hub.

JupyterHub exits after `consecutive_failure_limit` failed spawns in a row, in the hope that a
restart helps. It does not help a pod that the cluster turns away.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from kubernetes_asyncio.client import ApiException
from tornado.web import HTTPError

from ...errors import ReflectorError


class SpawnFailed(HTTPError, ReflectorError):
    """An HTTPError, so that a recent Hub logs one line for it, and not a traceback."""

    def __init__(self, message: str) -> None:
        super().__init__(500, "%s", message)
        #: What the Hub shows the user, as text.
        self.jupyterhub_message = message

    def __str__(self) -> str:
        return self.jupyterhub_message


# These two are also what KubeSpawner would raise, for the sites that catch that.


class SpawnTimedOut(SpawnFailed, asyncio.TimeoutError):
    pass


class SpawnRefused(SpawnFailed, ApiException):  # type: ignore[misc]
    headers = None  # or the Hub would copy the API server's into its own response

    def __init__(self, message: str, refusal: Any) -> None:
        super().__init__(message)
        self.status, self.reason, self.body = refusal.status, refusal.reason, refusal.body


class HubAttempt:
    """The Hub's side of a spawn, which goes on after `start()` with an HTTP check or a stop.

    JupyterHub 6 does not count a SpawnException, but older ones count everything, and each raises
    its own when it times out. So we suspend the limit and take back the count.
    """

    def __init__(self, spawner: Any) -> None:
        self._spawner = spawner
        self._future: asyncio.Future[None] | None = spawner._spawn_future
        self._settings: dict[str, Any] = getattr(spawner.handler, "settings", {})
        self._limit = spawner.consecutive_failure_limit
        self._explanation: tuple[str, bool, Callable[[], None]] | None = None

    def explain(
        self, message: str, counts: bool, on_failure: Callable[[], None] = lambda: None
    ) -> None:
        """If the attempt fails, the user reads `message`. The latest explanation holds."""
        if self._future is None or self._future.done():
            return
        if self._explanation is None:
            # This runs straight after the Hub's own callback, which counts the failure.
            self._future.add_done_callback(self._settle)
        self._spawner.consecutive_failure_limit = self._limit if counts else 0
        self._explanation = message, counts, on_failure

    def wrap_http_check(self, wrapper: Callable[[Awaitable[Any]], Awaitable[Any]]) -> None:
        """The check has no hook, so we shadow it on the object that the Hub made for this spawn."""
        address = self._spawner.server

        def wait_up(*args: Any, **kwargs: Any) -> Awaitable[Any]:
            del address.wait_up
            return wrapper(address.wait_up(*args, **kwargs))

        if address and self._future and not self._future.done():
            address.wait_up = wait_up

    def _settle(self, future: asyncio.Future[None]) -> None:
        assert self._explanation
        message, counts, on_failure = self._explanation
        self._spawner.consecutive_failure_limit = self._limit
        error: Any = None if future.cancelled() else future.exception()
        if error is None:
            return
        # JupyterHub 6 does not count a site's own HTTPError with a status below 500.
        was_counted = getattr(error, "status_code", 500) >= 500
        if was_counted and not counts and self._settings.get("failure_count"):
            self._settings["failure_count"] -= 1
        if not hasattr(error, "jupyterhub_message"):
            error.jupyterhub_message = message
        on_failure()
