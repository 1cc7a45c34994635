"""See one of KubeSpawner's requests through an outage. The caller sets the time limit."""

from __future__ import annotations

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

from ..watch import Backoff, Failure, Ticket, failure_of
from .server import Server
from .setbacks import Setback, is_outage, setback_of
from .upstream.workarounds import observed_request

FIRST_DELAY, LONGEST_DELAY = 0.25, 5.0
# A right that was only just granted, as by a hook, takes a moment to apply.
RIGHTS_SECONDS = 1.5
# An API server that is starting refuses everyone until it has its roles, and its webhooks answer.
STARTUP_SECONDS = 10.0


class Retries:
    def __init__(self, server: Server, is_for_spawn: bool) -> None:
        #: Why the request under way has not been answered.
        self.outage: Failure | None = None
        #: The exception of the last request that was refused.
        self.refusal: BaseException | None = None
        #: Whether the last request was refused, and no attempt at it can have taken effect.
        self.was_only_refused = False
        #: The pod that the last request created, if it went through `spawner.api`.
        self.created_pod: Any = None
        self._server = server
        self._is_for_spawn = is_for_spawn

    async def run(self, attempt: Callable[[], Awaitable[Any]], is_question: bool = False) -> Any:
        """Unless it is the answer to a question, False is KubeSpawner's word for "try again".

        We do that here, since KubeSpawner's own time for it may have passed during an outage.
        """
        backoff = Backoff(FIRST_DELAY, LONGEST_DELAY, random.Random())
        refused_at, met_outage, is_retry = math.inf, False, False
        self.was_only_refused = False
        while True:
            with observed_request(self._server.spawner, is_retry) as request:
                try:
                    result, error = await attempt(), None
                except Exception as raised:
                    if failure_of(raised) is None:
                        raise
                    result, error = False, raised
            is_done = error is None and (result is not False or is_question)
            # KubeSpawner keeps some errors to itself.
            cause = error or request.error
            failure = failure_of(cause) if cause else None
            now = time.monotonic()

            # KubeSpawner takes any 404 for "gone", also a gateway's.
            if is_done and not (failure and failure.code == 404 and is_outage(failure)):
                self.outage, self.created_pod = None, request.created_pod
                return result
            self.outage = failure if failure and is_outage(failure) else None
            if self.outage:
                refused_at, met_outage = math.inf, True
            elif cause and failure and (error or failure.code not in (404, 409)):
                refused_at = min(refused_at, now)
                if now - refused_at >= self._patience_with(failure, met_outage):
                    self.refusal, self.was_only_refused = cause, not met_outage
                    raise cause

            is_retry = True
            await asyncio.sleep(backoff.next_delay(now) + (failure.retry_after if failure else 0))
            async with self._server.pool.retries.enter(Ticket(urgent=self._is_for_spawn)):
                pass

    def _patience_with(self, refusal: Failure, met_outage: bool) -> float:
        """For how long a refusal is retried. A user waits for a spawn, but a deletion must last."""
        setback = setback_of(refusal)
        if setback not in (Setback.NO_RIGHTS, Setback.WEBHOOK_DOWN):
            return 0
        if self._is_for_spawn:
            return STARTUP_SECONDS if met_outage else RIGHTS_SECONDS
        if setback is Setback.WEBHOOK_DOWN:
            return math.inf
        return self._server.spawner.k8s_api_request_retry_timeout
