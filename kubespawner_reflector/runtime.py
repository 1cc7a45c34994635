"""What everything on one event loop shares. A Hub has one loop, and each test has its own."""

from __future__ import annotations

import asyncio
from typing import Any, TypeVar

T = TypeVar("T")

_shared: dict[asyncio.AbstractEventLoop, dict[type, Any]] = {}


def shared(cls: type[T]) -> T:
    """The running loop's one instance of `cls`, such as the connections or the reflector pool."""
    loop = asyncio.get_running_loop()
    if loop not in _shared:
        for closed in [other for other in _shared if other.is_closed()]:
            del _shared[closed]
        _shared[loop] = {}
    if cls not in _shared[loop]:
        _shared[loop][cls] = cls()
    instance: T = _shared[loop][cls]
    return instance


class _Mentioned(set[object]):
    """The topics that have been logged."""


def first_time(*topic: object) -> bool:
    """For saying a thing once, however many spawners and reflectors come across it."""
    try:
        mentioned = shared(_Mentioned)
    except RuntimeError:  # a config file can be loaded with no loop running
        return True
    is_new = topic not in mentioned
    mentioned.add(topic)
    return is_new
