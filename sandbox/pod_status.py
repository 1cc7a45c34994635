"""The writes with which a scheduler and a kubelet move a pod through its life.

Each returns the updated pod, and fails if the name now belongs to a pod with another uid.
"""

from .client import Client
from .objects import Object, now

NODE = "sandbox-node"


def pod_path(pod: Object) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


def bind(client: Client, pod: Object, node: str = NODE) -> Object:
    """Put the pod on a node. Only then does its deletion have a grace period."""
    binding = {"metadata": _identity(pod), "target": {"kind": "Node", "name": node}}
    client.post(f"{pod_path(pod)}/binding", binding)
    return client.get(pod_path(pod))


def evict(client: Client, pod: Object) -> None:
    """Ask the API server to evict the pod, as `kubectl drain` does. A kubelet does the rest."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": _identity(pod)}
    client.post(f"{pod_path(pod)}/eviction", eviction)


def set_running(client: Client, pod: Object, ip: str = "127.0.0.1") -> Object:
    return _patch_status(
        client,
        pod,
        phase="Running",
        podIP=ip,
        podIPs=[{"ip": ip}],
        startTime=now(),
        **_containers(pod, {"running": {"startedAt": now()}}),
    )


def set_failed(client: Client, pod: Object, reason: str, message: str) -> Object:
    """Fail the pod as a whole, as an eviction does. Its containers' statuses stay as they were."""
    return _patch_status(client, pod, phase="Failed", reason=reason, message=message)


def set_terminated(client: Client, pod: Object, exit_code: int) -> Object:
    """End the pod's containers for good."""
    phase, reason = ("Failed", "Error") if exit_code else ("Succeeded", "Completed")
    state = {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": now()}}
    return _patch_status(client, pod, phase=phase, **_containers(pod, state))


def _containers(pod: Object, state: Object) -> Object:
    ready = "running" in state
    return {
        "conditions": [
            {"type": kind, "status": str(holds), "lastTransitionTime": now()}
            for kind, holds in [
                ("PodScheduled", True),
                ("Initialized", True),
                ("ContainersReady", ready),
                ("Ready", ready),
            ]
        ],
        "containerStatuses": [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": container["image"],
                "ready": ready,
                "started": ready,
                "restartCount": 0,
                "state": state,
            }
            for container in pod["spec"]["containers"]
        ],
    }


def _identity(pod: Object) -> Object:
    return {key: pod["metadata"][key] for key in ("name", "uid") if key in pod["metadata"]}


def _patch_status(client: Client, pod: Object, **status: object) -> Object:
    return client.patch(f"{pod_path(pod)}/status", {"metadata": _identity(pod), "status": status})
