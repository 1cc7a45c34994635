"""Create a pod, and know it for our own even if the answer is lost."""

from __future__ import annotations

import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from ...pods.reasons import Reason, Why
from ...pods.text import safe_text
from ...watch import Engine, Object, Status, unmet_labels
from ..upstream import view
from ..upstream.spawn_errors import SpawnFailed
from .requests import RIGHTS_SECONDS, Retries
from .server import Server

#: Holds a random value, which tells the pod of this request from an earlier one of its name.
REQUEST_ID = "kubespawner-reflector/request-id"
ATTEMPTS_AT_RIGHTS = 4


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
        server.note_creation(f"{metadata['namespace']}/{metadata['name']}", metadata["uid"])
        return True

    return bool(await retries.run(lambda t: create(annotated, t), timeout, has_worked=is_ours))


async def require_followable(server: Server, labels: dict[str, str]) -> None:
    """Don't create a server's pod that we could not follow."""
    for _ in range(ATTEMPTS_AT_RIGHTS):
        engine = await server.engine()  # each call may fall back to the namespace's own reflector
        if await _proves_usable(engine) and engine is server.cache():
            break
    else:
        why = Why(Reason.REFUSED, safe_text(engine.status.problem or "", limit=800))
        raise SpawnFailed(why, server.give_up(why))
    if unmet := unmet_labels(engine.resource.selector.labels, labels):
        why = Why(
            Reason.UNSELECTED,
            f"Pod {server.key} would lack the label {', '.join(unmet)}, so the pod reflector would "
            "never see it. Add that to c.KubeSpawner.extra_labels, or correct "
            "c.ResumingPodReflector.labels.",
        )
        raise SpawnFailed(why, server.give_up(why))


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
