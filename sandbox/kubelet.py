"""A stand-in for the scheduler and the kubelet. No container runs.

Its pods go through the states that real ones did in sandbox/recordings, only sooner.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

import aiohttp

from . import objects, pod_status
from .client import ApiError, Client, ignoring
from .objects import Object
from .pod_status import NODE, bind, evict, set_failed, set_running, set_terminated
from .replay import Replay
from .service import LoopThread, Service
from .user_server import UserServer, random_pod_ip
from .watching import watch

__all__ = ["Kubelet", "bind", "evict", "set_failed", "set_running", "set_terminated"]

log = logging.getLogger(__name__)
T = TypeVar("T")

RETRY_SECONDS = 0.1
# A real kubelet's back-off begins at 10 s, and doubles.
BACKOFF_SECONDS = 0.5
# A restarting API server answers 403 until it has loaded its roles.
TRANSIENT_STATUSES = {403, 429, 500, 502, 503, 504}
# The pod is gone, or its name belongs to a newer one.
SUPERSEDED_STATUSES = (404, 409, 422)


class Kubelet(Service):
    """Starts new pods, restarts crashed servers and finishes deletions.

    With `auto=False` it leaves pods alone.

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
        self._recordings: dict[str, tuple[str, float]] = {}  # By pod name.
        # All by pod uid.
        self._stories: dict[str, asyncio.Task[None]] = {}  # Replays and restarts.
        self._starts: dict[str, asyncio.Task[None]] = {}
        self._removals: dict[str, asyncio.Task[None]] = {}
        self._servers: dict[str, UserServer] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def play(self, pod_name: str, recording: str, speed: float = math.inf) -> None:
        """Have new pods of this name play a recording instead of starting. No server runs."""
        self._recordings[pod_name] = recording, speed

    def crash(self, pod: Object, exit_code: int = 1, reason: str | None = None) -> None:
        """End a running pod's container. Return once the kubelet has done what follows."""
        self._loop.run(self._handle_exit(pod, exit_code, reason))

    def _start(self, cleanup: ExitStack) -> None:
        cleanup.callback(self._stop_servers)
        self._loop = cleanup.enter_context(LoopThread("kubelet"))
        self._loop.run(self._begin())

    def _stop_servers(self) -> None:
        while self._servers:
            self._servers.popitem()[1].stop()

    async def _begin(self) -> None:
        self._spawn(self._follow_pods(await self._list()))
        self._spawn(self._report_exits())

    # Following the pods

    async def _follow_pods(self, version: str | None) -> None:
        while True:
            with suppress(ApiError, aiohttp.ClientError, OSError):
                await self._watch(version or await self._list())
            # Never resume: after an etcd restore, the old version would watch nothing.
            version = None
            await asyncio.sleep(RETRY_SECONDS)

    async def _list(self) -> str:
        listed = await asyncio.to_thread(self.client.get, self._path)
        present = {pod["metadata"]["uid"] for pod in listed["items"]}
        for uid in {*self._starts, *self._stories, *self._removals, *self._servers} - present:
            self._forget(uid)
        # A restore can undo finished work, which must then be done again.
        self._starts = {uid: task for uid, task in self._starts.items() if not task.done()}
        self._removals = {uid: task for uid, task in self._removals.items() if not task.done()}
        for pod in listed["items"]:
            self._observe(pod)
        return listed["metadata"]["resourceVersion"]

    async def _watch(self, version: str) -> None:
        async for change, pod in watch(self.client, self._path, version):
            if change in ("ADDED", "MODIFIED"):
                self._observe(pod)
            elif change == "DELETED":
                self._forget(pod["metadata"]["uid"])

    def _observe(self, pod: Object) -> None:
        uid = pod["metadata"]["uid"]
        if not self.auto:
            return
        if "deletionTimestamp" in pod["metadata"]:
            self._cancel_start(uid)
            self._cancel_story(uid)
            # With no grace period left, the API server removes the pod without us.
            if pod["metadata"].get("deletionGracePeriodSeconds") and uid not in self._removals:
                self._removals[uid] = self._spawn(self._remove_pod(pod))
        elif pod["status"]["phase"] != "Pending":
            self._cancel_start(uid)  # A test may have set the status by hand.
        elif uid not in self._starts and uid not in self._stories:
            if recording := self._recordings.get(pod["metadata"]["name"]):
                self._stories[uid] = self._spawn(self._replay(pod, *recording))
            else:
                self._starts[uid] = self._spawn(self._start_pod(pod))

    def _cancel_start(self, uid: str) -> None:
        if task := self._starts.pop(uid, None):
            task.cancel()

    def _cancel_story(self, uid: str) -> None:
        if task := self._stories.pop(uid, None):
            task.cancel()

    def _forget(self, uid: str) -> None:
        self._cancel_start(uid)
        self._cancel_story(uid)
        self._removals.pop(uid, None)
        if uid in self._servers:
            self._spawn(self._stop_server(uid))

    # A pod's life

    async def _start_pod(self, pod: Object) -> None:
        uid, image = pod["metadata"]["uid"], pod["spec"]["containers"][0]["image"]
        if not pod["spec"].get("nodeName"):
            with ignoring(409):  # Bound by hand, or by an attempt whose answer was lost.
                pod = await _write(bind, self.client, pod)
        await self._post(pod, "Scheduled", f"Successfully assigned {'/'.join(_key(pod))} to {NODE}")
        if pod["status"]["phase"] == "Pending":
            with ignoring(409):  # A test may be setting the status by hand.
                await _write(pod_status.set_creating, self.client, pod)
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

    async def _replay(self, pod: Object, recording: str, speed: float) -> None:
        replay, began = Replay(self.client, pod, recording), time.monotonic()
        while replay.steps:
            await asyncio.sleep(began + replay.steps[0]["at"] / speed - time.monotonic())
            await _write(replay.play_step)

    async def _handle_exit(self, pod: Object, exit_code: int, reason: str | None = None) -> None:
        uid, policy = pod["metadata"]["uid"], pod["spec"]["restartPolicy"]
        await self._stop_server(uid)
        pod = await _write(pod_status.set_exited, self.client, pod, exit_code, reason)
        if policy == "Never" or (policy == "OnFailure" and exit_code == 0):
            if len(pod["spec"]["containers"]) == 1:  # A sidecar keeps the pod Running.
                phase = "Failed" if exit_code else "Succeeded"
                await _write(lambda: pod_status.patch_status(self.client, pod, phase=phase))
            return
        if pod["status"]["containerStatuses"][0]["restartCount"]:
            await _write(pod_status.set_backing_off, self.client, pod)
            await asyncio.sleep(BACKOFF_SECONDS)
        if self.run_servers:
            self._servers[uid] = UserServer(pod, pod["status"]["podIP"]).start()
        await _write(pod_status.set_restarted, self.client, pod)

    async def _remove_pod(self, pod: Object) -> None:
        await self._stop_server(pod["metadata"]["uid"])
        # Jupyter Server exits with 0 when it is asked to stop.
        await _write(pod_status.set_stopped, self.client, pod, 0)

        def remove() -> None:
            self.removed_at[_key(pod)] = time.monotonic()
            pod_status.remove(self.client, pod)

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
                if uid in self._starts and not self._starts[uid].done():
                    continue  # It is reported once its pod is Running.
                tail = server.process.log()[-2000:]
                log.warning("The server of %s exited with %s:\n%s", _key(server.pod), code, tail)
                self._servers.pop(uid).stop()
                code = code if code >= 0 else 128 - code  # As containers report a signal.
                self._stories[uid] = self._spawn(self._handle_exit(server.pod, code))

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


async def _write(function: Callable[..., T], *arguments: object) -> T:
    """Call the blocking client until the API server is there to answer."""
    while True:
        with suppress(ConnectionError), ignoring(*TRANSIENT_STATUSES):
            return await asyncio.to_thread(function, *arguments)
        await asyncio.sleep(RETRY_SECONDS)
