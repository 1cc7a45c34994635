"""A real JupyterHub and its proxy, as child processes on loopback."""

import json
import os
import secrets
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests

from .binaries import program
from .processes import LOOPBACK, Process, free_port, scratch_dir
from .service import Service, wait_for

CONFIG = """\
c = get_config()
c.JupyterHub.bind_url = "http://127.0.0.1:{public_port}"
c.JupyterHub.hub_bind_url = "http://127.0.0.1:{hub_port}"
c.JupyterHub.hub_connect_url = "http://127.0.0.1:{hub_port}"
c.JupyterHub.cleanup_servers = False
c.JupyterHub.tornado_settings = {{"slow_spawn_timeout": 0}}
c.ConfigurableHTTPProxy.should_start = False
c.ConfigurableHTTPProxy.api_url = "http://127.0.0.1:{proxy_api_port}"
c.ConfigurableHTTPProxy.auth_token = "{proxy_token}"
c.JupyterHub.authenticator_class = "dummy"
c.DummyAuthenticator.password = "{password}"
c.JupyterHub.services = [{{"name": "sandbox", "api_token": "{token}"}}]
c.JupyterHub.load_roles = [{{"name": "admin", "services": ["sandbox"]}}]
# Pods share this machine's network, where a Jupyter server may already hold port 8888.
c.KubeSpawner.port = {user_port}

"""


class Hub(Service):
    """`config` is Python, appended to jupyterhub_config.py; it should set the spawner class.

    A later Hub on the same `directory` is a restart: same database, ports, tokens and password.
    """

    def __init__(
        self,
        kubeconfig: str | Path,
        config: str = "",
        directory: str | Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._kubeconfig = Path(kubeconfig).absolute()
        self._config = config
        self._kept_directory = Path(directory).absolute() if directory else None
        self._env = env or {}
        self._hub: Process | None = None
        self._last_log = ""

    @property
    def running(self) -> bool:
        return self._hub is not None and self._hub.running

    @property
    def pid(self) -> int | None:
        return self._hub.pid if self._hub else None

    def log(self) -> str:
        """This run's log, which stays readable after `stop`."""
        return self._hub.log() if self._hub else self._last_log

    def get(self, path: str) -> requests.Response:
        """Fetch a path through the proxy, as an admin. No status raises."""
        return self._request("GET", path)

    def api(self, method: str, path: str, json: Any = None) -> Any:
        """Call a path under /hub/api. Return its JSON, if any, or raise `requests.HTTPError`."""
        response = _checked(self._request(method, f"/hub/api/{path.lstrip('/')}", json=json))
        return response.json() if response.content else None

    def metrics(self) -> str:
        return _checked(self.get("/hub/metrics")).text

    def page(self, user: str, path: str) -> str:
        """A page under /hub/, as that user's browser gets it."""
        with requests.Session() as browser:
            browser.trust_env = False
            browser.get(f"{self.url}/hub/login")
            form = {"username": user, "password": self.password, "_xsrf": browser.cookies["_xsrf"]}
            # The redirect would start the server again.
            browser.post(f"{self.url}/hub/login", form, allow_redirects=False).raise_for_status()
            return browser.get(f"{self.url}/hub/{path}").text

    def spawn(self, user: str) -> None:
        """Ask for the user's server, without waiting for it."""
        if self.get(f"/hub/api/{_user_path(user)}").status_code == 404:
            self.api("POST", _user_path(user))
        self.api("POST", f"{_user_path(user)}/server")

    def progress(self, user: str) -> Iterator[dict[str, Any]]:
        path = f"/hub/api/{_user_path(user)}/server/progress"
        with _checked(self._request("GET", path, stream=True)) as response:
            for line in response.iter_lines(chunk_size=None):
                if line.startswith(b"data:"):
                    yield json.loads(line.removeprefix(b"data:"))

    def server(self, user: str) -> dict[str, Any] | None:
        """The Hub's model of the user's server, if that is running or pending."""
        response = self.get(f"/hub/api/{_user_path(user)}")
        if response.status_code == 404:
            return None
        return _checked(response).json()["servers"].get("")

    def wait_ready(self, user: str, timeout: float = 120) -> dict[str, Any]:
        def ready() -> dict[str, Any] | None:
            server = self.server(user)
            if server is None:
                tail = "\n".join(self.log().splitlines()[-30:])
                raise RuntimeError(f"{user}'s server did not start. The Hub's log ends:\n{tail}")
            return server if server["ready"] else None

        return wait_for(ready, f"{user}'s server to start", timeout)

    def stop_server(self, user: str, timeout: float = 120) -> None:
        self.api("DELETE", f"{_user_path(user)}/server")
        wait_for(lambda: self.server(user) is None, f"{user}'s server to stop", timeout)

    def restart_proxy(self) -> None:
        """It comes back with no routes."""
        self._proxy.kill()
        self._proxy.start()
        self._wait_for_proxy()

    def _wait_for_proxy(self) -> None:
        port = _settings(self.directory / "sandbox.json")["proxy_api_port"]
        self._proxy.wait_until(lambda: self._status(port, "/api/routes"))

    def _request(self, method: str, path: str, **options: Any) -> requests.Response:
        headers = {"Authorization": f"token {self.token}"}
        url = f"{self.url}/{path.lstrip('/')}"
        return self._session.request(method, url, headers=headers, timeout=120, **options)

    def _start(self, cleanup: ExitStack) -> None:
        self.directory = self._kept_directory or cleanup.enter_context(scratch_dir("hub"))
        self.directory.mkdir(parents=True, exist_ok=True)
        settings = _settings(self.directory / "sandbox.json")
        self.url = f"http://{LOOPBACK}:{settings['public_port']}"
        self.password, self.token = settings["password"], settings["token"]
        self._session = cleanup.enter_context(requests.Session())
        self._session.trust_env = False  # No HTTP proxy, and no .netrc.

        # Ours and not the Hub's to start, so that a killed Hub leaves no proxy behind.
        self._proxy = cleanup.enter_context(self._proxy_process(settings))
        self._wait_for_proxy()

        self._hub = cleanup.enter_context(self._hub_process(settings))
        cleanup.callback(self._stop_hub)
        self._hub.wait_until(lambda: self._status(settings["public_port"], "/hub/health") == 200)

    def _stop_hub(self) -> None:
        assert self._hub is not None
        self._hub.stop()
        self._last_log, self._hub = self._hub.log(), None

    def _proxy_process(self, settings: Mapping[str, Any]) -> Process:
        proxy = program("configurable-http-proxy")
        command = [
            proxy,
            f"--ip={LOOPBACK}",
            f"--port={settings['public_port']}",
            f"--api-ip={LOOPBACK}",
            f"--api-port={settings['proxy_api_port']}",
        ]
        env = {
            "CONFIGPROXY_AUTH_TOKEN": settings["proxy_token"],
            "PATH": os.pathsep.join([str(proxy.parent), *os.get_exec_path()]),  # For its node.
        }
        return Process("configurable-http-proxy", command, self.directory / "proxy.log", env)

    def _hub_process(self, settings: Mapping[str, Any]) -> Process:
        config_file = self.directory / "jupyterhub_config.py"
        config_file.touch(mode=0o600)
        config_file.write_text(CONFIG.format(**settings) + self._config + "\n")
        command = [sys.executable, "-m", "jupyterhub", "-f", config_file]
        env = {"HOME": str(self.directory), "KUBECONFIG": str(self._kubeconfig), **self._env}
        return Process("jupyterhub", command, self.directory / "jupyterhub.log", env, grace=10)

    def _status(self, port: int, path: str) -> int | None:
        with suppress(requests.RequestException):
            return self._session.get(f"http://{LOOPBACK}:{port}{path}", timeout=5).status_code
        return None


def _settings(path: Path) -> dict[str, Any]:
    if not path.exists():
        ports = ("public_port", "hub_port", "proxy_api_port", "user_port")
        settings = {name: free_port() for name in ports} | {
            name: secrets.token_hex(12) for name in ("password", "token", "proxy_token")
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(settings))
    return json.loads(path.read_text())


def _user_path(user: str) -> str:
    return f"users/{quote(user, safe='')}"


def _checked(response: requests.Response) -> requests.Response:
    if not response.ok:
        message = f"HTTP {response.status_code} from {response.url}: {response.text}"
        raise requests.HTTPError(message, response=response)
    return response
