"""Add to a spawn's progress page that the cluster is not answering, and when it is again."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from .server import Server

Step = dict[str, Any]

LOOK_SECONDS = 0.5
_NOTICES = {
    True: "The cluster is not answering. Your server will start as soon as it is back.",
    False: "The cluster is answering again.",
}


async def with_outage_notices(
    server: Server, steps: AsyncIterator[Step]
) -> AsyncGenerator[Step, None]:
    # With events turned off, KubeSpawner's steps end at once, and the notices go on alone.
    next_step: asyncio.Future[Step | None] | None = asyncio.ensure_future(anext(steps, None))
    was_out = False
    try:
        while next_step or server.active_spawn:
            if next_step is None:
                await asyncio.sleep(LOOK_SECONDS)
            elif (await asyncio.wait([next_step], timeout=LOOK_SECONDS))[0]:
                step, next_step = next_step.result(), None
                if step is not None:
                    yield step
                    next_step = asyncio.ensure_future(anext(steps, None))
            if (spawn := server.active_spawn) and bool(spawn.outage) != was_out:
                was_out = not was_out
                yield {"message": _NOTICES[was_out]}
    finally:
        if next_step and next_step.cancel():
            await asyncio.wait([next_step])
