"""The Hub's HTTP check has no hook. So we shadow it, once, on the address of that one server."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import jupyterhub

Check = Callable[[], Awaitable[Any]]


def replace(spawner: Any, stand_in: Callable[[Check], Awaitable[Any]]) -> None:
    address = spawner.server

    def wait_up(*args: Any, **kwargs: Any) -> Awaitable[Any]:
        del address.wait_up
        return stand_in(partial(address.wait_up, *args, **kwargs))

    if address:
        address.wait_up = wait_up


def skip(spawner: Any) -> None:
    async def answer(_: Check) -> object:
        # The Hub reads only this, and without it would warn of a very old server.
        return SimpleNamespace(headers={"X-JupyterHub-Version": jupyterhub.__version__})

    replace(spawner, answer)


def fail(spawner: Any) -> None:
    async def time_out(_: Check) -> None:
        raise asyncio.TimeoutError("its pod is not ready")

    replace(spawner, time_out)
