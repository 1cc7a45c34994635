"""The real scheduler and the real controller of volume claims, for nodes that have no kubelet."""

from contextlib import ExitStack

from .binaries import program
from .client import write_kubeconfig
from .control_plane import ControlPlane
from .processes import Process, scratch_dir
from .service import Service


class Scheduler(Service):
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane

    def add_node(self, name: str, cpus: int) -> None:
        client, room = self._plane.client, {"cpu": str(cpus), "memory": "64Gi", "pods": "110"}
        node = {"metadata": {"name": name}, "status": {"capacity": room, "allocatable": room}}
        client.post("/api/v1/nodes", {"apiVersion": "v1", "kind": "Node", **node})
        # A node is born with a taint, which no controller here would lift.
        client.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})

    def _start(self, cleanup: ExitStack) -> None:
        plane, folder = self._plane, cleanup.enter_context(scratch_dir("scheduler"))
        kubeconfig = write_kubeconfig(folder / "kubeconfig", plane.url, plane.token, plane.ca_file)
        flags = [f"--kubeconfig={kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        for name, own_flags in {
            "kube-scheduler": [],
            "kube-controller-manager": ["--controllers=persistentvolume-binder-controller"],
        }.items():
            command = [program(name, plane.kubernetes), *flags, *own_flags]
            cleanup.enter_context(Process(name, command, folder / f"{name}.log"))
