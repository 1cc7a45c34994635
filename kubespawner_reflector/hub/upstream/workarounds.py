"""What we do where KubeSpawner has no hook. No other package is patched."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from logging import INFO, LogRecord
from types import SimpleNamespace
from typing import Any

from kubespawner import KubeSpawner

# KubeSpawner waits for a pod by looking at the cache after random sleeps of up to 5 s, and has no
# hook for that. A site's own wait loop calls the same methods and must get their plain meaning, so
# we act only when the caller is KubeSpawner itself.


def is_called_by_stock_start() -> bool:
    """For `is_pod_running`. `_start` awaits what it returns, so we can return our own wait."""
    return sys._getframe(2).f_code in KubeSpawner._start.__code__.co_consts


def is_called_by_stock_stop() -> bool:
    """For `_make_delete_pod_request`, called by `stop`'s retry loop. We then wait in its place."""
    return sys._getframe(3).f_code is KubeSpawner.stop.__code__


def is_called_by_stock_stops_wait() -> bool:
    """For `pod_reflector`. After our wait, `stop` is shown NO_PODS, so that it adds none."""
    return sys._getframe(2).f_code in KubeSpawner.stop.__code__.co_consts


NO_PODS = SimpleNamespace(pods={})


@dataclass
class Request:
    """What one of KubeSpawner's request methods got from the API server, and may not pass on."""

    is_retry: bool
    is_over: bool = False
    #: Only this reply tells a new pod from an earlier one of the same name.
    created_pod: Any = None
    error: BaseException | None = None


_request: ContextVar[Request | None] = ContextVar("request", default=None)


def _current_request() -> Request | None:
    request = _request.get()
    return None if request is None or request.is_over else request  # a task may outlive it


@contextmanager
def observed_request(spawner: Any, is_retry: bool) -> Iterator[Request]:
    getattr(spawner.log, "logger", spawner.log).addFilter(_is_fit_to_log)
    token = _request.set(request := Request(is_retry))
    try:
        yield request
    finally:
        request.is_over = True
        _request.reset(token)


def _is_fit_to_log(record: LogRecord) -> bool:
    """When a create fails, KubeSpawner logs the manifest with its tokens. We log the cause."""
    if (request := _current_request()) is None:
        return True
    if record.exc_info and record.exc_info[1] is request.error:
        return False
    return not request.is_retry or record.levelno > INFO


class _ObservedApi:
    def __init__(self, api: Any, request: Request) -> None:
        self._api = api
        self._request = request

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._api, name)
        is_request = name.startswith(("create_", "delete_", "read_"))
        return partial(self._observe, name) if is_request else member

    async def _observe(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        request = self._request
        try:
            reply = await getattr(self._api, name)(*args, **kwargs)
        except BaseException as error:
            # KubeSpawner's time limit on a request shows here as a cancellation.
            is_timeout = isinstance(error, asyncio.CancelledError)
            request.error = asyncio.TimeoutError() if is_timeout else error
            raise
        request.error = None
        if name == "create_namespaced_pod":
            request.created_pod = reply
        return reply


class ObservableApi:
    """Takes the place of `spawner.api`. Outside `observed_request` it gives the client itself."""

    def __get__(self, spawner: Any, owner: type | None = None) -> Any:
        if spawner is None:
            return self
        api, request = vars(spawner)["api"], _current_request()
        return _ObservedApi(api, request) if request else api

    def __set__(self, spawner: Any, api: Any) -> None:
        vars(spawner)["api"] = api
