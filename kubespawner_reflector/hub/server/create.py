"""Create a pod, and know it for our own even if the answer is lost."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from ...pods.reasons import Reason, Why
from ...pods.text import safe_text
from ...runtime import shared
from ...watch import Engine, Object, Status, unmet_labels
from ..pool import Pool
from ..upstream import view
from ..upstream.spawn_errors import SpawnFailed
from .caches import cache_of, started_pod_cache
from .requests import RIGHTS_SECONDS, Retries
from .server import Server
from .words import message_for_user

#: Holds a random value, which tells the pod of this request from an earlier one of its name.
REQUEST_ID = "kubespawner-reflector/request-id"
ATTEMPTS_AT_RIGHTS = 4


def note_creation(server: Server, key: str, uid: str | None) -> None:
    """Without a uid, a pod is about to be made. That voids what was decided about its name."""
    if uid is None:
        shared(Pool).creations.tell(key)
    if key == server.key:  # a site may make other pods
        server.pod_requested()
        if uid:
            server.pod_identified(uid)


async def create_pod(
    server: Server,
    retries: Retries,
    manifest: Any,
    create: Callable[[Any, int], Awaitable[bool]],
    timeout: int,
) -> bool:
    request_id = secrets.token_hex(8)
    annotated = view.with_annotation(manifest, REQUEST_ID, request_id)

    def is_ours(pod: Object) -> bool:
        metadata = pod["metadata"]
        if metadata.get("annotations", {}).get(REQUEST_ID) != request_id:
            return False
        note_creation(server, f"{metadata['namespace']}/{metadata['name']}", metadata["uid"])
        return True

    return bool(await retries.run(lambda t: create(annotated, t), timeout, has_worked=is_ours))


async def require_followable(server: Server, labels: dict[str, str]) -> None:
    """Don't create a server's pod that we could not follow."""
    for _ in range(ATTEMPTS_AT_RIGHTS):
        engine = await started_pod_cache(
            server
        )  # each call may fall back to the namespace's own reflector
        if await _proves_usable(engine) and engine is cache_of(server, "pods"):
            break
    else:
        why = Why(Reason.REFUSED, safe_text(engine.status.problem or ""))
        raise SpawnFailed(why, message_for_user(server.spawner, why))
    if unmet := unmet_labels(engine.resource.selector.labels, labels):
        why = Why(
            Reason.UNSELECTED,
            f"Pod {server.key} would lack the label {', '.join(unmet)}, so the pod reflector would "
            "never see it. Add that to c.KubeSpawner.extra_labels, or correct "
            "c.ResumingPodReflector.labels.",
        )
        raise SpawnFailed(why, message_for_user(server.spawner, why))


async def _proves_usable(engine: Engine) -> bool:
    """Wait until it has tried a watch or is refused anew, and say whether it has the rights.

    A list that is slow or fails is no obstacle, since the pod can be followed with GETs.
    """
    failures = engine.status.failure_count

    def is_decided(status: Status) -> bool:
        if status.refusal:
            return status.failure_count > failures
        return status.has_watched or status.failure is not None

    await engine.until(is_decided, RIGHTS_SECONDS)
    return not engine.status.refusal or engine.status.is_in_outage
