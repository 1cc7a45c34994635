"""The exceptions of a failed spawn, and the Hub's side of one."""

from __future__ import annotations

import asyncio
from typing import Any

from kubernetes_asyncio.client import ApiException
from tornado.web import HTTPError

from ...errors import ReflectorError
from ...pods.reasons import Reason, Why
from ...pods.text import LONGEST_FOR_USER, safe_text


class SpawnFailed(HTTPError, ReflectorError):
    """An HTTPError, so that a recent Hub logs one line for it, and not a traceback."""

    def __init__(self, why: Why, message: str) -> None:
        super().__init__(500, "%s", message)
        self.why = why
        #: What the Hub shows the user, as text.
        self.jupyterhub_message = message

    def __str__(self) -> str:
        return self.jupyterhub_message


# These two are also what KubeSpawner would raise, for the sites that catch that.


class SpawnTimedOut(SpawnFailed, asyncio.TimeoutError):
    pass


class SpawnRefused(SpawnFailed, ApiException):  # type: ignore[misc]
    headers = None  # or the Hub would copy the API server's into its own response

    def __init__(self, why: Why, message: str, refusal: Any) -> None:
        super().__init__(why, message)
        self.status, self.reason, self.body = refusal.status, refusal.reason, refusal.body


class StillThere(asyncio.TimeoutError):
    """A pod has not gone in time. A spawn meets this if an earlier pod has its name."""


def why_raised(error: BaseException | None) -> Why | None:
    """A site may have put its own exception in the place of ours."""
    if error is None or isinstance(error, SpawnFailed):
        return error.why if error else None
    return why_raised(error.__cause__ or error.__context__)


def why_site_raised(error: BaseException) -> Why:
    """Only words that were written for the user are quoted. The Hub's log has the rest."""
    said = safe_text(_words_for_user(error), limit=LONGEST_FOR_USER)
    if _is_refusal(error):
        return Why(Reason.REFUSED, said, own_sentence=said)
    return Why(Reason.HUB_ERROR, said or type(error).__name__)


def _is_refusal(error: BaseException) -> bool:
    return bool(_own_message(error)) or (isinstance(error, HTTPError) and error.status_code < 500)


def _own_message(error: BaseException) -> str:
    """JupyterHub 6's SpawnException has a `message`, and then its str() is only for the log."""
    of_spawn_exception = getattr(error, "message", "") if isinstance(error, HTTPError) else ""
    return str(getattr(error, "jupyterhub_message", "") or of_spawn_exception or "")


def _words_for_user(error: BaseException) -> str:
    if message := _own_message(error):
        return message
    if isinstance(error, HTTPError):  # such as "HTTP 422: Unprocessable Entity (the words)"
        _, _, words = str(error).partition(" (")
        return words.removesuffix(")") or str(error)
    return ""


def is_hubs_timeout(error: BaseException) -> bool:
    return isinstance(error, asyncio.TimeoutError) and str(error) in ("", "Timeout")


def hubs_spawn(spawner: Any) -> asyncio.Future[Any] | None:
    """The Hub's whole spawn, from its hooks to its HTTP check or its clean-up."""
    future: asyncio.Future[Any] | None = spawner._spawn_future
    return future if future and not future.done() and spawner.pending == "spawn" else None


class FailureCount:
    """Keeps one failure from counting towards `consecutive_failure_limit`.

    The Hub exits at that limit, in the hope that a restart helps. It does not help a pod.
    JupyterHub 6 does not count a SpawnException, but older ones count everything, and each raises
    its own when it times out. So we suspend the limit, and then take back the count.
    """

    def __init__(self, spawner: Any) -> None:
        self._spawner = spawner
        self._settings: dict[str, Any] = getattr(spawner.handler, "settings", {})
        self._limit = None

    def suspend(self) -> None:
        if self._limit is None:
            self._limit = self._spawner.consecutive_failure_limit
            self._spawner.consecutive_failure_limit = 0

    def restore(self, excused: BaseException | None) -> None:
        """Call it after the Hub's own callback, which counts."""
        if self._limit is not None:
            self._spawner.consecutive_failure_limit = self._limit
        # JupyterHub 6 does not count a site's own HTTPError with a status below 500.
        was_counted = excused and getattr(excused, "status_code", 500) >= 500
        if was_counted and self._settings.get("failure_count"):
            self._settings["failure_count"] -= 1
