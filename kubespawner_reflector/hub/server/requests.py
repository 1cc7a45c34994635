"""See one of KubeSpawner's requests through an outage. No site's code runs inside a try."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from ...pods.reasons import Reason, Why
from ...pods.text import safe_text
from ...runtime import shared
from ...watch import (
    Absent,
    Answer,
    Backoff,
    Failure,
    FailureType,
    Object,
    RequestFailed,
    Ticket,
    failure_of,
)
from ..pool import Pool
from ..upstream import api, view
from ..upstream.spawn_errors import SpawnFailed, SpawnRefused, SpawnTimedOut
from .caches import started_pod_cache
from .server import Server
from .words import message_for_user

FIRST_DELAY, LONGEST_DELAY = 0.25, 5.0
# The API server itself gives up on a request after this long.
LONGEST_REQUEST = 60
# A right that was only just granted, as by a hook, takes a moment to apply.
RIGHTS_SECONDS = 1.5
# An API server that is starting refuses everyone until it has its roles, and its webhooks answer.
STARTUP_SECONDS = 10.0

CONTROLLER_SECONDS = 30.0

_UNANSWERED = (FailureType.TIMEOUT, FailureType.THROTTLED)
NO_RIGHTS = (FailureType.UNAUTHORIZED, FailureType.FORBIDDEN)


def users_patience(failure: Failure) -> float:
    """For how long a user's request is retried while the API server answers others."""
    if failure.type in _UNANSWERED:
        return math.inf
    if failure.may_be_outage or failure.is_routine:
        return STARTUP_SECONDS
    if failure.type is FailureType.NOT_YET:
        return CONTROLLER_SECONDS
    if failure.type in (*NO_RIGHTS, FailureType.WEBHOOK_DOWN):
        return RIGHTS_SECONDS
    return 0


def _reason_for(failure: Failure) -> Reason:
    if failure.type in _UNANSWERED:
        return Reason.SLOW
    if failure.may_be_outage or failure.is_routine or failure.type is FailureType.UNTRUSTED:
        return Reason.API_ERROR
    return Reason.QUOTA if failure.type is FailureType.OVER_QUOTA else Reason.REFUSED


#: Takes the seconds that it may last. False is KubeSpawner's word for "try again".
Attempt = Callable[[int], Awaitable[Any]]


class Retries:
    def __init__(
        self,
        server: Server,
        *,
        manifest: Any = None,
        key: str | None = None,
        patience: Callable[[Failure], float] = users_patience,
        is_called_off: Callable[[], bool] = lambda: False,
    ) -> None:
        """`key` is the pod that the request is about, if that is not the server's."""
        #: What holds the request up.
        self.why: Why | None = None
        self._server, self._manifest, self._key = server, manifest, key or server.key
        self._patience, self._is_called_off = patience, is_called_off
        self._backoff = Backoff(FIRST_DELAY, LONGEST_DELAY)
        self._failing_since, self._met_outage, self._may_have_worked = math.inf, False, False

    async def run(
        self,
        attempt: Attempt,
        timeout: int | None,
        *,
        is_question: bool = False,
        has_worked: Callable[[Object], bool] = lambda pod: False,
    ) -> Any:
        """`has_worked` knows a pod that a try has made, though its answer was late or lost."""
        timeout = LONGEST_REQUEST if timeout is None else timeout
        prompt_until = time.monotonic() + timeout
        while True:
            self._require_wanted()
            result, error = await self._try(attempt, timeout)
            if error is None:
                self.why = None
                asks_to_try_again = result is False and not is_question
                # After a delay, the caller's own time for that may have passed.
                if not asks_to_try_again or time.monotonic() < prompt_until:
                    return result
                await self._pause()
                continue

            failure = error.failure if isinstance(error, RequestFailed) else failure_of(error)
            assert failure
            self._note(error, failure)
            if self._may_have_worked and await self._look(failure, has_worked):
                self.why = None
                return True
            self._require_patience(failure, error)
            is_just_slow = self.why is not None and self.why.reason is Reason.SLOW
            if is_just_slow and failure.type is FailureType.TIMEOUT:
                timeout = max(timeout, min(2 * timeout, LONGEST_REQUEST))
            await self._pause(failure.retry_after)

    async def _try(self, attempt: Attempt, timeout: int) -> tuple[Any, Exception | None]:
        request = api.Request(self._may_have_worked)
        try:
            with api.observed(request):
                result = await attempt(timeout)
        except api.Withheld as withheld:
            return False, withheld.error
        except (*api.REQUEST_ERRORS, RequestFailed) as error:
            if request.is_over:
                raise
            return False, error
        finally:
            request.is_over = True  # a connection keeps a copy of the context
        return result, asyncio.TimeoutError() if request.has_timed_out else None

    def _note(self, error: Exception, failure: Failure) -> None:
        self._may_have_worked |= failure.may_be_outage
        # The failure's own message is cut short, perhaps in the middle of a secret.
        said = api.status_of(error).get("message")
        words = f"HTTP {failure.code}: {said}" if said else failure.message
        about = view.as_object(self._server.spawner, self._manifest)
        self.why = Why(_reason_for(failure), safe_text(words, about))

    async def _look(self, failure: Failure, has_worked: Callable[[Object], bool]) -> bool:
        """Read the pod. It is an outage only if that fails too, and then we wait for its end."""
        while True:
            engine = await started_pod_cache(self._server)
            if (cached := engine.objects.get(self._key)) and has_worked(cached):
                return True
            answer: Answer = await engine.confirm(self._key, urgent=self._server.has_user_waiting)
            if not isinstance(answer, Absent):
                self._may_have_worked = False  # if it is not ours, KubeSpawner may replace it
                return has_worked(answer)
            if answer is Absent.GONE or not failure.may_be_outage:
                return False
            assert self.why
            self.why = Why(Reason.OUTAGE, self.why.detail)
            self._failing_since, self._met_outage = math.inf, True
            if not engine.status.is_in_outage:  # perhaps only GETs fail
                return False
            await self._pause()
            self._require_wanted()

    def _require_patience(self, failure: Failure, error: Exception) -> None:
        assert self.why
        if self.why.reason is Reason.OUTAGE:
            return
        patience = self._patience(failure)
        if patience and self._met_outage:
            patience = max(patience, STARTUP_SECONDS)
        self._failing_since = min(self._failing_since, time.monotonic())
        if time.monotonic() - self._failing_since >= patience:
            message = message_for_user(self._server.spawner, self.why)
            if hasattr(error, "body"):
                raise SpawnRefused(self.why, message, error)
            raise SpawnFailed(self.why, message)

    def _require_wanted(self) -> None:
        if self._is_called_off():
            why = self.why or Why(Reason.STOPPED)
            raise SpawnTimedOut(why, message_for_user(self._server.spawner, why))

    async def _pause(self, extra: float = 0) -> None:
        """A returning API server must meet no stampede."""
        await asyncio.sleep(self._backoff.next_delay(time.monotonic()) + extra)
        async with shared(Pool).retries.enter(Ticket(urgent=self._server.has_user_waiting)):
            pass
