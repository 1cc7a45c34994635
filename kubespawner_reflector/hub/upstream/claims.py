"""The ways in which KubeSpawner 7.1 loses a user's home, or track of it."""

from __future__ import annotations

import asyncio
from string import Formatter
from typing import Any

from kubernetes_asyncio.client import ApiException

# Any other field of a template tells users apart, or is a site's own and may do so.
_SAME_FOR_ALL_USERS = {"hubnamespace", "namespace"} | {
    f"{spelling}servername" for spelling in ("", "safe_", "escaped_", "unescaped_")
}


def is_everybodys(spawner: Any) -> bool:
    """It deletes a claim together with its user, even one that holds the homes of all."""
    templates = [spawner.pvc_name_template]
    if spawner.enable_user_namespaces:
        templates.append(spawner.user_namespace_template)
    fields = {field for text in templates for _, field, _, _ in Formatter().parse(text) if field}
    return fields <= _SAME_FOR_ALL_USERS


def is_remembered(spawner: Any) -> bool:
    return bool(getattr(spawner, "_pvc_exists", False))


async def forget_if_deleted(spawner: Any, timeout: float) -> None:
    """It never makes a claim that it remembers, though an admin may have deleted that."""
    reading = spawner.api.read_namespaced_persistent_volume_claim(
        spawner.pvc_name, spawner.namespace
    )
    try:
        await asyncio.wait_for(reading, timeout)
    except ApiException as error:
        spawner._pvc_exists = error.status != 404


def may_have_old_name(spawner: Any) -> bool:
    """It looks for a claim under its old name only at a start, and if the state has no version."""
    is_from_version_6 = getattr(spawner, "_state_kubespawner_version", None) == "unknown"
    return is_from_version_6 and not is_remembered(spawner)


def note_start(spawner: Any) -> None:
    if may_have_old_name(spawner):  # it has looked, or has no use for a claim
        spawner._state_kubespawner_version = None
