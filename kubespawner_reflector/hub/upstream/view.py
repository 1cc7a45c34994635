"""A typed view of a KubeSpawner. Its private names are read here, and overridden in spawner.py."""

from __future__ import annotations

from copy import copy
from logging import Logger
from typing import Any, Protocol
from urllib.parse import urlparse

from jupyterhub.utils import url_path_join
from kubernetes_asyncio.client import V1Container, V1Preconditions
from kubespawner import KubeSpawner

from ...kinds import ResumingEventReflector, ResumingPodReflector
from ...watch import Object

SHORTEST_SECRET = 12


class Spawner(Protocol):
    """The public members that we use."""

    log: Logger
    api: Any
    server: Any
    namespace: str
    pod_name: str
    start_timeout: float
    k8s_api_request_retry_timeout: float
    delete_stopped_pods: bool
    delete_orphans_after_seconds: float
    enable_user_namespaces: bool
    common_labels: dict[str, str]

    @property
    def active(self) -> bool: ...

    @property
    def pending(self) -> str | None: ...

    @property
    def pod_reflector(self) -> ResumingPodReflector | None: ...

    @property
    def event_reflector(self) -> ResumingEventReflector | None: ...

    def is_pod_running(self, pod: Object) -> bool: ...

    async def poll_and_notify(self) -> int | None: ...

    async def stop(self, now: bool = False) -> None: ...


async def watch_pods(spawner: Any) -> ResumingPodReflector:
    """The spawner's pod reflector, started if need be. During an outage it may be unfilled."""
    reflector: ResumingPodReflector = await spawner._start_watching_pods()
    return reflector


def saved_address(spawner: Spawner) -> tuple[str | None, int] | None:
    saved = spawner.server
    return (saved.ip, saved.port) if saved else None


def address_of(spawner: Any, pod: Object) -> tuple[str | None, int]:
    url = urlparse(spawner._get_pod_url(pod))
    return url.hostname, url.port or (443 if url.scheme == "https" else 80)


async def update_route(spawner: Any) -> None:
    """Otherwise the proxy keeps the old address until the Hub next checks all its routes."""
    try:
        await spawner.user.settings["proxy"].add_user(spawner.user, spawner.name)
    except Exception:
        spawner.log.exception("Cannot update the route to pod %s", spawner.pod_name)


def api_url(spawner: Any) -> str:
    """What JupyterHub puts in a pod's JUPYTERHUB_API_URL. A site's `get_env` may need a spawn."""
    url = getattr(spawner.hub, "api_url", "")
    if spawner.hub_connect_url is None:
        return url
    return str(url_path_join(spawner.hub_connect_url, urlparse(url).path))


def spawn_limits(spawner: Any) -> dict[str, float]:
    # A profile's overrides change a dict in place, which skips the trait's checks.
    spawner.fail_spawn_after_seconds = spawner.fail_spawn_after_seconds
    return dict(spawner.fail_spawn_after_seconds)


def secrets_in(manifest: Any) -> list[str]:
    """The values in a pod's env that are long enough to be tokens."""
    containers = (c for c in manifest.spec.containers if isinstance(c, V1Container))
    return [
        value
        for container in containers
        for variable in container.env or ()
        # A hook may have added plain dicts.
        for value in [variable.get("value") if isinstance(variable, dict) else variable.value]
        if isinstance(value, str) and len(value) >= SHORTEST_SECRET and value != container.image
    ]


def only_for_uid(delete_options: Any, uid: str) -> Any:
    """A site may pass a dict, or nothing, in place of the client's model."""
    if delete_options is None or isinstance(delete_options, dict):
        return {**(delete_options or {}), "preconditions": {"uid": uid}}
    options = copy(delete_options)
    options.preconditions = V1Preconditions(uid=uid)
    return options


def pod_labels(spawner: Any) -> dict[str, str]:
    return dict(spawner._build_pod_labels(spawner._expand_all(spawner.extra_labels)))


def is_stock_poll(spawner: Any, poll: Any) -> bool:
    """Does `poll` depend on nothing but the pod's status and the saved address?"""
    return poll.__func__ is KubeSpawner.poll and not spawner.get_pod_url


def forget_finished_start(spawner: Any) -> None:
    """Or the next spawn's `progress()` would take that start for its own, and end at once."""
    if spawner._start_future and spawner._start_future.done():
        spawner._start_future = None
