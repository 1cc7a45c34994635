"""A real JupyterHub whose database says that the seed's servers run."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import kubespawner
from jupyterhub import orm
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from sandbox.client import Client
from sandbox.hub import Hub
from sandbox.processes import LOOPBACK

from .population import Server

# Zero to JupyterHub's defaults, where the sandbox's Hub does not have them already.
CONFIG = """\
c.JupyterHub.spawner_class = {spawner_class!r}
c.JupyterHub.last_activity_interval = 60
c.JupyterHub.concurrent_spawn_limit = 64
c.Spawner.consecutive_failure_limit = 5
c.Spawner.start_timeout = 300
c.KubeSpawner.namespace = {namespace!r}
"""
# KubeSpawner reads it from the pod.
PORT = 8888
START_PATIENCE = 600


class RealHub(Hub):
    """It starts empty. Its proxy outlives a restart, as with the chart."""

    def __init__(self, kubeconfig: Path, spawner_class: str, servers: Sequence[Server]) -> None:
        self._servers = servers
        config = CONFIG.format(spawner_class=spawner_class, namespace=servers[0].namespace)
        super().__init__(kubeconfig, config)

    def _start(self, cleanup: ExitStack) -> None:
        super()._start(cleanup)
        settings = json.loads((self.directory / "sandbox.json").read_text())
        self._direct = cleanup.enter_context(Client(f"http://{LOOPBACK}:{settings['hub_port']}"))
        self._routes_url = f"http://{LOOPBACK}:{settings['proxy_api_port']}/api/routes"
        self._proxy_headers = {"Authorization": f"token {settings['proxy_token']}"}

    def check_health(self) -> None:
        """Ask the Hub itself and not its proxy, as the kubelet's probes do."""
        self._direct.text("/hub/health")

    def shut_down(self) -> None:
        self._hub.stop()

    def add_config(self, line: str) -> None:
        with (self.directory / "jupyterhub_config.py").open("a") as file:
            print(line, file=file)

    def start_again(self) -> None:
        """Return once the Hub serves requests and has checked every server."""
        lines = "JupyterHub is now running", r"Initialized \d+ spawners"
        self._hub.start().wait_until(
            lambda: all(re.search(line, self.log()) for line in lines), START_PATIENCE
        )

    def add_servers(self) -> None:
        """Leave the database and the proxy as if the Hub, now shut down, had started them all."""
        with self._database() as db:
            role = orm.Role.find(db, "user")
            for server in self._servers:
                prefix = f"/user/{server.user}"
                address = orm.Server(ip=server.ip, port=PORT, base_url=f"{prefix}/")
                state = {
                    "pod_name": server.pod_name,
                    "namespace": server.namespace,
                    "kubespawner_version": kubespawner.__version__,
                }
                db.add(user := orm.User(name=server.user, roles=[role]))
                db.add(orm.Spawner(user=user, name="", server=address, state=state))
                self._add_route(prefix, server)
            db.commit()

    def _add_route(self, prefix: str, server: Server) -> None:
        target = f"http://{server.ip}:{PORT}"
        route = {"target": target, "user": server.user, "server_name": "", "jupyterhub": True}
        url = self._routes_url + prefix
        self._session.post(url, json=route, headers=self._proxy_headers).raise_for_status()

    def servers_known(self) -> int:
        with self._database() as db:
            return db.query(orm.Spawner).filter(orm.Spawner.server_id.is_not(None)).count()

    @contextmanager
    def _database(self) -> Iterator[Session]:
        engine = create_engine(f"sqlite:///{self.directory}/jupyterhub.sqlite")
        try:
            with Session(engine) as db:
                yield db
        finally:
            engine.dispose()
