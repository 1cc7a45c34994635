"""Find this Hub's pods that none of its servers claims, as after restoring an older database."""

from __future__ import annotations

import asyncio
import math
import time
from dataclasses import dataclass
from urllib.parse import urlparse
from weakref import WeakSet

from prometheus_client import Gauge

from ...diagnostics.metrics import metric_name
from ...pods.state import Stage, read_pod
from ...pods.text import safe_text
from ...runtime import shared
from ...watch import Absent, Engine, Object, Pacer, failure_of
from ..pool import Pool, reflectors
from ..server.monitor import Monitor
from ..server.server import Server
from ..server.words import NAMES
from ..upstream import api, view

UNCLAIMED_SECONDS = 120
SCAN_SECONDS = 10
# So that a mistake, such as starting on an empty database, leaves time to notice.
DELETIONS_PER_SCAN = 5

ORPHANS = Gauge(metric_name("orphaned_pods"), "This Hub's pods that no server claims")
ORPHANS.set(math.nan)  # until we have looked

_RELEASE_LABELS = ("release", "app.kubernetes.io/instance")


@dataclass(frozen=True)
class HubIdentity:
    """No label is sure to differ between Hubs. The address at which a pod calls its Hub does."""

    api_url: str
    #: None with a namespace for each user.
    namespace: str | None
    labels: dict[str, str]

    def owns(self, pod: Object) -> bool:
        metadata = pod["metadata"]
        labels = metadata.get("labels", {})
        if metadata.get("ownerReferences"):  # such as a worker that copies a server's env
            return False
        if any(labels.get(n) != self.labels[n] for n in _RELEASE_LABELS if n in self.labels):
            return False
        if self.namespace is None:
            # A name such as "hub" leads to another Hub in each namespace.
            is_in_reach = not (urlparse(self.api_url).hostname or "").replace("-", "").isalnum()
        else:
            is_in_reach = metadata["namespace"] == self.namespace
        return is_in_reach and any(
            (variable["name"], variable.get("value")) == ("JUPYTERHUB_API_URL", self.api_url)
            for container in pod["spec"]["containers"]
            for variable in container.get("env", [])
        )


@dataclass
class _Unclaimed:
    engine: Engine
    key: str
    since: float
    is_logged: bool = False


def _pod_engines() -> list[Engine]:
    return [reflector.engine for (kind, _), reflector in list(reflectors.items()) if kind == "pods"]


class Orphans:
    def __init__(self) -> None:
        self._servers: WeakSet[Server] = WeakSet()
        self._task: asyncio.Task[None] | None = None
        # Both by the pod's uid.
        self._unclaimed: dict[str, _Unclaimed] = {}
        self._foreign: set[str] = set()
        self._orphans: list[_Unclaimed] | None = None

    def register(self, server: Server) -> None:
        """Every spawner must be known here. The first supplies the Hub's settings."""
        if not self._servers and self._task is None:
            spawner = server.spawner
            namespace = None if spawner.enable_user_namespaces else spawner.namespace
            self._hub = HubIdentity(view.api_url(spawner), namespace, dict(spawner.common_labels))
            # Its own client would keep the spawner alive.
            self._log, self._api = spawner.log, api.with_observer(spawner.api, lambda *_: None)
            self._keeps_ended_pods = not spawner.delete_stopped_pods
            self._delete_after = spawner.delete_orphans_after_seconds
        self._servers.add(server)

    def start(self) -> None:
        if self._task is None or self._task.done():
            self._task = shared(Pool).start(self._run())
            ORPHANS.set_function(self._count)

    @property
    def keys(self) -> list[str] | None:
        """None, unless we have looked and can trust what we saw."""
        if self._orphans is None or not any(engine.status.is_fresh for engine in _pod_engines()):
            return None
        return [orphan.key for orphan in self._orphans if orphan.engine.status.is_fresh]

    def _count(self) -> float:
        return math.nan if (keys := self.keys) is None else len(keys)

    async def _run(self) -> None:
        while True:
            await asyncio.sleep(SCAN_SECONDS)
            try:
                await self._scan()
                await self._act()
            except Exception:
                self._log.exception("Cannot look for orphaned pods")

    async def _scan(self) -> None:
        running, now, pacer = shared(Monitor).servers, time.monotonic(), Pacer()
        unclaimed, foreign = {}, set()
        for engine in _pod_engines():
            for number, key in enumerate(engine.objects):
                if key not in running and (version := engine.version(key)):
                    uid = version.uid
                    if uid in self._foreign or not self._hub.owns(pod := engine.objects[key]):
                        foreign.add(uid)
                    elif self._should_have_a_server(pod):
                        unclaimed[uid] = self._unclaimed.get(uid) or _Unclaimed(engine, key, now)
                        unclaimed[uid].engine = engine
                if number % 100 == 0:
                    await pacer.pace()
        claims = await self._claims() if unclaimed else set()
        self._foreign = foreign
        self._unclaimed = {
            uid: pod
            for uid, pod in unclaimed.items()
            if claims is not None and pod.key not in claims
        }

    def _should_have_a_server(self, pod: Object) -> bool:
        state = read_pod(pod, time.time())
        return not (state.is_terminating or (self._keeps_ended_pods and state.stage is Stage.ENDED))

    async def _claims(self) -> set[str] | None:
        """The keys of the pods that servers claim. None while the Hub is starting."""
        claims, pacer = set(), Pacer()
        for server in list(self._servers):
            if server.spawner.pending == "check":
                return None
            if server.has_user_waiting or server.spawner.active:
                claims.add(server.key)
            await pacer.pace()
        return claims

    async def _act(self) -> None:
        now = time.monotonic()
        orphans = {u: p for u, p in self._unclaimed.items() if now - p.since >= UNCLAIMED_SECONDS}
        self._orphans = list(orphans.values())
        deletions, pacer = 0, Pacer()
        for uid, orphan in orphans.items():
            await pacer.pace()
            if not (orphan.engine.status.is_fresh and orphan.key in orphan.engine.objects):
                continue
            if not orphan.is_logged:
                orphan.is_logged = True
                self._warn(
                    orphan.engine.objects[orphan.key],
                    "Orphaned pod %s: the Hub has no server for it, but it may hold unsaved work. "
                    "To remove it: kubectl delete pod --namespace %s %s",
                    orphan.key,
                    *orphan.key.split("/"),
                )
            if 0 < self._delete_after <= now - orphan.since and deletions < DELETIONS_PER_SCAN:
                deletions += 1
                await self._delete(uid, orphan)

    def _warn(self, pod: Object, text: str, *args: str) -> None:
        annotations = pod["metadata"].get("annotations", {})
        names = (annotations.get(f"hub.jupyter.org/{n}", "") for n in ("username", "servername"))
        self._log.warning(text + NAMES, *args, *names, pod["spec"].get("nodeName", ""))

    async def _delete(self, uid: str, orphan: _Unclaimed) -> None:
        pod = await orphan.engine.confirm(orphan.key)
        if isinstance(pod, Absent) or pod["metadata"]["uid"] != uid:
            return
        if (claims := await self._claims()) is None or orphan.key in claims:
            return
        namespace, name = orphan.key.split("/")
        try:
            await self._api.delete_namespaced_pod(
                name, namespace, body={"preconditions": {"uid": uid}}, _request_timeout=SCAN_SECONDS
            )
        except Exception as error:
            if (failure := failure_of(error)) is None:
                raise
            self._warn(
                pod,
                "Cannot delete orphaned pod %s (%s).",
                orphan.key,
                safe_text(failure.message, pod),
            )
        else:
            self._warn(pod, "Deleted orphaned pod %s.", orphan.key)
