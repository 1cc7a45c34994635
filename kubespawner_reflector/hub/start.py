"""One spawn: create the pod, know it by its uid, and wait for it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from jupyterhub.utils import maybe_future

from ..errors import ReflectorError
from ..kinds import ResumingPodReflector
from ..watch import Object, Signal, Status, printable, unmet_labels
from .events import SpawnEvents
from .pod_waits import PodLost, wait_for_pod

T = TypeVar("T")

# A right that was only just granted, as by a hook, takes a moment to apply.
ATTEMPTS_AT_RIGHTS = 4
# The event that explains a failure comes by another watch, and may be a moment late.
EXPLANATION_PATIENCE = 0.2
WARNINGS_SHOWN = 3


# Marks the tasks that a spawn runs in. Reflectors inherit it, so it must not lead to the spawner.
_current_mark: ContextVar[object] = ContextVar("spawn", default=None)


class Spawn:
    def __init__(self, spawner: Any) -> None:
        self._spawner = spawner
        self.is_active = True
        self.events = SpawnEvents()
        #: Whatever must be undone when the spawn ends.
        self.held = ExitStack()
        self._mark = object()
        self._task: asyncio.Task[Any] | None = None
        self._is_abandoned = False
        self._ended = Signal()

    async def run(self, start: Callable[[], Awaitable[T]]) -> T:
        self._task = asyncio.current_task()
        token = _current_mark.set(self._mark)
        try:
            return await start()
        except asyncio.CancelledError:
            if self._is_abandoned:
                raise ReflectorError("The server was stopped while starting.") from None
            raise
        finally:
            _current_mark.reset(token)
            self.is_active = False
            self.held.close()
            self._ended.notify()

    async def abandon(self) -> None:
        """End the spawn before a stop, unless that is the spawn's own.

        Older JupyterHubs leave a spawn running when it times out, and it could yet create its pod.
        """
        if self._task and _current_mark.get() is not self._mark:
            self._is_abandoned = True
            self._task.cancel()
            await self._ended.until(lambda: not self.is_active)

    async def create_pod(self, pod: Any, create: Callable[[], Awaitable[bool]]) -> bool:
        """Run KubeSpawner's `create`, and then wait until the pod is as KubeSpawner needs it.

        KubeSpawner looks at the cache after random sleeps. This makes its first look succeed.
        """
        spawner, key = self._spawner, self._spawner._pod_key
        reflector = await self._usable_pod_reflector()
        if unmet := unmet_labels(reflector.labels, pod.metadata.labels or {}):
            raise ReflectorError(
                f"Pod {key} would lack the label {', '.join(unmet)}, so the pod reflector would "
                "never see it. Add that to c.KubeSpawner.extra_labels, or correct "
                "c.ResumingPodReflector.labels."
            )
        if events := spawner.event_reflector:
            self.held.enter_context(events.engine.keep_events_about(key))
        self.events.before_pod(spawner.event_reflector, key)
        spawner._registry.creations.tell(key)

        with _recording_creation(spawner) as recorder:
            if not await create():
                return False
        reflector.engine.note_write(key)
        uid, created = recorder.identity or await self._identify(reflector, key)
        spawner._pod_uid = uid
        self.events.follow_pod(key, uid, created)

        async def wait(condition: Callable[[Object], bool]) -> None:
            await self._wait(key, uid, condition)

        if spawner.internal_ssl or spawner.services_enabled or spawner.after_pod_created_hook:
            # The pod may need that work before it can start.
            await wait(lambda pod: True)
            self._after_hook(lambda: wait(spawner.is_pod_running))
        else:
            await wait(spawner.is_pod_running)
        return True

    async def _usable_pod_reflector(self) -> ResumingPodReflector:
        """Don't create a pod that we could not follow."""
        deadline = time.monotonic() + self._spawner.start_timeout
        for _ in range(ATTEMPTS_AT_RIGHTS):
            # Each call may fall back to the namespace's own reflector.
            reflector: ResumingPodReflector = await self._spawner._start_watching_pods()
            is_usable = await _proves_usable(reflector, deadline)
            if is_usable and reflector == self._spawner.pod_reflector:
                return reflector
        unfinished = (
            f"Cannot list pods in {reflector.engine.resource.scope} (the list has not finished)"
        )
        raise ReflectorError(f"{reflector.engine.status.problem or unfinished}.")

    async def _identify(self, reflector: ResumingPodReflector, key: str) -> tuple[str, str]:
        """For a subclass that creates the pod without `self.api`."""
        answer = await reflector.engine.confirm(key, urgent=True)
        if isinstance(answer, dict):
            return answer["metadata"]["uid"], answer["metadata"]["creationTimestamp"]
        raise ReflectorError(f"Cannot read pod {key} after creating it.")

    def _after_hook(self, then: Callable[[], Awaitable[None]]) -> None:
        """`after_pod_created_hook` is the last thing that KubeSpawner does before it waits."""
        spawner, site_hook = self._spawner, self._spawner.after_pod_created_hook

        async def hook(spawner: Any, pod: Object) -> None:
            if site_hook:
                await maybe_future(site_hook(spawner, pod))
            await then()

        spawner.after_pod_created_hook = hook
        self.held.callback(setattr, spawner, "after_pod_created_hook", site_hook)

    async def _wait(self, key: str, uid: str, condition: Callable[[Object], bool]) -> None:
        timeout = self._spawner.start_timeout
        reflector = await self._spawner._start_watching_pods()
        try:
            if await wait_for_pod(reflector, key, uid, condition, time.monotonic() + timeout):
                return
        except PodLost as lost:
            raise ReflectorError(f"Pod {key} {lost} while starting.{await self._why()}") from None
        raise asyncio.TimeoutError(f"pod {key} did not start in {timeout} seconds!")

    async def _why(self) -> str:
        if self._spawner.event_reflector:
            await asyncio.sleep(EXPLANATION_PATIENCE)
        events = self.events.read(self._spawner.event_reflector)
        warnings = dict.fromkeys(printable(e["message"]) for e in events if e["type"] == "Warning")
        return f" Its warnings: {'; '.join(list(warnings)[-WARNINGS_SHOWN:])}" if warnings else ""


async def _proves_usable(reflector: ResumingPodReflector, deadline: float) -> bool:
    """Wait until it has listed and tried a watch, or is refused anew. An outage is waited out."""
    engine, failures = reflector.engine, reflector.engine.status.failure_count

    def is_usable(status: Status) -> bool:
        return bool(
            status.is_synced and (status.has_watched or status.failure) and not status.refusal
        )

    await engine.until(
        lambda status: is_usable(status) or (status.refusal and status.failure_count > failures),
        deadline - time.monotonic(),
    )
    return is_usable(engine.status)


class _CreationRecorder:
    def __init__(self, api: Any) -> None:
        self._api = api
        #: The new pod's uid and creationTimestamp.
        self.identity: tuple[str, str] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    async def create_namespaced_pod(self, *args: Any, **kwargs: Any) -> Any:
        pod = await self._api.create_namespaced_pod(*args, **kwargs)
        self.identity = pod.metadata.uid, f"{pod.metadata.creation_timestamp:%Y-%m-%dT%H:%M:%SZ}"
        return pod


@contextmanager
def _recording_creation(spawner: Any) -> Iterator[_CreationRecorder]:
    """KubeSpawner discards the API server's reply, which alone tells our pod from the last one."""
    api = spawner.api
    recorder = spawner.api = _CreationRecorder(api)
    try:
        yield recorder
    finally:
        spawner.api = api
