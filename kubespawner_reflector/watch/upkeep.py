"""Local expiry, for kinds whose deletions a resumed watch can miss."""

from __future__ import annotations

import asyncio
import time

from .driver import Driver
from .waiting import Pacer

SWEEPS_PER_LIFETIME = 10


async def expire_entries(driver: Driver, lifetime: float) -> None:
    """Go by when we last saw an object change: its own timestamps may be missing or skewed."""
    while True:
        await asyncio.sleep(lifetime / SWEEPS_PER_LIFETIME)
        unchanged_since = time.monotonic() - lifetime
        pacer = Pacer()
        for key in list(driver.store.table.entries):
            driver.changes.publish(driver.store.expire(key, unchanged_since))
            await pacer.pace()
