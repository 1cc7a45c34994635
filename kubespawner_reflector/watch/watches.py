"""One watch, from its request to its end."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable

from .failures import NO_ANSWER, Failure, FailureType, RequestFailed
from .health import Health
from .policy import Policy, WatchEnd
from .protocol import Frame
from .source import Source
from .waiting import Signal, now

# A watch that is going to fail after its HTTP 200 does so sooner than this.
SETTLE_SECONDS = 0.25
# A busy watch is left unread for this share of `check_seconds`, well short of starting a repair.
PAUSE_SHARE, LONGEST_PAUSE = 1 / 8, 0.25

_CLOSED_AT_ONCE = Failure(FailureType.MALFORMED, "the watch closed at once", in_body=True)


class Watch:
    """The request is made at once. Nothing is read until `follow`, and `close` must end it."""

    def __init__(self, source: Source, policy: Policy, cursor: str, lifetime: int) -> None:
        #: Where it starts from, and how long the server is asked to keep it open.
        self.cursor, self.lifetime = cursor, lifetime
        #: When it was sent, was answered, and ended.
        self.began = self._opened = self.ended = math.inf
        self.heard_at = -math.inf
        #: The version of its latest frame.
        self.reached = cursor
        self.has_settled = False
        self.end: WatchEnd | None = None
        #: Whether the server or a gateway ended it, and without an error.
        self.has_run_out = False
        self.changed = Signal()

        self._source, self._policy = source, policy
        self._on_frame: asyncio.Future[Callable[[Frame], None]] = asyncio.Future()
        self._read_dry_at = -math.inf
        self._renewal: asyncio.TimerHandle | None = None
        self._request = asyncio.create_task(self._read())
        self._request.add_done_callback(lambda _: self.changed.notify())

    @property
    def is_open(self) -> bool:
        return self._opened < math.inf and not self._is_over()

    @property
    def error(self) -> BaseException | None:
        has_outcome = self._request.done() and not self._request.cancelled()
        return self._request.exception() if has_outcome else None

    @property
    def has_moved(self) -> bool:
        return self.reached != self.cursor

    @property
    def has_just_ended_quietly(self) -> bool:
        """Whether it vouches that nothing has changed from its cursor until now."""
        is_recent = now() - self.ended < SETTLE_SECONDS
        return self.has_run_out and not self.has_moved and is_recent

    def has_been_silent_since(self, time: float) -> bool:
        return max(self.began, self.heard_at) < time

    def interrupt(self, why: WatchEnd) -> None:
        self.end = self.end or why
        self.changed.notify()

    def interrupt_unless_heard(self, seconds: float) -> None:
        if self._renewal is None:
            self._renewal = asyncio.get_running_loop().call_later(seconds, self._renew)

    def _renew(self) -> None:
        self._renewal = None
        if self.is_open:  # or else it is about to be as new as any
            self.interrupt(WatchEnd.QUIET)

    async def follow(self, health: Health, on_frame: Callable[[Frame], None]) -> None:
        """Read it to its end. Raises RequestFailed if that is a failure."""
        self._on_frame.set_result(on_frame)
        try:
            await self._keep_deadlines(health)
            self.end = self.end or self._read_ending()
        except Exception as error:
            failure = self._source.failure_of(error)
            self.end = _ending_for(failure)
            raise RequestFailed(failure) from None
        finally:
            self.ended = now()
            await self.close()
            if self.end and self.began < math.inf:
                health.watch_ended(self.end)

    async def close(self) -> None:
        self._cancel_renewal()
        self._request.cancel()
        await asyncio.gather(self._request, return_exceptions=True)

    async def _keep_deadlines(self, health: Health) -> None:
        until = self.changed.until
        await until(lambda: self._is_over() or self.began < math.inf)
        if not await until(lambda: self._is_over() or self.is_open, self._policy.request_timeout):
            raise RequestFailed(NO_ANSWER)
        if self._opened < math.inf:
            health.watch_opened()
        if await until(self._is_over, SETTLE_SECONDS):
            return
        self.has_settled = True
        health.watch_settled()
        # Silence proves nothing, but a watch that outlives its time has a dead connection.
        time_left = max(0, self._opened + self.lifetime - now())
        if not await until(self._is_over, time_left + min(max(self.lifetime / 10, 2), 5)):
            self.end = WatchEnd.SILENT

    def _is_over(self) -> bool:
        return self._request.done() or self.end is not None

    def _read_ending(self) -> WatchEnd:
        error = self.error
        is_cut = isinstance(error, RequestFailed) and error.failure.is_cut_in_body
        if error and not is_cut:
            raise error
        if not self.has_moved and now() - self._opened < SETTLE_SECONDS:
            raise RequestFailed(_CLOSED_AT_ONCE)
        self.has_run_out = not error
        has_lived_its_time = self.has_run_out and now() - self.began >= self.lifetime
        return WatchEnd.TIMEOUT if has_lived_its_time else WatchEnd.CLOSED

    async def _read(self) -> None:
        async with self._source.turn_to_watch():
            self.began = now()
            self.changed.notify()
            await self._source.watch(self.cursor, self.lifetime, self._open, self._pause)

    async def _open(self) -> Callable[[Frame], None]:
        self._opened = now()
        self.changed.notify()
        on_frame = await asyncio.shield(self._on_frame)

        def take(frame: Frame) -> None:
            on_frame(frame)
            self.heard_at = now()
            self.reached = frame.resource_version
            self._cancel_renewal()

        return take

    def _cancel_renewal(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            self._renewal = None

    def _pause(self) -> Awaitable[None] | None:
        """Being woken for each frame costs as much as reading it, so a busy watch gathers a few."""
        seconds = min(PAUSE_SHARE * self._policy.check_seconds, LONGEST_PAUSE)
        is_busy = now() - self._read_dry_at < 2 * seconds
        self._read_dry_at = now()
        users = self._source.users
        return users.arrival.wait(seconds) if is_busy and not users.count else None


def _ending_for(failure: Failure) -> WatchEnd:
    if failure is _CLOSED_AT_ONCE:
        return WatchEnd.CLOSED
    return WatchEnd.EXPIRED if failure.type is FailureType.EXPIRED else WatchEnd.ERROR
