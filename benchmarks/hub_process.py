"""Run a stand-in Hub in a process of its own, and call its methods from outside."""

from contextlib import ExitStack
from multiprocessing.connection import Client, Connection
from pathlib import Path
from sys import executable
from typing import Any

from sandbox.processes import Process, scratch_dir
from sandbox.service import Service

from .cluster import Cluster

STOCK, PLUGIN = "Stock", "Plugin"
USER_NAMESPACES = {"KubeSpawner": {"enable_user_namespaces": True}}
#: Each spawner's config for each scope. Stock watches by namespace only without user namespaces.
SCOPES = {
    "cluster": {STOCK: USER_NAMESPACES, PLUGIN: USER_NAMESPACES},
    "namespace": {
        STOCK: {},
        PLUGIN: USER_NAMESPACES | {"ResumingReflector": {"watch_scope": "namespace"}},
    },
}
IMPORT_PATH = str(Path(__file__).parent.parent)


class HubProcess(Service):
    """`config` is the Hub's, by section. Without a `url` it talks straight to the API server."""

    _connection: Connection

    def __init__(
        self, cluster: Cluster, spawner: str, config: dict[str, Any], url: str | None = None
    ) -> None:
        self._cluster = cluster
        self._setup = {"is_plugin": spawner == PLUGIN, "config": config}
        self._url = url

    @property
    def pid(self) -> int:
        return self._process.pid

    def call(self, method: str, **arguments: Any) -> Any:
        """Await a method of `benchmarks.hub.Hub` there, and return its result."""
        try:
            self._connection.send((method, arguments))
            return self._connection.recv()
        except (EOFError, ConnectionError):
            tail = "\n".join(self._process.log().splitlines()[-40:])
            raise RuntimeError(f"The Hub exited during {method}. Its log ends:\n{tail}") from None

    def _start(self, cleanup: ExitStack) -> None:
        folder = cleanup.enter_context(scratch_dir("hub"))
        kubeconfig = self._cluster.write_hub_kubeconfig(folder, self._url)
        env = {"KUBECONFIG": str(kubeconfig), "PYTHONPATH": IMPORT_PATH}
        address = folder / "socket"
        command = [executable, "-m", "benchmarks.hub_main", address]
        self._process = Process("the Hub", command, folder / "hub.log", env)
        cleanup.enter_context(self._process).wait_until(lambda: self._connect(address))
        cleanup.callback(self._connection.close)
        self.call("configure", **self._setup)

    def _connect(self, address: Path) -> bool:
        try:
            self._connection = Client(str(address))
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        return True
