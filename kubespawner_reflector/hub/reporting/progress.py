"""Add our own plain lines to KubeSpawner's steps on a spawn's progress page."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

from ..server.spawn import LOOK_SECONDS, Spawn

Step = dict[str, Any]


async def with_plain_lines(
    steps: AsyncIterator[Step], active_spawn: Callable[[], Spawn | None], may_linger: bool
) -> AsyncGenerator[Step, None]:
    # With events turned off, KubeSpawner's steps end at once, and ours go on alone.
    next_step: asyncio.Future[Step | None] | None = asyncio.ensure_future(anext(steps, None))
    told = percent = 0
    try:
        while next_step or (may_linger and active_spawn()):
            if next_step is None:
                await asyncio.sleep(LOOK_SECONDS)
            elif (await asyncio.wait([next_step], timeout=LOOK_SECONDS))[0]:
                step, next_step = next_step.result(), None
                if step is not None:
                    percent = step.get("progress", percent)
                    yield step
                    next_step = asyncio.ensure_future(anext(steps, None))
            while (spawn := active_spawn()) and told < len(spawn.timeline.lines):
                told += 1
                yield {"progress": percent, "message": spawn.timeline.lines[told - 1]}
    finally:
        if next_step and next_step.cancel():
            await asyncio.wait([next_step])
