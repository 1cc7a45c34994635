"""The RBAC objects that grant some rights."""

from __future__ import annotations

import hashlib
from typing import Any

from .rights import Right, verbs_by_resource
from .scope import account_namespace

_GROUP = "rbac.authorization.k8s.io"


def manifests(rights: list[Right], username: str) -> list[dict[str, Any]]:
    objects: list[dict[str, Any]] = []
    for namespace in dict.fromkeys(right.namespace for right in rights):
        verbs = verbs_by_resource(right for right in rights if right.namespace == namespace)
        # Named by content, so that applying a later report does not undo an earlier one.
        digest = hashlib.sha256(repr((username, verbs)).encode()).hexdigest()
        name = f"kubespawner-reflector-{digest[:8]}"
        kind = "Role" if namespace else "ClusterRole"
        rules = [{"apiGroups": [""], "resources": [r], "verbs": v} for r, v in verbs.items()]
        objects += [
            _header(kind, name, namespace) | {"rules": rules},
            _header(f"{kind}Binding", name, namespace)
            | {
                "roleRef": {"apiGroup": _GROUP, "kind": kind, "name": name},
                "subjects": [_subject(username)],
            },
        ]
    return objects


def _header(kind: str, name: str, namespace: str | None) -> dict[str, Any]:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": f"{_GROUP}/v1", "kind": kind, "metadata": metadata}


def _subject(username: str) -> dict[str, str]:
    if namespace := account_namespace(username):
        return {"kind": "ServiceAccount", "namespace": namespace, "name": username.split(":")[-1]}
    return {"apiGroup": _GROUP, "kind": "User", "name": username}
