"""The overrides that wrap KubeSpawner's methods, and a site's. The work is in other modules."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing
from functools import partial
from typing import Any

from kubespawner import KubeSpawner

from ..watch import Object
from .base import ReflectorBase
from .poll import poll
from .progress import with_outage_notices
from .server import Phase
from .start import Spawn, spawn_request
from .stop import delete_pod, stop
from .upstream import view, workarounds


class ReflectorMixin(ReflectorBase):
    """Gives a KubeSpawner subclass the resuming reflectors: `class My(ReflectorMixin, Site)`."""

    async def poll(self) -> int | None:
        """As KubeSpawner's, but None whenever we cannot know."""
        server = self._lifecycle
        member = server.pool.get(self._get_reflector_key("pods"))
        # A Hub that starts polls every server. Waiting any deeper than here would leave so many
        # frames that the garbage collector stalls the loop.
        is_awaited = server.is_busy or server.is_stopping
        if member and not is_awaited and (first_list := member.first_list()):
            await first_list
        return await poll(server, super().poll)

    def start(self) -> Any:
        if self._lifecycle.is_inside_spawn:
            return super().start()
        return Spawn(self._lifecycle).run(super().start)

    async def _start(self) -> Any:
        if self._lifecycle.is_inside_spawn:
            return await super()._start()
        return await Spawn(self._lifecycle).run(super()._start)  # a subclass has replaced `start`

    # Each request of a spawn is retried through an outage.

    async def _ensure_namespace(self) -> Any:
        return await spawn_request(self._lifecycle, super()._ensure_namespace)

    async def _check_pvc_exists(self, *args: Any, **kwargs: Any) -> Any:
        return await spawn_request(
            self._lifecycle, partial(super()._check_pvc_exists, *args, **kwargs), is_question=True
        )

    async def _make_create_pvc_request(self, *args: Any, **kwargs: Any) -> Any:
        return await spawn_request(
            self._lifecycle, partial(super()._make_create_pvc_request, *args, **kwargs)
        )

    async def _ensure_not_exists(self, *args: Any, **kwargs: Any) -> Any:
        return await spawn_request(
            self._lifecycle, partial(super()._ensure_not_exists, *args, **kwargs)
        )

    async def _make_create_resource_request(self, *args: Any, **kwargs: Any) -> Any:
        return await spawn_request(
            self._lifecycle, partial(super()._make_create_resource_request, *args, **kwargs)
        )

    async def _make_create_pod_request(self, pod: Any, request_timeout: float) -> Any:
        create = partial(super()._make_create_pod_request, pod, request_timeout)
        spawn = self._lifecycle.active_spawn
        return await (spawn.pod.create(pod, create) if spawn else create())

    def is_pod_running(self, pod: Object | None) -> Any:
        spawn = self._lifecycle.active_spawn
        if spawn and self._lifecycle.uid and workarounds.is_called_by_stock_start():
            return spawn.pod.wait_until_ready()
        try:
            return super().is_pod_running(pod)
        except KeyError:
            if pod and not self._lifecycle.read(pod).is_complete:
                return False
            raise

    def _get_pod_url(self, pod: Object) -> Any:
        # KubeSpawner reads the cache again after the wait, and by then the pod may have no IP.
        spawn = self._lifecycle.active_spawn
        return super()._get_pod_url((spawn and spawn.pod.when_ready) or pod)

    async def stop(self, *args: Any, **kwargs: Any) -> None:
        await stop(self._lifecycle, partial(super().stop, *args, **kwargs))
        self._forget_spawn()

    def _make_delete_pod_request(
        self, pod_name: str, delete_options: Any, grace_seconds: int, request_timeout: float
    ) -> Awaitable[bool]:
        request = super()._make_delete_pod_request

        def send(uid: str) -> Awaitable[bool]:
            options = view.only_for_uid(delete_options, uid)
            sent: Awaitable[bool] = request(pod_name, options, grace_seconds, request_timeout)
            return sent

        key, until_gone = f"{self.namespace}/{pod_name}", workarounds.is_called_by_stock_stop()
        self._waits_for_deletions = until_gone
        return delete_pod(self._lifecycle, key, send, until_gone)

    def add_poll_callback(self, callback: Any, *args: Any, **kwargs: Any) -> None:
        """The Hub calls this once a server has passed its HTTP check."""
        super().add_poll_callback(callback, *args, **kwargs)
        server = self._lifecycle
        server.has_poll_callback = True
        if server.phase is Phase.UNKNOWN:
            server.enter(Phase.RUNNING)
        self._monitor.add(server)

    def clear_state(self) -> None:
        self._monitor.remove(self._lifecycle)  # first, since the pod's name may now change
        super().clear_state()
        self._forget_spawn()

    def _forget_spawn(self) -> None:
        if not self._lifecycle.active_spawn:
            self._lifecycle.spawn = None
            view.forget_finished_start(self)

    async def progress(self) -> AsyncIterator[dict[str, Any]]:
        self._progress_readers += 1
        try:
            async with (
                aclosing(super().progress()) as own_steps,
                aclosing(with_outage_notices(self._lifecycle, own_steps)) as steps,
            ):
                async for step in steps:
                    yield step
        finally:
            self._progress_readers -= 1


class ReflectorSpawner(ReflectorMixin, KubeSpawner):  # type: ignore[misc]
    """KubeSpawner with reflectors that list once and then resume."""
