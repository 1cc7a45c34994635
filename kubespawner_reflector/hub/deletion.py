"""Delete a pod and see it gone."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

from ..watch.backoff import Backoff
from ..watch.transport import failure_of
from .pod_waits import wait_until_gone
from .reflectors import ResumingPodReflector


async def delete_pod(spawner: Any, key: str, delete: Callable[[], Awaitable[bool]]) -> bool:
    """Run KubeSpawner's `delete`, and then wait, so that its first look at the cache succeeds."""
    reflector: ResumingPodReflector = await spawner._start_watching_pods()
    cached = reflector._store.get(key)
    await _delete_despite_outage(spawner, reflector, key, delete)

    reflector = await spawner._start_watching_pods()
    reflector._checker.forget(key)
    uid = cached.uid if cached else spawner._pod_uid
    if not await wait_until_gone(reflector, key, uid, time.monotonic() + spawner.start_timeout):
        raise asyncio.TimeoutError(
            f"pod {key} did not disappear in {spawner.start_timeout} seconds!"
        )
    return True


async def _delete_despite_outage(
    spawner: Any, reflector: ResumingPodReflector, key: str, delete: Callable[[], Awaitable[bool]]
) -> None:
    """JupyterHub forgets a server even if `stop()` raises, which would leave the pod behind."""
    patience = max(spawner.start_timeout, spawner.k8s_api_request_retry_timeout)
    deadline = time.monotonic() + patience
    backoff = Backoff(
        reflector.backoff_initial_seconds, reflector.backoff_max_seconds / 3, random.Random()
    )
    while True:
        try:
            if await delete():
                return
            why, retry_after = "no answer in time", 0.0
        except Exception as error:
            failure = failure_of(error)
            if failure is None or failure.needs_operator:
                raise
            why, retry_after = failure.message, failure.retry_after
        now = time.monotonic()
        if now + retry_after >= deadline:
            raise asyncio.TimeoutError(
                f"Could not delete pod {key} in {patience} seconds ({why}). It may still be "
                "running, until it is deleted by hand or its server is next started."
            )
        await asyncio.sleep(retry_after + backoff.next_delay(now))
