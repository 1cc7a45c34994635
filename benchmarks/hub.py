"""What JupyterHub does with its spawners, without its web server, database and proxy."""

import asyncio
import gc
import logging
import math
import statistics
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from itertools import cycle
from types import SimpleNamespace
from typing import Any

from jupyterhub import objects, orm
from kubespawner import KubeSpawner
from traitlets.config import Config

from .meters import Meters
from .population import Server
from .report import Figures

POLL_INTERVAL = 30
# The polls that fall due within one tick are made together.
TICK = 0.1
CONTROL_SECONDS = 2

Poll = Callable[[], Awaitable[int | None]]


class Hub:
    def __init__(self, meters: Meters) -> None:
        self._meters = meters
        self._running: list[KubeSpawner] = []
        self._new: list[KubeSpawner] = []
        self._hub = objects.Hub()

    async def configure(self, is_plugin: bool, config: dict[str, Any]) -> None:
        self._class, self._config = KubeSpawner, Config(config)
        if is_plugin:
            from kubespawner_reflector import ReflectorSpawner  # A stock Hub never loads it.

            self._class = ReflectorSpawner

    def _spawner(self, user: str, namespace: str, **options: Any) -> KubeSpawner:
        spawner = self._class(
            user=SimpleNamespace(name=user, escaped_name=user, id=1, url=f"/user/{user}/"),
            hub=self._hub,
            config=self._config,
            log=logging.getLogger("hub"),
            **options,
        )
        spawner.load_state(spawner.get_state() | {"namespace": namespace})
        return spawner

    async def restore(self, servers: int, namespace: str | None = None) -> None:
        """Build the spawners of running servers, as from the database, and take the baseline."""
        gc.disable()  # Only to get through this sooner.
        for server in map(Server, range(servers)):
            address = orm.Server(
                proto="http", ip=server.ip, port=8888, base_url="/", cookie_name="cookie"
            )
            row = orm.Spawner(name="", server=address)
            spawner = self._spawner(server.user, namespace or server.namespace, orm_spawner=row)
            assert spawner.server and spawner.pod_name == server.pod_name
            self._running.append(spawner)
        gc.enable()
        self._meters.take_baseline()

    # Running servers

    async def first_sync(self, events: bool = True) -> Figures:
        """Poll all servers at once, as a starting Hub does, and wait for the caches too."""
        self._meters.begin()
        polls = asyncio.gather(*map(_first_poll, self._running))
        # One turn of the loop made those tasks, and the next runs each to its first wait.
        await asyncio.sleep(0)
        launch = self._meters.turns.take()
        loads = [
            _load(self._running[0], kind) for kind in (["pods", "events"] if events else ["pods"])
        ]
        statuses, *_ = await asyncio.gather(polls, *loads)
        return self._meters.read() | {"launch_stall": launch, "stopped": _stopped(statuses)}

    async def watch_everything(self) -> None:
        """Fill both caches for each server, as if it had just been spawned."""
        await asyncio.gather(*map(_first_poll, self._running))
        await asyncio.gather(*(_load(spawner, "events") for spawner in self._running))

    async def polling_overhead(self) -> float:
        """The CPU that `steady` takes each second if polls do nothing. Ask before any sync."""

        async def nothing() -> None:
            pass

        self._meters.begin()
        await _keep_polling([nothing] * len(self._running), CONTROL_SECONDS)
        return self._meters.read()["cpu"] / CONTROL_SECONDS

    async def steady(self, seconds: float, overhead: float) -> Figures:
        self._meters.begin()
        stopped = await _keep_polling([spawner.poll for spawner in self._running], seconds)
        figures = self._meters.read()
        return figures | {"cpu": figures["cpu"] - overhead * seconds, "stopped": stopped}

    async def read_events(self) -> Figures:
        times, lengths = [], []
        for spawner in self._running[:: math.ceil(len(self._running) / 50)]:
            began = time.perf_counter()
            lengths.append(len(spawner.events))
            times.append(time.perf_counter() - began)
            await asyncio.sleep(0)
        return {"seconds": statistics.median(times), "fewest": min(lengths)}

    async def cached_pods(self) -> int:
        return len(self._running[0].pod_reflector.pods)

    async def time_api_calls(self, calls: int) -> list[float]:
        times = []
        for spawner in self._running[:calls]:
            began = time.perf_counter()
            await spawner.api.read_namespaced_pod(spawner.pod_name, spawner.namespace)
            times.append(time.perf_counter() - began)
            await asyncio.sleep(TICK)
        return times

    async def when_cached(self, key: str, timeout: float) -> float | None:
        """The monotonic time at which a pod is cached. Only looks, so that nothing hurries."""
        deadline = time.monotonic() + timeout
        while key not in self._running[0].pod_reflector.pods:
            if time.monotonic() > deadline:
                return None
            await asyncio.sleep(0.01)
        return time.monotonic()

    # New servers

    async def begin_spawns(self, count: int, namespace: str) -> None:
        options = {"cmd": ["jupyterhub-singleuser"], "api_token": "token", "start_timeout": 300}
        self._new = [self._spawner(f"new{n}", namespace, **options) for n in range(count)]
        self._meters.begin()
        self._starts = {s.pod_name: _timed(s.start()) for s in self._new}
        self._streams = [asyncio.create_task(_follow_progress(s)) for s in self._new]

    async def finish_spawns(self, timeout: float) -> Figures:
        """`returned_at` has the monotonic time at which each successful `start()` returned."""
        await asyncio.wait([*self._starts.values(), *self._streams], timeout=timeout)
        ended = {name: task for name, task in self._starts.items() if task.done()}
        return self._meters.read() | {
            "returned_at": {name: t.result() for name, t in ended.items() if not t.exception()},
            "errors": sorted({_describe(e) for t in ended.values() if (e := t.exception())}),
        }

    async def stop_spawned(self) -> dict[str, float]:
        stops = {spawner.pod_name: _timed(spawner.stop()) for spawner in self._new}
        return {name: await task for name, task in stops.items()}


async def _first_poll(spawner: KubeSpawner) -> int | None:
    spawner._check_pending = True
    status = await spawner.poll()
    if status is None:
        # The Hub asks to hear of a running server's end. `_keep_polling` stands in for its timer.
        spawner.add_poll_callback(_ignore)
    spawner._check_pending = False
    return status


def _ignore() -> None:
    pass


async def _load(spawner: KubeSpawner, kind: str) -> None:
    reflector = await getattr(spawner, f"_start_watching_{kind}")()
    await reflector.first_load_future


async def _follow_progress(spawner: KubeSpawner) -> None:
    async for _ in spawner.progress():
        pass


async def _keep_polling(polls: Sequence[Poll], seconds: float) -> int:
    """Make each poll once in POLL_INTERVAL, evenly spread. A stall delays polls but skips none."""
    began, queue, made, stopped = time.monotonic(), cycle(polls), 0, 0
    for tick in range(1, round(seconds / TICK) + 1):
        await asyncio.sleep(began + tick * TICK - time.monotonic())
        due = round(len(polls) * tick * TICK / POLL_INTERVAL)
        stopped += _stopped([await next(queue)() for _ in range(due - made)])
        made = due
    return stopped


def _stopped(statuses: Sequence[int | None]) -> int:
    return len(statuses) - statuses.count(None)


def _describe(error: BaseException) -> str:
    """Its type, and the function of KubeSpawner that it came from."""
    frames = traceback.extract_tb(error.__traceback__)
    names = [frame.name for frame in frames if frame.filename.endswith("spawner.py")]
    return " in ".join(f"`{name}`" for name in [type(error).__name__, *names[-1:]])


def _timed(job: Awaitable[object]) -> asyncio.Task[float]:
    async def run() -> float:
        await job
        return time.monotonic()

    return asyncio.create_task(run())
