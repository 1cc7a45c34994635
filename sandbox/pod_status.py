"""The writes with which a scheduler and a kubelet move a pod through its life.

Each fails if the name now belongs to a pod with another uid. The setters return the updated pod.
"""

from collections.abc import Callable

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


def remove(client: Client, pod: Object) -> Object:
    """End a deletion, as a kubelet does once the containers have stopped."""
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
    return client.delete(pod_path(pod), options)


def set_creating(client: Client, pod: Object) -> Object:
    """Say that the kubelet has begun, unless the pod has changed since `pod` was read."""
    if pod["spec"].get("initContainers"):
        waiting = {"waiting": {"reason": "PodInitializing"}}
    else:
        waiting = {"waiting": {"reason": "ContainerCreating"}}
    status = {"startTime": now(), **_containers(pod, waiting, init_state=waiting)}
    metadata = {"resourceVersion": pod["metadata"]["resourceVersion"]}
    return client.patch(f"{pod_path(pod)}/status", {"metadata": metadata, "status": status})


def set_running(client: Client, pod: Object, ip: str = "127.0.0.1") -> Object:
    return patch_status(
        client,
        pod,
        phase="Running",
        podIP=ip,
        podIPs=[{"ip": ip}],
        startTime=now(),
        **_containers(pod, _running(), init_state=_terminated(0)),
    )


def set_failed(client: Client, pod: Object, reason: str, message: str) -> Object:
    """Fail the pod as a whole, as an eviction does, and end any containers that it has."""
    has_containers = client.get(pod_path(pod))["status"].get("containerStatuses")
    ended = _containers(pod, _terminated(137)) if has_containers else {}
    return patch_status(client, pod, phase="Failed", reason=reason, message=message, **ended)


def set_terminated(client: Client, pod: Object, exit_code: int) -> Object:
    """End the pod's containers for good."""
    phase = "Failed" if exit_code else "Succeeded"
    return patch_status(client, pod, phase=phase, **_containers(pod, _terminated(exit_code)))


def set_stopped(client: Client, pod: Object, exit_code: int) -> Object:
    """End a pod that is being deleted. `exit_code` is for containers that are running."""
    pod = client.get(pod_path(pod)) | {"metadata": pod["metadata"]}
    if pod["status"]["phase"] == "Pending":
        unknown = _terminated(137, "ContainerStatusUnknown")
        return patch_status(client, pod, phase="Failed", **_containers(pod, unknown))
    return set_terminated(client, pod, exit_code) if pod["status"]["phase"] == "Running" else pod


def set_exited(client: Client, pod: Object, exit_code: int, reason: str | None = None) -> Object:
    """End the first container of a running pod, which stays Running."""

    def change(container: Object) -> Object:
        state = _terminated(exit_code, reason)
        state["terminated"] |= container["state"].get("running", {})  # When it started.
        return {"state": state}

    return _change_first_container(client, pod, change)


def set_backing_off(client: Client, pod: Object) -> Object:
    """After `set_exited`, put off the restart."""
    waiting = {"reason": "CrashLoopBackOff", "message": "back-off restarting failed container"}
    return _change_first_container(
        client, pod, lambda c: {"state": {"waiting": waiting}, "lastState": _last_end(c)}
    )


def set_restarted(client: Client, pod: Object) -> Object:
    """After `set_exited` or `set_backing_off`, run the container again."""

    def change(container: Object) -> Object:
        restarts = container["restartCount"] + 1
        return {"state": _running(), "lastState": _last_end(container), "restartCount": restarts}

    return _change_first_container(client, pod, change)


def patch_status(client: Client, pod: Object, **status: object) -> Object:
    return client.patch(f"{pod_path(pod)}/status", {"metadata": _identity(pod), "status": status})


def _running() -> Object:
    return {"running": {"startedAt": now()}}


def _terminated(exit_code: int, reason: str | None = None) -> Object:
    reason = reason or ("Error" if exit_code else "Completed")
    return {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": now()}}


def _last_end(container: Object) -> Object:
    return container["state"] if "terminated" in container["state"] else container["lastState"]


def _change_first_container(
    client: Client, pod: Object, change: Callable[[Object], Object]
) -> Object:
    current = client.get(pod_path(pod))
    first, *others = current["status"]["containerStatuses"]
    first |= change(first)
    first["ready"] = first["started"] = ready = "running" in first["state"]
    conditions = _conditions(current, ready)
    return patch_status(client, pod, containerStatuses=[first, *others], conditions=conditions)


def _containers(pod: Object, state: Object, init_state: Object | None = None) -> Object:
    """The status of a pod whose containers are all in one state."""
    ready = "running" in state
    known = {c["name"]: c for c in pod.get("status", {}).get("containerStatuses", [])}

    def statuses(kind: str, state: Object) -> list[Object]:
        return [
            {
                "name": container["name"],
                "image": container["image"],
                "imageID": container["image"],
                "restartCount": 0,
                **known.get(container["name"], {}),
                "ready": ready,
                "started": "running" in state,
                "state": state,
            }
            for container in pod["spec"].get(kind, [])
        ]

    status = {
        "conditions": _conditions(pod, ready),
        "containerStatuses": statuses("containers", state),
    }
    if init_state:
        status["initContainerStatuses"] = statuses("initContainers", init_state)
    return status


def _conditions(pod: Object, ready: bool) -> list[Object]:
    """Those that others have set, such as DisruptionTarget, stay."""
    ours = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    return [c for c in pod.get("status", {}).get("conditions", []) if c["type"] not in ours] + [
        {"type": kind, "status": str(holds), "lastTransitionTime": now()}
        for kind, holds in ours.items()
    ]


def _identity(pod: Object) -> Object:
    return {key: pod["metadata"][key] for key in ("name", "uid") if key in pod["metadata"]}
