"""Wraps KubeSpawner's poll, start, stop and progress, which change from release to release."""

from __future__ import annotations

import math
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, aclosing, suppress
from functools import partial
from typing import Any

from kubespawner import KubeSpawner

from ..kinds import ResumingPodReflector
from ..reflector import ResumingReflector
from ..runtime import first_time
from ..watch import Absent, Listener, Object
from .poll import GONE, confirm, exit_status
from .pool import Hosted
from .sharing import SharedReflectors
from .start import Spawn
from .stop import Deletion, Superseded

# How long a user waits for a first list that we can do without: any in a stop, events in a spawn.
BRIEF_PATIENCE = 1.0


class ReflectorBase(SharedReflectors):
    """What replaces parts of KubeSpawner, and so belongs beneath a site's overrides."""

    _spawn: Spawn | None = None
    _stopping: ExitStack | None = None
    _start_future: Any = None
    _progress_readers = 0

    @property
    def _active_spawn(self) -> Spawn | None:
        return self._spawn if self._spawn and self._spawn.is_active else None

    async def _wait_for_reflector(self, hosted: Hosted, patience: float = math.inf) -> None:
        spawn = self._active_spawn
        if held := spawn.held if spawn else self._stopping:  # a user is waiting
            held.enter_context(hosted.reflector.engine.priority())
        is_for_progress = hosted.reflector.kind == "events" and (spawn or self._progress_readers)
        if is_for_progress or self._stopping:
            patience = BRIEF_PATIENCE
        await super()._wait_for_reflector(hosted, patience)

    @property
    def events(self) -> list[Object]:
        """During a spawn, its own events so far. Otherwise all those of the pod's name."""
        reflector = self.event_reflector
        is_starting = self._start_future and not self._start_future.done()
        # The Hub opens the progress stream before it calls `start()`, and reads it after.
        if is_starting or self._active_spawn or self._spawn_pending or self._progress_readers:
            return self._spawn.events.read(reflector) if self._spawn else []
        return reflector.events_about(self.namespace, self.pod_name) if reflector else []


class ReflectorMixin(ReflectorBase):
    """Gives a KubeSpawner subclass the resuming reflectors: `class My(ReflectorMixin, Site)`."""

    #: The pod that we created or last saw alive.
    _pod_uid: str | None = None
    #: All that KubeSpawner's `poll()` depended on, when it last found the pod alive.
    _polled: tuple[object, ...] | None = None

    @property
    def _pod_key(self) -> str:
        return f"{self.namespace}/{self.pod_name}"

    async def poll(self) -> int | None:
        """As KubeSpawner's, but None whenever we cannot know.

        JupyterHub forgets a stopped server without deleting its pod, and while it starts up it
        takes an exception for "stopped".
        """
        try:
            if hosted := self._registry.get(self._get_reflector_key("pods")):
                hosted.used_at = time.monotonic()
                if hosted.is_warming_up and not self._active_spawn:
                    # A Hub that starts polls every server. Waiting any deeper than here would leave
                    # so many frames that the garbage collector stalls the loop.
                    await hosted.warmed_up.next()
                elif self._polled and self._polled == self._poll_inputs(hosted.reflector):
                    return None  # without decoding the pod
            if self._active_spawn:
                return None
            reflector = await self._start_watching_pods()
            with self._registry.creations.listen(self._pod_key) as respawn:
                status = await self._poll_pod(reflector, respawn)
            return None if respawn.heard or self._active_spawn else status
        except Exception as error:
            report = self.log.error if first_time("poll", type(error)) else self.log.debug
            report("Cannot poll %s, so assuming that it runs", self._pod_key, exc_info=error)
            return None

    def _poll_inputs(self, reflector: ResumingReflector) -> tuple[object, ...] | None:
        entry, server = reflector.engine.version(self._pod_key), self.server
        address = server and (server.ip, server.port)
        return (entry.uid, entry.resource_version, address) if entry else None

    async def _poll_pod(self, reflector: ResumingPodReflector, respawn: Listener) -> int | None:
        key, engine = self._pod_key, reflector.engine
        entry = engine.version(key)
        if entry and exit_status(pod := engine.objects[key]) is None:
            self._pod_uid = entry.uid
            if pod["status"]["phase"] != "Pending" and "containerStatuses" not in pod["status"]:
                return None  # KubeSpawner would take this for an end
            inputs = self._poll_inputs(reflector)
            status: int | None = await super().poll()
            has_site_logic = super().poll.__func__ is not KubeSpawner.poll or self.get_pod_url
            self._polled = inputs if status is None and not has_site_logic else None
            # A subclass may have awaited something, and the cache moved meanwhile.
            if status is None or engine.version(key) == entry:
                return status

        answer = await confirm(reflector, key, self._pod_uid)
        if answer is Absent.UNKNOWN:
            return None
        status = GONE if isinstance(answer, Absent) else exit_status(answer)
        if status is None or respawn.heard:
            return None
        entry = engine.version(key)
        if isinstance(answer, Absent) or (
            entry and entry.resource_version == answer["metadata"]["resourceVersion"]
        ):
            status = await super().poll()
        elif self.delete_stopped_pods:
            await self.stop(now=True)  # as KubeSpawner would, had the cache shown it
        return status

    def start(self) -> Any:
        self._spawn = None
        return super().start()

    async def _start(self) -> Any:
        spawn = self._spawn = Spawn(self)
        self._pod_uid = self._polled = None
        return await spawn.run(super()._start)

    async def _make_create_pod_request(self, pod: Any, request_timeout: float) -> bool:
        create = partial(super()._make_create_pod_request, pod, request_timeout)
        spawn = self._active_spawn
        return bool(await (spawn.create_pod(pod, create) if spawn else create()))

    async def _make_delete_pod_request(
        self, pod_name: str, delete_options: Any, grace_seconds: int, request_timeout: float
    ) -> bool:
        arguments = (pod_name, delete_options, grace_seconds, request_timeout)
        delete = partial(super()._make_delete_pod_request, *arguments)
        key = f"{self.namespace}/{pod_name}"
        with self._registry.creations.listen(key) as respawn:
            await Deletion(self, key, delete, respawn).run()
        return True

    async def stop(self, *args: Any, **kwargs: Any) -> None:
        if spawn := self._active_spawn:
            await spawn.abandon()
        with ExitStack() as held, suppress(Superseded):
            self._stopping = held
            try:
                await super().stop(*args, **kwargs)
            finally:
                self._stopping = None
            self._forget_spawn()

    def clear_state(self) -> None:
        super().clear_state()
        self._forget_spawn()

    def _forget_spawn(self) -> None:
        if not self._active_spawn:
            self._spawn = None
            # Or the next spawn's progress could mistake it for its own, and end at once.
            if self._start_future and self._start_future.done():
                self._start_future = None

    async def progress(self) -> AsyncIterator[dict[str, Any]]:
        self._progress_readers += 1
        try:
            async with aclosing(super().progress()) as steps:
                async for step in steps:
                    yield step
        finally:
            self._progress_readers -= 1


class ReflectorSpawner(ReflectorMixin, KubeSpawner):  # type: ignore[misc]
    """KubeSpawner with reflectors that list once and then resume."""
