"""The one thing of KubeSpawner's that we patch.

KubeSpawner waits for a pod in `kubespawner.spawner.exponential_backoff`, which sleeps for up to 5 s
between two looks, and it has no hook for that. So we put a stand-in there. Outside a `replaced`
block, and for any wait that the block does not name, it is the original.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any

import kubespawner.spawner

Check = Callable[[], Any]
#: Takes what `exponential_backoff` does: a check, the message for a timeout, and that timeout.
Wait = Callable[[Check, str, float], Awaitable[Any]]

# KubeSpawner's waits for a pod differ only in their messages.
_BEGINNINGS = {
    "appear": "pod/{} does not have a uid",
    "start": "pod {} did not start",
    "go": "pod {} did not disappear",
}

_original = kubespawner.spawner.exponential_backoff
_waits: ContextVar[Sequence[tuple[Callable[[], str], str, Wait]]] = ContextVar("waits", default=())


@wraps(_original)
def _stand_in(pass_func: Check, fail_message: str, *args: Any, **kwargs: Any) -> Any:
    for key, name, wait in _waits.get():
        if fail_message.startswith(_BEGINNINGS[name].format(key())):
            return wait(pass_func, fail_message, kwargs.get("timeout", 10))
    return _original(pass_func, fail_message, *args, **kwargs)


kubespawner.spawner.exponential_backoff = _stand_in


@contextmanager
def replaced(key: Callable[[], str], **waits: Wait) -> Iterator[None]:
    """Replace the waits for one pod to `appear`, `start` or `go`. A profile may yet rename it."""
    named = [(key, name, wait) for name, wait in waits.items()]
    token = _waits.set(named)
    try:
        yield
    finally:
        _waits.reset(token)
        named.clear()  # a task or a connection that began in the block keeps a copy of its context
