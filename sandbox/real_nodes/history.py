"""Watches a namespace, and keeps what happens to each pod as the steps of a recording."""

import asyncio
import time
from collections import defaultdict
from contextlib import ExitStack

from ..client import Client
from ..objects import Object
from ..service import LoopThread, Service
from ..watching import watch


class History(Service):
    """A step's `at` is the wall clock's time, and its objects are whole."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._path = f"/api/v1/namespaces/{namespace}"
        self._steps: dict[str, list[Object]] = defaultdict(list)
        self._watches: list[asyncio.Task[None]] = []

    def of(self, pod_name: str) -> list[Object]:
        if self._cleanup is None:
            raise RuntimeError("The history has been stopped")
        for task in self._watches:
            if task.done():
                raise RuntimeError(f"A watch broke off: {task.exception()}")
        return list(self._steps[pod_name])

    def add(self, pod_name: str, **step: object) -> None:
        self._steps[pod_name].append({"at": time.time(), **step})

    def _start(self, cleanup: ExitStack) -> None:
        cleanup.enter_context(LoopThread("history")).run(self._begin())

    async def _begin(self) -> None:
        for path in (f"{self._path}/pods", f"{self._path}/events"):
            version = self._client.get(path)["metadata"]["resourceVersion"]
            self._watches.append(asyncio.create_task(self._follow(path, version)))

    async def _follow(self, path: str, version: str) -> None:
        while True:
            async for change, obj in watch(self._client, path, version):
                if change == "ERROR":
                    raise RuntimeError(obj["message"])
                version = obj["metadata"]["resourceVersion"]
                if obj["kind"] == "Pod":
                    self.add(obj["metadata"]["name"], pod=obj)
                    if change == "DELETED":
                        self.add(obj["metadata"]["name"], gone=True)
                elif change != "DELETED":
                    self.add(obj["involvedObject"]["name"], event=obj)
