"""What stands in for a pod's container: a real `jupyterhub-singleuser`, or a stub."""

import ipaddress
import os
import secrets
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

from aiohttp import web

from .objects import Object
from .processes import Process, scratch_dir
from .service import LoopThread, Service


def random_pod_ip() -> str:
    """Linux routes all of 127/8 to loopback, so pods can share a port as they do in a cluster."""
    return "127." + ".".join(str(1 + secrets.randbelow(254)) for _ in range(3))


def loopback_twin(ip: str) -> str:
    """The loopback address that ends in the same three bytes."""
    return str(ipaddress.ip_address(b"\x7f" + ipaddress.ip_address(ip).packed[-3:]))


class UserServer(Service):
    """Takes the pod's environment and port. Its image, command and volumes play no part."""

    def __init__(self, pod: Object, ip: str) -> None:
        self.pod = pod
        self.ip = ip
        self._container = pod["spec"]["containers"][0]

    def _start(self, cleanup: ExitStack) -> None:
        home = cleanup.enter_context(scratch_dir("user"))
        env = {e["name"]: e["value"] for e in self._container.get("env", []) if "value" in e}
        port = self._container["ports"][0]["containerPort"]
        # The pod asks for all interfaces, which here would be the whole machine's.
        path = urlsplit(env.get("JUPYTERHUB_SERVICE_URL", "")).path
        env |= {"HOME": str(home), "JUPYTERHUB_SERVICE_URL": f"http://{self.ip}:{port}{path}"}
        command = [sys.executable, "-m", "jupyterhub.singleuser"]
        if os.geteuid() == 0:
            command.append("--allow-root")
        self.process = cleanup.enter_context(
            Process("jupyterhub-singleuser", command, home / ".server.log", env, grace=3)
        )


class StubServers(Service):
    """Cheap servers that pass the Hub's check. Each answers any request with its own IP."""

    def _start(self, cleanup: ExitStack) -> None:
        async def answer(request: web.BaseRequest) -> web.Response:
            response = web.Response(text=request.get_extra_info("sockname")[0])
            response.force_close()  # Or thousands of stubs would need twice the descriptors.
            return response

        async def set_up() -> web.ServerRunner:
            runner = web.ServerRunner(web.Server(answer))
            await runner.setup()
            return runner

        self._sites: dict[tuple[str, int], web.TCPSite] = {}
        self._loop = cleanup.enter_context(LoopThread("stub servers"))
        self._runner = self._loop.run(set_up())
        cleanup.callback(lambda: self._loop.run(self._runner.cleanup()))

    def listen(self, ip: str, port: int) -> None:
        if (ip, port) not in self._sites:
            self._sites[ip, port] = web.TCPSite(self._runner, ip, port)
            self._loop.run(self._sites[ip, port].start())

    def close(self, ip: str, port: int) -> None:
        if site := self._sites.pop((ip, port), None):
            self._loop.run(site.stop())

    def close_all(self) -> None:
        for address in list(self._sites):
            self.close(*address)
