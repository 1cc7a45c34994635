"""One user's server: its phase, and the pod that it is known to have."""

from __future__ import annotations

import enum
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from ..runtime import shared
from ..watch import Engine, Object, Version
from .pod_state import PodState, read_pod
from .pool import Pool, reflectors
from .reasons import Reason, Why
from .upstream.view import Spawner

if TYPE_CHECKING:
    from .start import Spawn


class Phase(enum.Enum):
    """UNKNOWN -> STARTING -> RUNNING -> STOPPING -> ENDED is the usual way."""

    UNKNOWN = enum.auto()  # as when the Hub has just loaded it, or a stop has failed
    STARTING = enum.auto()
    FAILED = enum.auto()  # the spawn failed, and the Hub will now poll and stop it
    RUNNING = enum.auto()
    STOPPING = enum.auto()
    ENDED = enum.auto()


class Server:
    def __init__(self, spawner: Spawner) -> None:
        self.spawner = spawner
        self.pool = shared(Pool)
        self.phase = Phase.UNKNOWN
        #: The pod that we created or last saw alive.
        self.uid: str | None = None
        #: What the cache last showed under our name. It is kept when the pod has gone.
        self.pod: PodState | None = None
        #: The latest spawn, until its server is stopped.
        self.spawn: Spawn | None = None
        #: What `poll()` answered when it found the pod ended. The Hub asks twice more.
        self.exit_code: int | None = None
        #: What that poll saw, before it deleted the pod and the evidence with it.
        self.why_ended: Why | None = None
        #: All that KubeSpawner's `poll()` depended on, when it last found the pod alive.
        self.last_poll: object = None
        self._version: Version | None = None
        #: Whether the Hub would hear of a poll that finds it stopped.
        self.has_poll_callback = False
        #: As when the Hub starts. The first list is then newer than this server's pod.
        self.predates_cache = not any(kind == "pods" for kind, _ in reflectors)
        self.stop_count = 0
        self._stops_under_way = 0
        self._while_busy: ExitStack | None = None

    @property
    def key(self) -> str:
        return f"{self.spawner.namespace}/{self.spawner.pod_name}"

    @property
    def is_busy(self) -> bool:
        """Whether a user is waiting for it to start or stop."""
        return self.phase in (Phase.STARTING, Phase.STOPPING)

    @property
    def is_stopping(self) -> bool:
        """The Hub's stop begins with a poll, before it calls `stop()`."""
        return self.phase is Phase.STOPPING or self.spawner.pending == "stop"

    @property
    def active_spawn(self) -> Spawn | None:
        return self.spawn if self.phase is Phase.STARTING else None

    @property
    def is_inside_spawn(self) -> bool:
        """Whether the running code is part of the spawn in progress."""
        return self.active_spawn is not None and self.active_spawn.is_caller

    @property
    def why_gone(self) -> Why:
        last = self.pod
        is_explained = (
            last and self.uid in (None, last.uid) and (last.is_dead or last.is_terminating)
        )
        return last.why if last and last.why and is_explained else Why(Reason.DELETED)

    def read(self, pod: Object) -> PodState:
        return read_pod(pod, time.time(), self.pod)

    def cached_pod(self, engine: Engine) -> PodState | None:
        """Decodes the pod only if it has changed, or the passing of time may change its meaning."""
        key = self.key
        if (version := engine.version(key)) is None:
            return None
        if version != self._version or (self.pod and self.pod.is_terminating):
            self.pod, self._version = self.read(engine.objects[key]), version
        return self.pod

    def enter(self, phase: Phase) -> None:
        self.phase = phase
        if self._while_busy and not self.is_busy:
            self._while_busy.close()
        if phase in (Phase.STARTING, Phase.RUNNING):
            self.exit_code = self.why_ended = None
        if phase is Phase.STARTING:
            self.uid = self.pod = self.last_poll = self._version = None

    @property
    def while_busy(self) -> ExitStack:
        """For whatever must be undone when the start or stop is over."""
        self._while_busy = self._while_busy or ExitStack()
        return self._while_busy

    def give_priority(self, engine: Engine) -> None:
        if self.is_busy:
            self.while_busy.enter_context(engine.priority())

    @contextmanager
    def stopping(self) -> Iterator[None]:
        """Stops may overlap each other, and a new spawn may begin before they end."""
        self.enter(Phase.STOPPING)
        self.stop_count += 1
        self._stops_under_way += 1
        outcome = Phase.UNKNOWN
        try:
            yield
            outcome = Phase.ENDED
        finally:
            self._stops_under_way -= 1
            if self.phase is Phase.STOPPING and not self._stops_under_way:
                self.enter(outcome)
