"""Wait for a pod. The watch wakes us; a GET now and then keeps it honest."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from ..errors import ReflectorError
from ..watch.checker import Absent, Answer
from ..watch.failures import printable
from ..watch.protocol import Object
from ..watch.selector import unmet_labels
from .liveness import saw_deletion
from .reflectors import ResumingPodReflector


class PodLost(ReflectorError):
    """The pod will never be ready."""


async def look_at_pod(
    reflector: ResumingPodReflector, key: str, deadline: float
) -> AsyncGenerator[tuple[Object | None, Answer], None]:
    """Yield the cached pod whenever there is news, with a GET's answer if one just came."""
    driver, intervals = reflector._driver, reflector._checker.intervals()
    interval = next(intervals)
    asking: asyncio.Task[Answer] | None = None
    with driver.hurry(), driver.changes.listen(key) as news:
        while (remaining := deadline - time.monotonic()) > 0:
            reflector._require_running()
            answer: Answer = Absent.UNKNOWN
            if asking and asking.done():
                answer, asking = answer if asking.cancelled() else asking.result(), None
            was_cached = key in reflector.pods
            yield reflector.pods.get(key), answer

            heard = await news.wait(min(interval, remaining))
            vanished = was_cached and key not in reflector.pods
            # The GET runs beside us, so that a slow one cannot delay what the watch brings.
            if not asking and (not heard or (vanished and key not in driver.store.deletions)):
                asking, interval = reflector._checker.check(key), next(intervals)
                asking.add_done_callback(lambda _: news.tell())


async def wait_for_pod(
    reflector: ResumingPodReflector,
    key: str,
    uid: str,
    condition: Callable[[Object], bool],
    deadline: float,
) -> bool:
    """Wait until the cache has our own pod, and `condition` holds. False means too late."""
    async with aclosing(look_at_pod(reflector, key, deadline)) as looks:
        async for cached, answer in looks:
            if cached and cached["metadata"]["uid"] == uid:
                _require_viable(cached)
                if condition(cached):
                    return True
            elif saw_deletion(reflector, key, uid):
                raise PodLost("was deleted")

            if answer is Absent.GONE:
                raise PodLost("was deleted")
            if not isinstance(answer, Absent):
                if answer["metadata"]["uid"] != uid:
                    raise PodLost("was replaced by another of the same name")
                _require_viable(answer)
                if unmet := unmet_labels(reflector.labels, answer["metadata"].get("labels") or {}):
                    raise PodLost(f"lost the label {', '.join(unmet)}")
                selector = reflector._driver.source.resource.selector
                if answer["status"].get("phase") == "Running" and not selector.matches(answer):
                    raise PodLost(f"did not match the fields {reflector.field_selector}")
    return False


def _require_viable(pod: Object) -> None:
    status = pod.get("status", {})
    if "deletionTimestamp" in pod["metadata"]:
        raise PodLost("was deleted")
    if status.get("phase") in ("Failed", "Succeeded"):
        why = ": ".join(filter(None, [status.get("reason"), status.get("message")]))
        detail = f" ({printable(why)})" if why else ""
        raise PodLost(f"ended in phase {status['phase']}{detail}")
