"""KubeSpawner as it would be with the plugin merged. The work is in other modules.

A site's class goes above this one, so `super()` reaches only KubeSpawner, and we never wrap, retry,
skip or overrule a site's code. Each override keeps the meaning of its method. Our own names are
mangled, so that they cannot collide with a site's.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from logging import INFO
from typing import Any

from kubespawner import KubeSpawner
from traitlets import Type

from .. import options
from ..kinds import ResumingEventReflector, ResumingPodReflector
from ..pods.reasons import LIMIT_NAMES, Reason
from ..runtime import first_time, shared
from ..watch import Object
from . import pool, startup
from .config import LatestResolved
from .extras.orphans import Orphans
from .reflectors import start_reflector
from .reporting.announce import announce
from .reporting.journal import Journal
from .reporting.progress import with_plain_lines
from .server import orders
from .server.address import update_route
from .server.caches import cache_of
from .server.check import prepare_check
from .server.create import create_pod, note_creation, require_followable
from .server.deletion import Deletions
from .server.monitor import Monitor
from .server.poll import poll
from .server.requests import Retries
from .server.server import Phase, Server
from .server.spawn import Spawn
from .server.spawn_events import made_safe
from .server.stop import stop
from .server.words import log
from .upstream import api, claims, http_check, view
from .upstream.compatibility import require_compatible_kubespawner
from .upstream.spawn_errors import hubs_spawn


class ReflectorSpawner(KubeSpawner):  # type: ignore[misc]
    """KubeSpawner with reflectors that list once and then resume."""

    reflectors = pool.reflectors

    pod_reflector_class = Type(
        ResumingPodReflector,
        klass=ResumingPodReflector,
        help="The reflector of pods: `ResumingPodReflector` or a subclass, or its dotted name.",
    ).tag(config=True)
    event_reflector_class = Type(
        ResumingEventReflector,
        klass=ResumingEventReflector,
        help="The reflector of events: `ResumingEventReflector` or a subclass, or its dotted name.",
    ).tag(config=True)
    fail_spawn_after_seconds = options.seconds_for(
        LIMIT_NAMES,
        help="""
        How long each kind of trouble that may pass can last before the spawn fails, such as
        `{"image_pull": 60}`. Time in which the node works on the pod does not count. The kinds are
        `image_pull`, `crash_loop`, `missing_config`, `volume` and `unschedulable`; Kubernetes'
        names for them, such as `ImagePullBackOff`, work too. 0 fails at once. A kind that is left
        out may last until `start_timeout`.
        """,
    )
    delete_orphans_after_seconds = options.seconds(
        0,
        help="""
        Delete a pod of this Hub once no server has claimed it for this long, or two minutes if that
        is longer. 0 never deletes, since such a pod may be someone's live work.
        """,
    )

    show_stop_reasons = options.switch(
        True,
        help="""
        Whether to tell a user why their server has stopped, on the home page, the "not running"
        page and their next spawn's progress. Admins see its record either way.
        """,
    )
    reason_messages = options.text_for(
        [reason.value for reason in Reason],
        help="""
        Your own sentence for any reason, in place of ours, such as `{"out_of_memory": "{sentence}
        Ask the help desk for more."}`. `{sentence}` stands for ours, and `{memory_limit}` for the
        limit of a server that ran out of memory. It is shown as plain text.
        """,
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Go beneath the site's classes, also in `class My(ReflectorMixin, Site)`."""
        super().__init_subclass__(**kwargs)
        order = [base for base in cls.__mro__[1:] if base is not ReflectorSpawner]
        order.insert(order.index(KubeSpawner), ReflectorSpawner)
        if tuple(order) != cls.__mro__[1:]:
            cls.__bases__ = tuple(order)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_compatible_kubespawner()
        super().__init__(*args, **kwargs)
        self.__pool = shared(pool.Pool)
        self.__journal = Journal(self)
        self.__server = Server(self, view.names_of(self), self.__journal.hear)
        self.__deletions = Deletions(self.__server)
        self.__spawn: Spawn | None = None
        self.__progress_readers = 0
        classes = {"pods": self.pod_reflector_class, "events": self.event_reflector_class}
        resolved = shared(LatestResolved).resolve(self.config, type(self), **classes)
        self.__scopes = {name: kind["watch_scope"] for name, kind in resolved.kinds.items()}
        shared(Orphans).register(self.__server)
        if first_time(type(self)):
            announce(self.log, resolved, self.enable_user_namespaces, self.events_enabled)
            startup.begin_with_the_hub(ReflectorSpawner)
        if templates := view.hub_setting(self, "jinja2_env"):
            startup.extend_pages(templates)

    def __is_ours(self, method: str) -> bool:
        return getattr(type(self), method) is getattr(ReflectorSpawner, method)

    @property
    def api(self) -> Any:
        return self.__api

    @api.setter
    def api(self, client: Any) -> None:
        self.__api = api.with_observer(client, lambda *pod: note_creation(self.__server, *pod))

    # Reflectors. KubeSpawner reads them from `reflectors`, which a subclass may have redeclared.

    @property
    def pod_reflector(self) -> Any:
        return pool.reflectors.get(self._get_reflector_key("pods"))

    @property
    def event_reflector(self) -> Any:
        key = self._get_reflector_key("events") if self.events_enabled else None
        return pool.reflectors.get(key) if key else None

    def _get_reflector_key(self, kind: str) -> Any:
        scope = self.__scopes.get(kind)
        if scope == "cluster":
            return kind, None
        if scope == "namespace" or kind in self.__pool.narrowed:
            return kind, self.namespace
        return super()._get_reflector_key(kind)

    async def _start_reflector(
        self, kind: str, reflector_class: type, replace: bool = False, **kwargs: Any
    ) -> Any:
        if kind not in self.__scopes:  # a site's own kind
            return await super()._start_reflector(kind, reflector_class, replace, **kwargs)
        spawn = self.__active_spawn()
        working = self.__pool.working(self._get_reflector_key(kind))
        if working and not (spawn or replace):
            return working
        was_running = cache_of(self.__server, kind)
        reflector = await start_reflector(
            self.__server,
            kind,
            reflector_class,
            kwargs,
            may_fall_back=self.__scopes[kind] == "auto",
            give_priority=spawn.give_priority if spawn else None,
        )
        if replace and reflector.engine is was_running and reflector.engine.status.is_running:
            await reflector.relist()
        return reflector

    @classmethod
    async def _stop_all_reflectors(cls) -> None:
        await shared(pool.Pool).stop_all()
        await super()._stop_all_reflectors()

    @property
    def events(self) -> list[Object]:
        """During a spawn, its own events so far. Otherwise all those of the pod's name."""
        server, spawn = self.__server, self.__spawn
        # The Hub opens the progress stream before it calls `start()`, and reads it after.
        if self.__active_spawn() or self.pending == "spawn" or self.__progress_readers:
            if spawn:
                spawn.look()
            return list(spawn.events.shown) if spawn else []
        reflector, pods = self.event_reflector, cache_of(server, "pods")
        events = reflector.events_about(self.namespace, self.pod_name) if reflector else []
        pod = pods.objects.get(server.key) if pods and events else None
        return [made_safe(event, pod) for event in events]

    async def progress(self) -> AsyncIterator[dict[str, Any]]:
        for notice in self.__journal.notices if self.show_stop_reasons else ():
            yield {"progress": 0, "message": notice.with_age}
        is_last = self.__is_ours("progress")  # or a site's steps may follow ours
        self.__progress_readers += 1
        try:
            async with (
                aclosing(super().progress()) as stock_steps,
                aclosing(with_plain_lines(stock_steps, self.__journal, is_last)) as steps,
            ):
                async for step in steps:
                    yield step
        finally:
            self.__progress_readers -= 1

    # Starting

    def __active_spawn(self) -> Spawn | None:
        return self.__spawn if self.__spawn and not self.__spawn.is_over else None

    def __join_spawn(self, start: asyncio.Future[Any] | None) -> Spawn:
        """The Hub's spawn, or without a Hub, one that ends with `start`."""
        spawn, whole = self.__spawn, hubs_spawn(self)
        if spawn and not spawn.is_over:
            return spawn
        is_new_press_of_start = whole is not None
        if spawn and spawn.was_abandoned_by_hub and not is_new_press_of_start:
            return spawn
        end = whole or start
        assert end
        self.__spawn = Spawn(
            self.__server, end, is_new_press_of_start, self.__journal.follow_spawn()
        )
        return self.__spawn

    def start(self) -> Any:
        starting = super().start()
        if asyncio.isfuture(starting):  # a wrapper for tracing may have made it a coroutine
            self.__join_spawn(starting)
        return starting

    async def _start(self) -> Any:
        spawn = self.__join_spawn(asyncio.current_task())
        if claims.is_remembered(self):
            looking = partial(claims.forget_if_deleted, self)
            await self.__retries(key=self.__server.key).run(looking, self.k8s_api_request_timeout)
        url = await spawn.run(super()._start)
        claims.note_start(self)
        return url

    def is_pod_running(self, pod: Object | None) -> Any:
        try:
            return super().is_pod_running(pod)
        except KeyError:  # KubeSpawner only samples, and so seldom meets a pod without these fields
            if pod and not self.__server.read(pod).is_complete:
                return False
            raise

    def start_polling(self) -> None:
        """In a spawn, the Hub calls this between `start()` and its HTTP check."""
        super().start_polling()
        if (spawn := self.__active_spawn()) and spawn.is_hubs:
            http_check.replace(self, spawn.watch_http_check)

    # Each request is retried through an outage.

    def __retries(self, manifest: Any = None, key: str | None = None) -> Retries:
        spawn = self.__spawn
        deadline: float = time.monotonic() + self.start_timeout

        def is_called_off() -> bool:
            # A site may also ask for the pod from a task of its own.
            is_for_spawn = spawn is not None and (spawn.is_inside_start or key == self.__server.key)
            if spawn and is_for_spawn and spawn.is_called_off:
                return True
            return time.monotonic() > deadline

        retries = Retries(self.__server, manifest=manifest, key=key, is_called_off=is_called_off)
        if spawn:
            spawn.waits_for(retries)
        return retries

    async def __retried(
        self,
        request: Callable[..., Awaitable[Any]],
        *args: Any,
        manifest: Any = None,
        **kwargs: Any,
    ) -> Any:
        async def attempt(timeout: int) -> Any:
            with view.request_timeout(self, timeout):
                return await request(*args)

        return await self.__retries(manifest).run(attempt, self.k8s_api_request_timeout, **kwargs)

    async def _ensure_namespace(self) -> Any:
        return await self.__retried(super()._ensure_namespace)

    async def _ensure_not_exists(self, kind: str, name: str) -> Any:
        return await self.__retried(super()._ensure_not_exists, kind, name)

    async def _make_create_resource_request(self, kind: str, manifest: Any) -> Any:
        request = super()._make_create_resource_request
        return await self.__retried(request, kind, manifest, manifest=manifest)

    if hasattr(KubeSpawner, "_check_pvc_exists"):  # from version 7

        async def _check_pvc_exists(self, pvc_name: str, namespace: str) -> Any:
            request = super()._check_pvc_exists
            return await self.__retried(request, pvc_name, namespace, is_question=True)

    async def _make_create_pvc_request(self, pvc: Any, request_timeout: int) -> Any:
        request = super()._make_create_pvc_request
        return await self.__retries().run(lambda timeout: request(pvc, timeout), request_timeout)

    async def _make_create_pod_request(self, pod: Any, request_timeout: int) -> Any:
        server, key = self.__server, f"{self.namespace}/{pod.metadata.name}"
        spawn = self.__active_spawn() if key == server.key else None  # a site may make other pods
        if spawn:
            await require_followable(server, pod.metadata.labels or {})
            pod = view.with_last_output(pod)
        request, retries = super()._make_create_pod_request, self.__retries(pod, key)
        is_created = await create_pod(server, retries, pod, request, request_timeout)
        if spawn and is_created:
            if spawn.is_called_off:  # the stop came while the request was under way
                await self.stop(now=True)
            await spawn.until_cached()
        return is_created

    # Running

    async def get_url(self) -> Any:
        """A starting Hub calls this just before its HTTP check."""
        if self.pending == "check":
            self.__server.check_began(view.has_address(self))
            await prepare_check(self.__server)
        return await super().get_url()

    def add_poll_callback(self, callback: Any, *args: Any, **kwargs: Any) -> None:
        """The Hub calls this once a server has passed its HTTP check, so now it is running."""
        super().add_poll_callback(callback, *args, **kwargs)
        server = self.__server
        server.passed_check(view.has_address(self))
        if server.phase is Phase.RUNNING:
            update_route(server)
            shared(Monitor).add(server)

    async def poll(self) -> int | None:
        """As KubeSpawner's, but None whenever we cannot know."""
        server = self.__server
        self.__notice_what_the_hub_does()
        # A Hub that starts polls every server. Waiting any deeper than here would leave so many
        # frames that the garbage collector stalls the loop.
        member = None if server.pod else self.__pool.get(self._get_reflector_key("pods"))
        if member and not server.has_user_waiting and (first_list := member.first_list()):
            await first_list
        return await poll(server, super().poll)

    # Stopping

    def __notice_what_the_hub_does(self) -> None:
        """It has no hooks for these, but it polls or stops as it begins each."""
        server, pending = self.__server, self.pending
        if pending == "check":
            server.check_began(view.has_address(self))
        elif pending == "stop" and (spawn := self.__active_spawn()):
            spawn.call_off()
        elif pending == "stop":
            server.stop_began()
        elif server.phase is Phase.STOPPING and self.ready:
            server.stop_given_up()

    async def stop(self, now: bool = False) -> None:
        self.__notice_what_the_hub_does()
        spawn = self.__active_spawn()
        # The Hub's spawn goes on until the Hub gives up, and any spawn may replace a pod.
        if spawn and not spawn.is_hubs and not spawn.is_inside_start:
            spawn.call_off()
        may_leave_early = self.__is_ours("stop") and self.__is_ours("_make_delete_pod_request")
        await stop(self.__server, self.__deletions, partial(super().stop, now), may_leave_early)
        self.__forget_spawn()

    async def _make_delete_pod_request(
        self, pod_name: str, delete_options: Any, grace_seconds: int, request_timeout: int
    ) -> bool:
        request, options = super()._make_delete_pod_request, view.as_object(self, delete_options)
        await self.__deletions.delete(request, pod_name, options, grace_seconds, request_timeout)
        return True

    async def delete_forever(self) -> None:
        if self.delete_pvc and claims.is_everybodys(self):
            text = "Not deleting the claim %s, which all users share: its template names no user."
            log(self.__server, INFO, text, self.pvc_name)
        else:
            await super().delete_forever()

    # Saved state

    def __forget_spawn(self) -> None:
        spawn = self.__spawn
        if spawn and spawn.is_over and not spawn.was_abandoned_by_hub:
            self.__spawn = None
        view.forget_finished_start(self)

    def get_state(self) -> dict[str, Any]:
        state: dict[str, Any] = super().get_state()
        if claims.may_have_old_name(self):
            del state["kubespawner_version"]
        return orders.with_orders(state | self.__journal.state, self.__deletions.orders)

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.__journal.load(state)
        self.__deletions.resume(super()._make_delete_pod_request, state)

    def clear_state(self) -> None:
        """The Hub calls this after a stop, and as a spawn begins, before any hook."""
        shared(Monitor).remove(self.__server)  # first, since the pod's name may now change
        super().clear_state()
        self.__forget_spawn()
        if hubs_spawn(self):
            self.__join_spawn(None)


#: For `class My(ReflectorMixin, Site)`.
ReflectorMixin = ReflectorSpawner
