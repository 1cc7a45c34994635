"""Minimal valid Kubernetes objects, and where they live in the API."""

import secrets
import time
from typing import Any

Object = dict[str, Any]


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def pod(
    namespace: str,
    name: str,
    labels: dict[str, str] | None = None,
    annotations: dict[str, str] | None = None,
) -> Object:
    """A user's pod. `labels` replace the default, which is the label that KubeSpawner selects."""
    metadata = {
        "namespace": namespace,
        "name": name,
        "labels": {"component": "singleuser-server"} if labels is None else dict(labels),
        "annotations": dict(annotations or {}),
    }
    container = {
        "name": "notebook",
        "image": "singleuser",
        "imagePullPolicy": "Never",  # On a real node, it must not ask a registry for that name.
        "ports": [{"name": "notebook-port", "containerPort": 8888}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"containers": [container]},
    }


def event(
    pod: Object, message: str, *, type: str = "Normal", reason: str = "Testing", **overrides: Any
) -> Object:
    """An event about `pod`, or a claim. `overrides` set top-level keys, and None drops one."""
    metadata = pod["metadata"]
    identity = {key: metadata[key] for key in ("namespace", "name", "uid") if key in metadata}
    # As with a kubelet's events, names sort by age, so a list returns them in order.
    name = f"{metadata['name']}.{time.time_ns():x}{secrets.token_hex(2)}"
    fields = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": metadata["namespace"], "name": name},
        "involvedObject": {"apiVersion": "v1", "kind": pod.get("kind", "Pod"), **identity},
        "type": type,
        "reason": reason,
        "message": message,
        "source": {"component": "sandbox"},
        "count": 1,
        "firstTimestamp": now(),
        "lastTimestamp": now(),
        **overrides,
    }
    return {key: value for key, value in fields.items() if value is not None}


def collection_path(obj: Object) -> str:
    version, kind = obj["apiVersion"], obj["kind"].lower()
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    namespace = obj["metadata"].get("namespace")
    # Some charts give cluster-wide objects a namespace, which the server ignores.
    scope = f"/namespaces/{namespace}" if namespace and not kind.startswith("cluster") else ""
    return f"{root}{scope}/{_plural(kind)}"


def object_path(obj: Object) -> str:
    return f"{collection_path(obj)}/{obj['metadata']['name']}"


def _plural(kind: str) -> str:
    if kind.endswith("y"):
        return kind[:-1] + "ies"
    return kind + ("es" if kind.endswith("s") else "s")
