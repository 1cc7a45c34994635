"""End the credential plugins that kubernetes_asyncio leaves running when it is cancelled."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

# A killed process is gone at once, unless the kernel holds it.
_POLLS, _POLL_SECONDS = 100, 0.01


@asynccontextmanager
async def ending_children() -> AsyncIterator[None]:
    """The library keeps no handle on them, so note each one as the doctor's own loop starts it."""
    loop: Any = asyncio.get_running_loop()
    start = loop.subprocess_exec
    children: list[asyncio.SubprocessTransport] = []

    async def start_and_note(*args: Any, **kwargs: Any) -> Any:
        child, protocol = await start(*args, **kwargs)
        children.append(child)
        return child, protocol

    loop.subprocess_exec = start_and_note
    try:
        yield
    finally:
        del loop.subprocess_exec
        for child in children:
            child.close()
        # asyncio complains of a child that outlives its loop.
        for _ in range(_POLLS):
            if all(child.get_returncode() is not None for child in children):
                break
            await asyncio.sleep(_POLL_SECONDS)
