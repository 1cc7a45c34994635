"""Run each case on a cluster with real nodes, and save what happens in sandbox/recordings."""

import argparse
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .. import recording
from ..client import ApiError
from ..objects import Object
from ..pod_status import NODE
from .cases import CASES, LOST_NODE, REBOOTED_NODE
from .cluster import Cluster, pod_name
from .options import add_flags, read_flags

# A story's last words, such as a second status or an event, can come this much after its end.
AFTERMATH_SECONDS = 5
STATUS_NOISE = {
    *("allocatedResources", "containerID", "hostIP", "hostIPs", "imageID", "lastProbeTime"),
    *("observedGeneration", "podIPs", "qosClass", "resources", "user", "volumeMounts"),
}
EVENT_NOISE = ("apiVersion", "kind", "reportingInstance")
POD_METADATA = ("creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")
POD_SPEC = ("restartPolicy", "terminationGracePeriodSeconds", "nodeName", "schedulingGates")


def _only(obj: Object, *keys: str) -> Object:
    return {key: obj[key] for key in keys if key in obj}


def _without_noise(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_noise(v) for k, v in value.items() if k not in STATUS_NOISE}
    return [_without_noise(item) for item in value] if isinstance(value, list) else value


def _cut_down(step: Object) -> Object:
    match step:
        case {"pod": pod}:
            spec = _only(pod["spec"], *POD_SPEC)
            for kind in sorted({"containers", "initContainers"} & set(pod["spec"])):
                spec[kind] = [_only(c, "name", "image", "restartPolicy") for c in pod["spec"][kind]]
            if claims := [v for v in pod["spec"]["volumes"] if "persistentVolumeClaim" in v]:
                spec["volumes"] = claims
            if pod["spec"]["schedulerName"] != "default-scheduler":
                spec["schedulerName"] = pod["spec"]["schedulerName"]
            metadata, status = _only(pod["metadata"], *POD_METADATA), _without_noise(pod["status"])
            return {"pod": {"metadata": metadata, "spec": spec, "status": status}}
        case {"event": event}:
            about = event["involvedObject"]
            return {
                "event": {
                    **{k: v for k, v in event.items() if v and k not in EVENT_NOISE},
                    "metadata": _only(event["metadata"], "name"),
                    "involvedObject": _only(about, "uid", "fieldPath")
                    if about["kind"] == "Pod"
                    else _only(about, "kind"),
                }
            }
    return _only(step, "action", "gone")


def to_recording(cluster: Cluster, name: str) -> list[Object]:
    """The case's steps, without repeats, and with plain words for what names this cluster."""
    history = cluster.history.of(pod_name(name))
    pods = [step["pod"] for step in history if "pod" in step]
    stand_ins = {
        cluster.namespace: "NAMESPACE",
        pod_name(name): "POD_NAME",
        pods[0]["metadata"]["uid"]: "POD_UID",
        cluster.options.image: "busybox",
        pods[-1]["spec"].get("nodeName", NODE): NODE,
    }
    steps, last_pod = [], None
    for step in history:
        text = json.dumps(_cut_down(step))
        if text == last_pod:
            continue
        if "pod" in step:
            last_pod = text
        for real, stand_in in stand_ins.items():
            text = text.replace(real, stand_in)
        steps.append({"at": round(step["at"] - history[0]["at"], 1), **json.loads(text)})
    return steps


def finish(cluster: Cluster, name: str) -> None:
    cluster.act(name)
    cluster.wait_until(name, CASES[name].until)
    time.sleep(AFTERMATH_SECONDS)
    steps = to_recording(cluster, name)
    recording.save(name, steps)
    lines = [f"{step['at']:7.1f}  {recording.describe(step)}" for step in steps]
    print("\n".join([name, *lines, ""]), flush=True)
    if pod := cluster.pod(name):
        cluster.delete(pod)


def start(cluster: Cluster, names: Iterable[str]) -> None:
    for name in names:
        cluster.create_pod(name)
        cluster.wait_until(name, "Ready")


def record(cluster: Cluster, wanted: list[str]) -> None:
    plain = [name for name in wanted if name not in LOST_NODE | REBOOTED_NODE]
    for name in plain:
        cluster.create_pod(name)
    side_by_side(lambda name: finish(cluster, name), plain)

    if wants(wanted, LOST_NODE, cluster.options.stop_node, "--stop-node and --start-node"):
        start(cluster, LOST_NODE)
        with cluster.node_stopped():
            cluster.wait_until("node_lost", "deleting")
            time.sleep(AFTERMATH_SECONDS)
        side_by_side(lambda name: finish(cluster, name), LOST_NODE)

    if wants(wanted, REBOOTED_NODE, cluster.options.reboot_node, "--reboot-node"):
        start(cluster, REBOOTED_NODE)
        cluster.reboot_node()
        side_by_side(lambda name: finish(cluster, name), REBOOTED_NODE)


def side_by_side(function: Callable[[str], None], names: Iterable[str]) -> None:
    # Not `with`, which would make Ctrl-C wait for every case before the clean-up.
    list(ThreadPoolExecutor(len(CASES)).map(function, names))


def wants(wanted: list[str], cases: Iterable[str], command: str | None, flags: str) -> bool:
    names = [name for name in cases if name in wanted]
    if names and not command:
        print(f"Left out for want of {flags}: {', '.join(names)}")
    return bool(names and command)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make recordings ARGS=...", description=__doc__)
    add_flags(parser.add_argument)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    flags = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        with Cluster(read_flags(flags)) as cluster:
            record(cluster, flags.only)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (ApiError, OSError, RuntimeError, ValueError, subprocess.SubprocessError) as error:
        sys.exit(f"Recording failed: {error}")


if __name__ == "__main__":
    main()
