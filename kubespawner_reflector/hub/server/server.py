"""What we know of one user's server: its phase, and the pod that it has."""

from __future__ import annotations

import enum
import time
from datetime import datetime
from typing import Any

from ...pods.endings import why_killed
from ...pods.fields import Events
from ...pods.reasons import Reason, Why
from ...pods.state import PodState, read_pod
from ...pods.text import safe_text
from ...runtime import shared
from ...watch import Engine, Object, Signal, Version
from ..pool import Pool, reflectors
from ..reporting import record
from ..upstream import database, view
from .orders import Order

#: Ends each log line about a server.
NAMES = " [user=%r server=%r node=%r]"


class Phase(enum.Enum):
    UNKNOWN = enum.auto()
    CHECKING = enum.auto()  # a Hub that starts has found it in its database
    STARTING = enum.auto()
    CANCELLED = enum.auto()  # by a stop during its spawn, or by the Hub's own end
    FAILED = enum.auto()  # the Hub has given up on its spawn, and will stop it
    RUNNING = enum.auto()  # it has passed the Hub's HTTP check
    ENDED = enum.auto()  # it has died or was asked to stop, and we have said so


class Server:
    def __init__(self, spawner: view.Spawner) -> None:
        self.spawner = spawner
        self.pool = shared(Pool)
        #: Of its user and itself. Asking the Hub for them can be a query, which can fail.
        self.names = "", ""
        self.stops_under_way = 0
        #: The deletions that are under way.
        self.orders: list[Order] = []
        self.deletion_began = Signal()
        #: As it is saved. Most servers' is never needed, so it is read only then.
        self.record: object = None
        self.reset(Phase.UNKNOWN)

    def reset(self, phase: Phase) -> None:
        self.phase = phase
        #: The pod that we created, or that the API server has shown to have our name.
        self.uid: str | None = None
        #: The IP that the same evidence gave it.
        self.ip: str | None = None
        #: The pod that a stop waits for. In a spawn it may be an earlier one.
        self.deleted_uid: str | None = None
        #: What the cache last showed under our name. It is kept when the pod has gone.
        self.pod: PodState | None = None
        #: Those of that pod, while a spawn or a death needs them.
        self.events: Events = ()
        #: What a poll found when it called the server stopped.
        self.why_ended: Why | None = None
        #: Whether the last Hub ended before this server's spawn did.
        self.was_starting = False
        #: Whether an earlier Hub made its pod, and we have yet to see that.
        self.awaits_inherited_pod = False
        #: Whether the proxy has yet to hear of a new address.
        self.has_moved = False
        #: What holds up the request under way, or has made us give up.
        self.held_up_by: Why | None = None
        self._read_from: tuple[Version, Events] | None = None

    def begin_check(self) -> None:
        if self.phase is Phase.UNKNOWN:
            self.phase, self.was_starting = Phase.CHECKING, not self.has_address
            self.awaits_inherited_pod = True

    def learn_names(self) -> None:
        self.names = self.spawner.user.name, self.spawner.name

    @property
    def key(self) -> str:
        return f"{self.spawner.namespace}/{self.spawner.pod_name}"

    @property
    def has_address(self) -> bool:
        """The Hub saves one when `start()` returns."""
        return bool(self.spawner.server and self.spawner.server.ip)

    @property
    def is_stopping(self) -> bool:
        """The Hub's stop begins with a poll, before it calls `stop()`."""
        return bool(self.stops_under_way) or self.spawner.pending == "stop"

    @property
    def has_user_waiting(self) -> bool:
        return self.phase is Phase.STARTING or self.is_stopping

    # Its reflectors

    def cache(self, kind: str = "pods") -> Engine | None:
        reflector = reflectors.get(view.reflector_key(self.spawner, kind))
        return reflector.engine if reflector else None

    async def engine(self) -> Engine:
        """The cache of pods, started if need be. During an outage it may be unfilled."""
        if reflector := self.pool.working(view.reflector_key(self.spawner, "pods")):
            return reflector.engine
        await view.start_watching(self.spawner, "pods")
        member = self.pool.get(view.reflector_key(self.spawner, "pods"))
        if member and member.was_never_allowed:  # so we are trying the namespace's own
            member = self.pool.get(("pods", self.spawner.namespace)) or member
        # A site's override may have started none.
        reflector = (
            member.reflector if member else await view.start_usual_pod_reflector(self.spawner)
        )
        return reflector.engine

    # Its pod

    def read(self, pod: Object) -> PodState:
        return read_pod(pod, time.time(), self.pod, self.events)

    def cached_pod(self, engine: Engine) -> PodState | None:
        """Decodes the pod only if it has changed, or the passing of time may change its meaning."""
        key = self.key
        if (version := engine.version(key)) is None:
            return None
        if (version, self.events) != self._read_from or (self.pod and self.pod.is_terminating):
            self.pod, self._read_from = self.read(engine.objects[key]), (version, self.events)
        return self.pod

    def adopt(self, pod: PodState) -> None:
        self.uid, self.ip, self.awaits_inherited_pod = pod.uid, pod.ip, False

    def note_creation(self, key: str, uid: str | None) -> None:
        """Without a uid, a pod is about to be made. That voids what was decided about its name."""
        if uid is None:
            self.pool.creations.tell(key)
        if key == self.key:
            self.uid, self.ip, self.why_ended, self.deleted_uid = uid, None, None, None

    @property
    def why_gone(self) -> Why:
        last = self.pod
        if last and last.why and self.uid in (None, last.uid) and last.cannot_start:
            return last.why
        killed = why_killed(self.events)
        if killed and killed.reason is not Reason.HOOK_FAILED:
            return Why(killed.reason, safe_text(killed.detail))
        return Why(Reason.DELETED)

    # Its record

    @property
    def started(self) -> datetime | None:
        return getattr(self.spawner.orm_spawner, "started", None)

    def save(self, changed: record.Record) -> None:
        """The Hub saves the state only after a start and after a stop."""
        self.record = record.written(changed)
        saved = {record.KEY: self.record}
        database.edit_state(self.spawner, self.names, record.KEY, lambda state: state | saved)

    # Words

    def message(self, why: Why) -> str:
        """For its user. Plain text, never HTML. The cluster's words can name other tenants."""
        quotation = f"Details: {why.detail}" if why.detail and self.spawner.events_enabled else ""
        sentence = self.spawner.reason_messages.get(why.reason.value, "{sentence}")
        sentence = sentence.replace("{sentence}", why.sentence)
        return f"{sentence.replace('{memory_limit}', why.memory_limit)} {quotation}".strip()

    def give_up(self, why: Why) -> str:
        """Returns the message for the exception."""
        self.held_up_by = why
        return self.message(why)

    def log(self, level: int, text: str, *args: object, **options: Any) -> None:
        names = *self.names, self.pod.node if self.pod else ""
        text += NAMES
        self.spawner.log.log(level, text, *args, *names, **options)
