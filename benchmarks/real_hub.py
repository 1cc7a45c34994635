"""A real JupyterHub whose database says that the seed's servers run."""

import json
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager

import kubespawner
import urllib3
from jupyterhub import orm
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from sandbox import objects
from sandbox.hub import Hub
from sandbox.processes import LOOPBACK
from sandbox.user_server import StubServers

from .cluster import Cluster
from .hub_process import PLUGIN, STOCK
from .pacing import Call, at_rate
from .population import Server
from .report import Figures, progress
from .usage import allow_many_sockets, cpu_seconds

_ENABLE = "import kubespawner_reflector; kubespawner_reflector.enable(c)"
VARIANTS = {STOCK: "", PLUGIN: _ENABLE}

# KubeSpawner reads it from the pod.
PORT = 8888
# The Hub tests its own event loop this often, and can log any lateness of as much again.
STALL_RESOLUTION = 0.05
# Zero to JupyterHub's defaults, where the sandbox's Hub does not have them already.
CONFIG = f"""\
c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
c.JupyterHub.last_activity_interval = 60
c.JupyterHub.concurrent_spawn_limit = 64
c.Spawner.consecutive_failure_limit = 5
c.Spawner.start_timeout = 300
c.KubeSpawner.storage_pvc_ensure = True
c.KubeSpawner.storage_capacity = "10Gi"

c.KubeSpawner.namespace = {Server(0, namespaces=1).namespace!r}
c.PeriodicMetricsCollector.event_loop_interval_log_threshold = {STALL_RESOLUTION}

def use_the_first_stub(spawner):
    spawner.get_pod_url = lambda *_: "http://{Server(0).ip}:{PORT}"

c.Spawner.pre_spawn_hook = use_the_first_stub
"""
START_PATIENCE = 600
# As jupyterhub-singleuser, by default.
REPORT_SECONDS = 300


class RealHub(Hub):
    """It is entered shut down. Its proxy outlives a restart, as with the chart."""

    def __init__(self, cluster: Cluster) -> None:
        self.servers = [Server(index, namespaces=1) for index in range(cluster.pods)]
        super().__init__(cluster.write_hub_kubeconfig(cluster.folder), CONFIG)

    def _start(self, cleanup: ExitStack) -> None:
        allow_many_sockets()
        stubs = cleanup.enter_context(StubServers())
        for server in self.servers:
            stubs.listen(server.ip, PORT)
        super()._start(cleanup)
        self._settings = json.loads((self.directory / "sandbox.json").read_text())
        self._config_file = self.directory / "jupyterhub_config.py"
        self._common_config = self._config_file.read_text()
        self._db_file = self.directory / "jupyterhub.sqlite"
        self._http = cleanup.enter_context(urllib3.PoolManager(retries=False, maxsize=256))
        self.shut_down()
        progress(f"  adding {len(self.servers):,} servers")
        self._add_servers()
        shutil.copyfile(self._db_file, self._db_file.with_suffix(".first"))

    def shut_down(self) -> None:
        self._hub.kill()

    def reset(self, variant: str, config: str = "") -> None:
        """Shut down, and go back to the first database, with this config."""
        self.shut_down()
        shutil.copyfile(self._db_file.with_suffix(".first"), self._db_file)
        self._config_file.write_text(f"{self._common_config}{config}{VARIANTS[variant]}\n")

    def start_again(self) -> Figures:
        """Return once the Hub serves requests and has checked every server."""
        began, lines = time.monotonic(), ("JupyterHub is now running", r"Initialized \d+ spawners")

        def has_started() -> bool:
            time.sleep(0.2)  # The log is long.
            log = self.log()
            return all(re.search(line, log) for line in lines)

        self._hub.start().wait_until(has_started, START_PATIENCE)
        # What the Hub does straight after its checks belongs to its start.
        for _ in range(3):
            self.get("/hub/health").raise_for_status()
        return {"restart": time.monotonic() - began, "restart_cpu": cpu_seconds(self.pid)}

    def longest_stall(self, since: int) -> float:
        """An upper bound, from the log after that many characters."""
        logged = re.findall(r"unresponsive for at least ([\d.]+)s", self.log()[since:])
        return max(map(float, logged), default=STALL_RESOLUTION) + STALL_RESOLUTION

    def reporting_activity(self) -> AbstractContextManager[list[Call]]:
        """Each server reports to the Hub itself, with its own token. Results are HTTP statuses."""

        def report(number: int) -> int:
            server, now = self.servers[-1 - number % len(self.servers)], objects.now()
            activity = {"last_activity": now}
            return self._http.request(
                "POST",
                self._url("hub_port", f"/hub/api/users/{server.user}/activity"),
                json=activity | {"servers": {"": activity}},
                headers={"Authorization": f"token {_token(server)}", "Connection": "close"},
            ).status

        return at_rate(len(self.servers) / REPORT_SECONDS, report)

    def servers_known(self) -> int:
        with self._database() as db:
            return db.query(orm.Spawner).filter(orm.Spawner.server_id.is_not(None)).count()

    def add_to_states(self, keys: Callable[[int], dict[str, object]]) -> None:
        """While the Hub is shut down. `keys` takes a server's number."""
        with self._database() as db:
            for index, spawner in enumerate(db.query(orm.Spawner)):
                spawner.state = spawner.state | keys(index)
            db.commit()

    def _add_servers(self) -> None:
        """Leave the database and the proxy as if the Hub had started them all."""
        with self._database() as db:
            role = orm.Role.find(db, "user")
            for server in self.servers:
                db.add_all(_rows(server, role))
            db.commit()
        for server in self.servers:
            target = f"http://{server.ip}:{PORT}"
            self._http.request(
                "POST",
                self._url("proxy_api_port", f"/api/routes/user/{server.user}"),
                json={"target": target, "user": server.user, "server_name": "", "jupyterhub": True},
                headers={"Authorization": f"token {self._settings['proxy_token']}"},
            )

    def _url(self, port: str, path: str) -> str:
        return f"http://{LOOPBACK}:{self._settings[port]}{path}"

    @contextmanager
    def _database(self) -> Iterator[Session]:
        engine = create_engine(f"sqlite:///{self._db_file}")
        try:
            with Session(engine) as db:
                yield db
        finally:
            engine.dispose()


def _token(server: Server) -> str:
    return server.digest("token", 32)


def _rows(server: Server, role: orm.Role) -> Sequence[object]:
    user = orm.User(name=server.user, roles=[role])
    address = orm.Server(ip=server.ip, port=PORT, base_url=f"/user/{server.user}/")
    client = orm.OAuthClient(identifier=f"jupyterhub-user-{server.user}")
    state = {
        "pod_name": server.pod_name,
        "namespace": server.namespace,
        "kubespawner_version": kubespawner.__version__,
    }
    scopes = [f"users:activity!user={server.user}", f"access:servers!server={server.user}/"]
    token = orm.APIToken(user=user, client_id="jupyterhub", scopes=scopes)
    token.token = _token(server)
    spawner = orm.Spawner(user=user, name="", server=address, state=state, oauth_client=client)
    return [user, spawner, token]
