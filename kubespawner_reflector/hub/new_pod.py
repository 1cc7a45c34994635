"""The pod of one spawn: create it, know it by its uid, and wait until it is ready."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import Any

from ..errors import ReflectorError
from ..watch import Absent, Engine, Object, Status, failure_of, unmet_labels
from .causes import refined
from .events import SpawnEvents
from .pod_state import Stage
from .reasons import Reason, Why
from .retries import RIGHTS_SECONDS, Retries
from .server import Server
from .setbacks import Setback, is_outage, setback_of
from .upstream import view

ATTEMPTS_AT_RIGHTS = 4


class CannotStart(ReflectorError):
    """Passes through a site's overrides. The Hub gets a SpawnFailed in its place."""

    def __init__(self, why: Why) -> None:
        super().__init__(why.for_user)
        self.why = why


class NewPod:
    def __init__(self, server: Server) -> None:
        self.events = SpawnEvents()
        #: The pod as it was when the wait for it ended.
        self.when_ready: Object | None = None
        #: Whether a request to create the pod may have taken effect.
        self.may_exist = False
        self.retries = Retries(server, is_for_spawn=True)
        self._server = server
        self._spawner = server.spawner
        self._secrets: list[str] = []

    async def create(self, pod: Any, create: Callable[[], Awaitable[bool]]) -> bool:
        """Run KubeSpawner's `create`, and wait until the cache has this pod, not an earlier one."""
        server, key = self._server, self._server.key
        engine = await self._usable_pod_engine()
        if unmet := unmet_labels(engine.resource.selector.labels, pod.metadata.labels or {}):
            raise _unselected(
                f"Pod {key} would lack the label {', '.join(unmet)}, so the pod reflector would "
                "never see it. Add that to c.KubeSpawner.extra_labels, or correct "
                "c.ResumingPodReflector.labels."
            )
        if events := self._spawner.event_reflector:
            server.while_busy.enter_context(events.engine.keep_events_about(key))
        self.events.before_pod(events, key)
        self._secrets = view.secrets_in(pod)
        server.pool.creations.tell(key)

        server.uid, self.may_exist = None, True
        try:
            await self.retries.run(create)
        finally:
            self.may_exist = not self.retries.was_only_refused
        if (reply := self.retries.created_pod) and reply.metadata:
            uid, created = reply.metadata.uid, f"{reply.metadata.creation_timestamp:%FT%TZ}"
        elif isinstance(answer := await engine.confirm(key, urgent=True), dict):
            # A subclass has created it without `self.api`.
            uid, created = answer["metadata"]["uid"], answer["metadata"]["creationTimestamp"]
        else:
            return False  # KubeSpawner tries again, and replaces the pod if there is one
        server.uid = uid
        self.events.follow_pod(key, uid, created)
        await self._wait_for_pod(lambda pod: True)
        return True

    async def wait_until_ready(self) -> bool:
        def is_ready(pod: Object) -> bool:
            state = self._server.read(pod)
            if state.is_terminating or state.stage in (Stage.ENDED, Stage.HOPELESS):
                raise self._lost(state.why)
            return self._spawner.is_pod_running(pod)

        self.when_ready = await self._wait_for_pod(is_ready)
        return True

    async def _usable_pod_engine(self) -> Engine:
        """Don't create a pod that we could not follow."""
        for _ in range(ATTEMPTS_AT_RIGHTS):
            # Each call may fall back to the namespace's own reflector.
            reflector = await view.watch_pods(self._spawner)
            if await _proves_usable(reflector.engine) and reflector is self._spawner.pod_reflector:
                return reflector.engine
        raise CannotStart(Why(Reason.REFUSED, reflector.engine.status.problem or ""))

    async def _wait_for_pod(self, condition: Callable[[Object], bool]) -> Object:
        """Wait until the cache has our own pod, and `condition` holds."""
        key, uid = self._server.key, self._server.uid
        engine = (await view.watch_pods(self._spawner)).engine
        async with aclosing(engine.follow(key)) as looks:
            async for cached, answer in looks:
                if cached and cached["metadata"]["uid"] == uid and condition(cached):
                    return cached
                if answer is Absent.GONE or engine.saw_deleted(key, uid):
                    raise self._lost(self._server.why_gone)
                if not isinstance(answer, Absent):
                    self._require_visible(answer, engine)
        raise ReflectorError("The pod reflector was stopped.")

    def _require_visible(self, pod: Object, engine: Engine) -> None:
        """A GET has found a pod of our name. Can the cache ever show it as ours?"""
        state, selector = self._server.read(pod), engine.resource.selector
        if state.uid != self._server.uid:
            raise self._lost(Why(Reason.DELETED, "another pod has taken its name"))
        if unmet := unmet_labels(selector.labels, pod["metadata"].get("labels") or {}):
            raise _unselected(f"The pod has lost the label {', '.join(unmet)}.")
        # Fields such as spec.nodeName are filled in as the pod starts.
        if state.stage is not Stage.STARTING and not selector.matches(pod):
            raise _unselected(f"The pod lacks the fields {selector.params()['fieldSelector']}.")

    def _lost(self, why: Why | None) -> CannotStart:
        return CannotStart(self.refined_by_events(why) or Why(Reason.UNKNOWN))

    def refined_by_events(self, why: Why | None) -> Why | None:
        return refined(why, self.events.read(self._spawner.event_reflector))

    def why_refused(self, refusal: Any) -> Why:
        # A message about an invalid field, or from a webhook, may quote the manifest.
        for secret in self._secrets:
            if isinstance(refusal.body, bytes):
                refusal.body = refusal.body.replace(secret.encode(), b"[hidden]")
            elif refusal.body:
                refusal.body = refusal.body.replace(secret, "[hidden]")
        failure = failure_of(refusal)
        assert failure
        is_quota = setback_of(failure) is Setback.QUOTA
        return Why(Reason.QUOTA if is_quota else Reason.REFUSED, failure.message)


def _unselected(detail: str) -> CannotStart:
    return CannotStart(Why(Reason.UNSELECTED, detail))


async def _proves_usable(engine: Engine) -> bool:
    """Wait until it has tried a watch or is refused anew, and say whether it has the rights.

    A list that is slow or fails is no obstacle, since the pod can be followed with GETs.
    """
    failures = engine.status.failure_count

    def is_decided(status: Status) -> bool:
        if status.refusal:
            return status.failure_count > failures
        return status.has_watched or status.failure is not None

    await engine.until(is_decided, RIGHTS_SECONDS)
    failure = engine.status.failure
    return not (failure and failure.needs_operator) or is_outage(failure)
