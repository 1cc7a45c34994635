"""Is a server's pod alive? The cache may say yes, but only the API server may say no."""

from __future__ import annotations

from ..kinds import ResumingPodReflector
from ..watch import Absent, Answer, Object

# What KubeSpawner reports for a pod that is gone.
GONE = 1


def exit_status(pod: Object) -> int | None:
    """What KubeSpawner's `poll()` makes of a pod, except that only an ended pod counts as such."""
    status = pod.get("status", {})
    if status.get("phase") == "Pending":
        return None
    if status.get("containerStatuses") is None:
        return GONE if status.get("phase") in ("Failed", "Succeeded") else None
    for container in status["containerStatuses"]:
        if container["name"] == "notebook" and "terminated" in container["state"]:
            return int(container["state"]["terminated"]["exitCode"])
    return None


async def confirm(reflector: ResumingPodReflector, key: str, uid: str | None) -> Answer:
    """The truth about a pod that the cache lacks or shows as ended. `uid` is the one we knew."""
    if reflector.is_fresh and reflector.engine.saw_deleted(key, uid):
        return Absent.GONE
    return await reflector.engine.confirm(key)
