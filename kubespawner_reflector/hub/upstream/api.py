"""`spawner.api`: KubeSpawner's own client, with an eye on what passes through it.

KubeSpawner judges an answer by its status code. It takes any 409 for "it exists" and any 404 for
"it is gone", though a quota, a webhook or a gateway may have sent it. It keeps some errors to
itself, and logs the manifest, with its tokens, for others. So while one of its request methods
runs for us, it gets only the errors that mean what it will take them to mean.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from aiohttp import ClientError
from kubernetes_asyncio.client import ApiException, CoreV1Api

from ...watch import Object

#: What a request can raise, as opposed to a mistake in the code.
REQUEST_ERRORS = (ApiException, ClientError, asyncio.TimeoutError)


class Withheld(Exception):
    """Carries an error past KubeSpawner's handlers."""

    def __init__(self, error: Exception) -> None:
        super().__init__(type(error).__name__)
        self.error = error


@dataclass
class Request:
    """One call of one of KubeSpawner's request methods."""

    #: Whether an earlier try may have made the pod, which KubeSpawner would then delete.
    may_have_worked: bool
    has_timed_out: bool = False
    #: Whatever follows is not the request, and may be a site's code.
    is_over: bool = False


_request: ContextVar[Request | None] = ContextVar("request", default=None)


@contextmanager
def observed(request: Request) -> Iterator[None]:
    token = _request.set(request)
    try:
        yield
    finally:
        _request.reset(token)


def status_of(error: Exception) -> Object:
    """The API server's Status, decoded. Empty if something else has answered."""
    with suppress(TypeError, ValueError):
        if isinstance(status := json.loads(getattr(error, "body", "")), dict):
            return status
    return {}


def _means_what_it_says(method: str, error: Any, request: Request) -> bool:
    status = status_of(error)
    if error.status == 409 and status.get("reason") == "AlreadyExists":
        if method == "create_namespaced_pod":
            request.is_over = not request.may_have_worked  # KubeSpawner goes on to call `stop`
            return request.is_over
        return True
    if error.status == 404 and not method.startswith("create"):
        return bool((status.get("details") or {}).get("name"))
    return bool(error.status == 403 and method.endswith("claim"))  # it then looks for the claim


async def _observe(method: str, call: Awaitable[Any], request: Request) -> Any:
    try:
        reply = await call
    except asyncio.CancelledError:  # by KubeSpawner's time limit
        request.has_timed_out = True
        raise
    except ApiException as error:
        if _means_what_it_says(method, error, request):
            raise
        raise Withheld(error) from None
    if method.endswith("_pod") and not reply.metadata:
        raise Withheld(ApiException(502, "the answer is not from the API server"))
    return reply


def _observing(method: str) -> Callable[..., Any]:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        answer, request = getattr(CoreV1Api, method)(self, *args, **kwargs), _request.get()
        return _observe(method, answer, request) if request and not request.is_over else answer

    return call


class ObservedApi(CoreV1Api):  # type: ignore[misc]
    """`on_pod` hears a pod's key before anyone creates it, and again with its uid afterwards."""

    def __init__(self, api_client: Any, on_pod: Callable[[str, str | None], None]) -> None:
        super().__init__(api_client)
        self._on_pod = on_pod

    async def create_namespaced_pod(self, namespace: str, body: Any, **kwargs: Any) -> Any:
        name = body["metadata"].get("name") if isinstance(body, dict) else body.metadata.name
        if kwargs.get("dry_run"):
            name = None
        self._on_pod(f"{namespace}/{name}", None)
        pod = await _observing("create_namespaced_pod")(self, namespace, body, **kwargs)
        if metadata := getattr(pod, "metadata", None):  # a site may ask for the raw response
            self._on_pod(f"{namespace}/{name}", metadata.uid)
        return pod

    create_namespace = _observing("create_namespace")
    delete_namespaced_pod = _observing("delete_namespaced_pod")


for _kind in ("persistent_volume_claim", "secret", "service"):
    for _verb in ("create", "read", "delete"):
        setattr(ObservedApi, _name := f"{_verb}_namespaced_{_kind}", _observing(_name))


def with_observer(api: Any, on_pod: Callable[[str, str | None], None]) -> Any:
    """A client of a site's own class is left as it is."""
    return ObservedApi(api.api_client, on_pod) if type(api) in (CoreV1Api, ObservedApi) else api
