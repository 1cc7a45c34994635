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
from .start import Spawn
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
        if member and not server.is_busy and (first_list := member.first_list()):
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

    async def _make_create_pod_request(self, pod: Any, request_timeout: float) -> bool:
        create = partial(super()._make_create_pod_request, pod, request_timeout)
        spawn = self._lifecycle.active_spawn
        return bool(await (spawn.create_pod(pod, create) if spawn else create()))

    def is_pod_running(self, pod: Object | None) -> Any:
        spawn = self._lifecycle.active_spawn
        if spawn and self._lifecycle.uid and workarounds.is_called_by_stock_start():
            return spawn.wait_until_ready()
        try:
            return super().is_pod_running(pod)
        except KeyError:
            if pod and not self._lifecycle.read(pod).is_complete:
                return False
            raise

    def _get_pod_url(self, pod: Object) -> Any:
        # KubeSpawner reads the cache again after the wait, and by then the pod may have no IP.
        spawn = self._lifecycle.active_spawn
        return super()._get_pod_url((spawn and spawn.ready_pod) or pod)

    async def stop(self, *args: Any, **kwargs: Any) -> None:
        await stop(self._lifecycle, partial(super().stop, *args, **kwargs))
        self._forget_spawn()

    def _make_delete_pod_request(
        self, pod_name: str, delete_options: Any, grace_seconds: int, request_timeout: float
    ) -> Awaitable[bool]:
        arguments = (pod_name, delete_options, grace_seconds, request_timeout)
        return delete_pod(
            self._lifecycle,
            f"{self.namespace}/{pod_name}",
            partial(super()._make_delete_pod_request, *arguments),
            until_gone=workarounds.is_called_by_stock_stop(),
        )

    def clear_state(self) -> None:
        super().clear_state()
        self._forget_spawn()

    def _forget_spawn(self) -> None:
        if not self._lifecycle.active_spawn:
            self._lifecycle.spawn = None
            view.forget_finished_start(self)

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
