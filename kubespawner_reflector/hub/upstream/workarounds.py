"""What we do where KubeSpawner has no hook. Nothing outside our own spawners is changed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from kubespawner import KubeSpawner

# KubeSpawner waits for a pod by looking at the cache after random sleeps of up to 5 s. It awaits
# whatever each look returns, so we make its first look last until the pod is as it should be. A
# site's own wait loop calls the same methods and must get a plain answer, hence these two tests.


def is_called_by_stock_start() -> bool:
    """For `is_pod_running`: is the caller the lambda with which KubeSpawner's `_start` waits?"""
    return sys._getframe(2).f_code in KubeSpawner._start.__code__.co_consts


def is_called_by_stock_stop() -> bool:
    """For `_make_delete_pod_request`: is the caller the retry loop in KubeSpawner's `stop`?"""
    return sys._getframe(3).f_code is KubeSpawner.stop.__code__


class Request:
    """What one of KubeSpawner's request methods got from the API server, and does not pass on."""

    #: The last reply. For a new pod, only this tells it from an earlier one of the same name.
    reply: Any = None


_request: ContextVar[Request | None] = ContextVar("request", default=None)


@contextmanager
def observed_request() -> Iterator[Request]:
    token = _request.set(request := Request())
    try:
        yield request
    finally:
        _request.reset(token)


class _ObservedApi:
    def __init__(self, api: Any, request: Request) -> None:
        self._api = api
        self._request = request

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    async def create_namespaced_pod(self, *args: Any, **kwargs: Any) -> Any:
        self._request.reply = await self._api.create_namespaced_pod(*args, **kwargs)
        return self._request.reply


class ObservableApi:
    """Takes the place of `spawner.api`. Outside `observed_request` it gives the client itself."""

    def __get__(self, spawner: Any, owner: type | None = None) -> Any:
        if spawner is None:
            return self
        api, request = vars(spawner)["api"], _request.get()
        return _ObservedApi(api, request) if request else api

    def __set__(self, spawner: Any, api: Any) -> None:
        vars(spawner)["api"] = api
