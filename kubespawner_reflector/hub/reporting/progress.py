"""Add our own plain lines to KubeSpawner's steps on a spawn's progress page."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from ..server.spawn import LOOK_SECONDS
from .journal import Journal

Step = dict[str, Any]


async def with_plain_lines(
    steps: AsyncIterator[Step], journal: Journal, may_linger: bool
) -> AsyncGenerator[Step, None]:
    # With events turned off, KubeSpawner's steps end at once, and ours go on alone.
    next_step: asyncio.Future[Step | None] | None = asyncio.ensure_future(anext(steps, None))
    told = percent = 0
    try:
        while next_step or (may_linger and journal.timeline):
            if next_step is None:
                await asyncio.sleep(LOOK_SECONDS)
            elif (await asyncio.wait([next_step], timeout=LOOK_SECONDS))[0]:
                step, next_step = next_step.result(), None
                if step is not None:
                    percent = step.get("progress", percent)
                    yield step
                    next_step = asyncio.ensure_future(anext(steps, None))
            while (timeline := journal.timeline) and told < len(timeline.lines):
                told += 1
                yield {"progress": percent, "message": timeline.lines[told - 1]}
    finally:
        if next_step and next_step.cancel():
            await asyncio.wait([next_step])
