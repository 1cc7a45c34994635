"""Wait for a pod. The watch wakes us; a GET now and then keeps it honest."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import aclosing

from ..errors import ReflectorError
from ..kinds import ResumingPodReflector
from ..watch import Absent, Object, printable, unmet_labels


class PodLost(ReflectorError):
    """The pod will never be ready."""


async def wait_for_pod(
    reflector: ResumingPodReflector,
    key: str,
    uid: str,
    condition: Callable[[Object], bool],
    deadline: float,
) -> bool:
    """Wait until the cache has our own pod, and `condition` holds. False means too late."""
    async with aclosing(reflector.engine.follow(key, deadline - time.monotonic())) as looks:
        async for cached, answer in looks:
            if cached and cached["metadata"]["uid"] == uid:
                _require_viable(cached)
                if condition(cached):
                    return True
            elif reflector.engine.saw_deleted(key, uid):
                raise PodLost("was deleted")

            if answer is Absent.GONE:
                raise PodLost("was deleted")
            if not isinstance(answer, Absent):
                if answer["metadata"]["uid"] != uid:
                    raise PodLost("was replaced by another of the same name")
                _require_viable(answer)
                if unmet := unmet_labels(reflector.labels, answer["metadata"].get("labels") or {}):
                    raise PodLost(f"lost the label {', '.join(unmet)}")
                selector = reflector.engine.resource.selector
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
