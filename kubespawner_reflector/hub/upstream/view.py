"""A typed view of a KubeSpawner. Only this folder and spawner.py use its private names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from logging import Logger
from typing import Any, NamedTuple, Protocol
from urllib.parse import urlparse

from jupyterhub.utils import url_path_join
from kubespawner import KubeSpawner

from ...watch import Object
from . import database

_KEEP_OUTPUT = "FallbackToLogsOnError"


class Spawner(Protocol):
    """The public members that we use."""

    log: Logger
    api: Any
    orm_spawner: Any
    user: Any
    server: Any
    name: str
    namespace: str
    pod_name: str
    start_timeout: float
    http_timeout: float
    k8s_api_request_timeout: int
    k8s_api_request_retry_timeout: float
    delete_stopped_pods: bool
    delete_orphans_after_seconds: float
    fail_spawn_after_seconds: dict[str, float]
    reason_messages: dict[str, str]
    enable_user_namespaces: bool
    events_enabled: bool
    common_labels: dict[str, str]

    @property
    def active(self) -> bool: ...

    @property
    def pending(self) -> str | None: ...

    @property
    def ready(self) -> bool: ...

    def is_pod_running(self, pod: Object) -> bool: ...

    async def poll_and_notify(self) -> int | None: ...

    async def stop(self, now: bool = False) -> None: ...


def reflector_key(spawner: Any, kind: str) -> tuple[str, str | None]:
    key: tuple[str, str | None] = spawner._get_reflector_key(kind)
    return key


async def start_watching(spawner: Any, kind: str) -> None:
    """KubeSpawner ignores what a site's override of this returns, and how long it takes."""
    await getattr(spawner, f"_start_watching_{kind}")()


async def start_usual_pod_reflector(spawner: Any) -> Any:
    return await KubeSpawner._start_watching_pods(spawner)


class Names(NamedTuple):
    user: str
    server: str


def names_of(spawner: Any) -> Names:
    """Keep them: after a failed commit, asking is a query, which can fail too."""
    return Names(spawner.user.name, spawner.name)


class Address(NamedTuple):
    #: Empty until `start()` has returned.
    ip: str
    port: int


def saved_address(spawner: Spawner) -> Address | None:
    saved = spawner.server
    return Address(saved.ip, saved.port) if saved else None


def has_address(spawner: Spawner) -> bool:
    saved = saved_address(spawner)
    return saved is not None and saved.ip != ""


def may_follow_ip(spawner: Any, saved: Address) -> bool:
    """Whether a new IP could change the saved address."""
    is_reached_by_name = spawner.services_enabled or spawner.internal_ssl or spawner.pod_connect_ip
    return saved.ip == "" or not is_reached_by_name


def save_address(spawner: Any, pod: Object) -> None:
    url, saved = urlparse(spawner._get_pod_url(pod)), spawner.server
    port = url.port or (443 if url.scheme == "https" else 80)
    if (url.scheme, url.hostname, port) != (saved.proto, saved.ip, saved.port):
        database.set_address(saved, proto=url.scheme, ip=url.hostname, port=port)


@contextmanager
def request_timeout(spawner: Spawner, seconds: int) -> Iterator[None]:
    """Some request methods take no timeout, and read the option instead."""
    usual, spawner.k8s_api_request_timeout = spawner.k8s_api_request_timeout, seconds
    try:
        yield
    finally:
        if seconds != usual:
            spawner.k8s_api_request_timeout = usual


def hub_setting(spawner: Spawner, name: str) -> Any:
    """None without a Hub, as in tests whose user is a mock."""
    settings = getattr(spawner.user, "settings", None)
    return settings.get(name) if type(settings) is dict else None


def activity_interval(spawner: Any) -> int:
    """As configured, since PacedProxy sets the Hub's own to 0. That also stands for its default."""
    return int(spawner.config.get("JupyterHub", {}).get("last_activity_interval", 0))


async def update_route(spawner: Any) -> None:
    """Otherwise the proxy keeps the old address until the Hub next checks all its routes."""
    await spawner.user.settings["proxy"].add_user(spawner.user, spawner.name)


def api_url(spawner: Any) -> str:
    """What JupyterHub puts in a pod's JUPYTERHUB_API_URL. A site's `get_env` may need a spawn."""
    url = getattr(spawner.hub, "api_url", "")
    if spawner.hub_connect_url is None:
        return url
    return str(url_path_join(spawner.hub_connect_url, urlparse(url).path))


def with_annotation(manifest: Any, name: str, value: str) -> Any:
    annotated = copy(manifest)
    annotated.metadata = copy(manifest.metadata)
    annotated.metadata.annotations = {**(manifest.metadata.annotations or {}), name: value}
    return annotated


def with_last_output(manifest: Any) -> Any:
    """Have the kubelet keep the end of a failed container's log, unless the site has chosen."""
    changed = copy(manifest)
    changed.spec = spec = copy(manifest.spec)
    for kind in ("init_containers", "containers"):
        if containers := getattr(spec, kind):
            setattr(spec, kind, [_with_last_output(container) for container in containers])
    return changed


def _with_last_output(container: Any) -> Any:
    if isinstance(container, dict):  # as a hook may add
        return {"terminationMessagePolicy": _KEEP_OUTPUT} | container
    changed = copy(container)
    changed.termination_message_policy = container.termination_message_policy or _KEEP_OUTPUT
    return changed


def as_object(spawner: Spawner, model: Any) -> Object:
    """A site may pass a dict, or nothing, in place of the client's model."""
    return dict(spawner.api.api_client.sanitize_for_serialization(model) or {})


def forget_finished_start(spawner: Any) -> None:
    """Or the next spawn's `progress()` would take that start for its own, and end at once."""
    if spawner._start_future and spawner._start_future.done():
        spawner._start_future = None
