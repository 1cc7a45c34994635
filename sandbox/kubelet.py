"""A stand-in for the scheduler and the kubelet. No container runs."""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any

import aiohttp

from . import objects
from .client import ApiError, Client, ignoring
from .objects import Object
from .pod_status import NODE, bind, pod_path, set_failed, set_running, set_terminated
from .service import LoopThread, Service
from .user_server import UserServer, random_pod_ip

__all__ = ["Kubelet", "bind", "set_failed", "set_running", "set_terminated"]

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.1
# A restarting API server answers 403 until it has loaded its roles.
TRANSIENT_STATUSES = {403, 429, 500, 502, 503, 504}
# The pod is gone, or its name belongs to a newer one.
SUPERSEDED_STATUSES = (404, 409, 422)


class Kubelet(Service):
    """Starts new pods and finishes deletions. With `auto=False` it leaves pods alone.

    `ready_at` and `removed_at` hold, by (namespace, name), the monotonic time just before the
    write that made a pod ready or removed it.
    """

    def __init__(
        self,
        client: Client,
        run_servers: bool = False,
        auto: bool = True,
        namespace: str | None = None,
        ready_after: float | Callable[[Object], float] = 0.0,
    ) -> None:
        self.client = client
        self.run_servers = run_servers
        self.auto = auto
        self.ready_after = ready_after
        self.ready_at: dict[tuple[str, str], float] = {}
        self.removed_at: dict[tuple[str, str], float] = {}
        self._path = f"/api/v1/namespaces/{namespace}/pods" if namespace else "/api/v1/pods"
        # All by pod uid.
        self._starts: dict[str, asyncio.Task[None]] = {}
        self._removals: dict[str, asyncio.Task[None]] = {}
        self._servers: dict[str, UserServer] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def _start(self, cleanup: ExitStack) -> None:
        cleanup.callback(self._stop_servers)
        cleanup.enter_context(LoopThread("kubelet")).run(self._begin())

    def _stop_servers(self) -> None:
        while self._servers:
            self._servers.popitem()[1].stop()

    async def _begin(self) -> None:
        self._spawn(self._follow_pods(await self._list()))
        self._spawn(self._report_exits())

    # Following the pods

    async def _follow_pods(self, version: str | None) -> None:
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.client.tls),
            headers=self.client.headers,
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=4 * 1024**2,  # This bounds a line, and so a pod.
        ) as session:
            while True:
                with suppress(ApiError, aiohttp.ClientError, OSError):
                    await self._watch(session, version or await self._list())
                # Never resume: after an etcd restore, the old version would watch nothing.
                version = None
                await asyncio.sleep(RETRY_SECONDS)

    async def _list(self) -> str:
        listed = await asyncio.to_thread(self.client.get, self._path)
        present = {pod["metadata"]["uid"] for pod in listed["items"]}
        for uid in {*self._starts, *self._removals, *self._servers} - present:
            self._forget(uid)
        # A restore can undo finished work, which must then be done again.
        self._starts = {uid: task for uid, task in self._starts.items() if not task.done()}
        self._removals = {uid: task for uid, task in self._removals.items() if not task.done()}
        for pod in listed["items"]:
            self._observe(pod)
        return listed["metadata"]["resourceVersion"]

    async def _watch(self, session: aiohttp.ClientSession, version: str) -> None:
        params = {"watch": "true", "resourceVersion": version}
        async with session.get(self.client.url + self._path, params=params) as response:
            response.raise_for_status()
            async for line in response.content:
                if not line.endswith(b"\n"):
                    return
                match json.loads(line):
                    case {"type": "ADDED" | "MODIFIED", "object": pod}:
                        self._observe(pod)
                    case {"type": "DELETED", "object": pod}:
                        self._forget(pod["metadata"]["uid"])

    def _observe(self, pod: Object) -> None:
        uid = pod["metadata"]["uid"]
        if not self.auto:
            return
        if "deletionTimestamp" in pod["metadata"]:
            self._cancel_start(uid)
            # With no grace period left, the API server removes the pod without us.
            if pod["metadata"].get("deletionGracePeriodSeconds") and uid not in self._removals:
                self._removals[uid] = self._spawn(self._remove_pod(pod))
        elif pod["status"]["phase"] != "Pending":
            self._cancel_start(uid)  # A test may have set the status by hand.
        elif uid not in self._starts:
            self._starts[uid] = self._spawn(self._start_pod(pod))

    def _cancel_start(self, uid: str) -> None:
        if task := self._starts.pop(uid, None):
            task.cancel()

    def _forget(self, uid: str) -> None:
        self._cancel_start(uid)
        self._removals.pop(uid, None)
        if uid in self._servers:
            self._spawn(self._stop_server(uid))

    # A pod's life

    async def _start_pod(self, pod: Object) -> None:
        uid, image = pod["metadata"]["uid"], pod["spec"]["containers"][0]["image"]
        if not pod["spec"].get("nodeName"):
            with ignoring(409):  # Bound by hand, or by an attempt whose answer was lost.
                await _write(bind, self.client, pod)
        await self._post(pod, "Scheduled", f"Successfully assigned {'/'.join(_key(pod))} to {NODE}")
        await self._post(pod, "Pulled", f'Container image "{image}" already present on machine')
        await self._post(pod, "Created", "Created container notebook")
        if self.run_servers and uid not in self._servers:
            self._servers[uid] = UserServer(pod, random_pod_ip()).start()
        ip = self._servers[uid].ip if uid in self._servers else random_pod_ip()
        await self._post(pod, "Started", "Started container notebook")
        delay = self.ready_after
        await asyncio.sleep(delay(pod) if callable(delay) else delay)

        def make_ready() -> None:
            self.ready_at[_key(pod)] = time.monotonic()
            set_running(self.client, pod, ip)

        await _write(make_ready)

    async def _remove_pod(self, pod: Object) -> None:
        uid = pod["metadata"]["uid"]
        await self._stop_server(uid)

        def remove() -> None:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            self.removed_at[_key(pod)] = time.monotonic()
            self.client.delete(pod_path(pod), options)

        await _write(remove)

    async def _stop_server(self, uid: str) -> None:
        if server := self._servers.pop(uid, None):
            # Shielded, so that stopping the kubelet cannot drop this from the executor's queue.
            await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, server.stop))

    async def _report_exits(self) -> None:
        while self.run_servers:
            await asyncio.sleep(RETRY_SECONDS)
            for uid, server in self._servers.copy().items():
                if (code := server.process.exit_code) is None:
                    continue
                tail = server.process.log()[-2000:]
                log.warning("The server of %s exited with %s:\n%s", _key(server.pod), code, tail)
                self._cancel_start(uid)
                self._servers.pop(uid).stop()
                code = code if code >= 0 else 128 - code  # As containers report a signal.
                self._spawn(_write(set_terminated, self.client, server.pod, code))

    async def _post(self, pod: Object, reason: str, message: str) -> None:
        with ignoring(409):  # Posted by an attempt whose answer was lost.
            await _write(self.client.create, objects.event(pod, message, reason=reason))

    def _spawn(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(job)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not (isinstance(error, ApiError) and error.status in SUPERSEDED_STATUSES):
            log.error("The stand-in kubelet failed at a task", exc_info=error)


def _key(pod: Object) -> tuple[str, str]:
    return pod["metadata"]["namespace"], pod["metadata"]["name"]


async def _write(function: Callable[..., object], *arguments: object) -> None:
    """Call the blocking client until the API server is there to answer."""
    while True:
        with suppress(ConnectionError), ignoring(*TRANSIENT_STATUSES):
            await asyncio.to_thread(function, *arguments)
            return
        await asyncio.sleep(RETRY_SECONDS)
