"""Add our own plain lines to KubeSpawner's steps on a spawn's progress page.

The page shows only the latest step, so after any others we say again what the spawn waits for.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

from ..server.spawn import LOOK_SECONDS
from .journal import Journal

Step = dict[str, Any]
# Steps that follow each other sooner than this are one burst.
BURST_SECONDS = 0.02


async def with_plain_lines(
    steps: AsyncIterator[Step], journal: Journal, may_linger: bool
) -> AsyncGenerator[Step, None]:
    # With events turned off, KubeSpawner's steps end at once, and ours go on alone.
    next_step: asyncio.Future[Step | None] | None = asyncio.ensure_future(anext(steps, None))
    told, percent, visible, patience = 0, 0, None, BURST_SECONDS
    try:
        while next_step or (may_linger and journal.timeline):
            if next_step is None:
                await asyncio.sleep(patience)
            elif (await asyncio.wait([next_step], timeout=patience))[0]:
                step, next_step, patience = next_step.result(), None, BURST_SECONDS
                if step is not None:
                    percent, visible = step.get("progress", percent), None
                    yield step
                    next_step = asyncio.ensure_future(anext(steps, None))
                    continue
            patience = LOOK_SECONDS
            if timeline := journal.timeline:
                lines, told = timeline.lines[told:], len(timeline.lines)
                visible = lines[-1] if lines else visible
                if timeline.current and timeline.current != visible:
                    lines.append(timeline.current)
                    visible = timeline.current
                for line in lines:
                    yield {"progress": percent, "message": line}
    finally:
        if next_step and next_step.cancel():
            await asyncio.wait([next_step])
