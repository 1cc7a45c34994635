"""One user's server. Every change of its phase, its pod and its cause is in this file.

Others tell it what has happened, and ask it questions that change nothing. It does no I/O.

    UNKNOWN --spawn_began--> STARTING --> FAILED or CANCELLED
       |                        |
       | check_began            | passed_check
       v                        v
    CHECKING or RESUMING --> RUNNING <--> STOPPING
       |           |            |            |
       v           v            v            v
     ENDED     ABANDONED      ENDED        ENDED

Those are the usual ways. ENDED leads back to RUNNING if a crash loop ends while the Hub still has
the server. What proves a death is in poll.py.
"""

from __future__ import annotations

import enum
import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

from ...pods.endings import why_killed, with_evictor
from ...pods.fields import Events
from ...pods.reasons import Reason, Why
from ...pods.state import PodState, Stage, read_pod
from ...pods.text import safe_text
from ...watch import Object, Version
from ..upstream.view import Names, Spawner


class Phase(enum.Enum):
    UNKNOWN = enum.auto()  # no Hub is looking after it
    STARTING = enum.auto()
    FAILED = enum.auto()  # the Hub has given up on its spawn, and stops it
    CANCELLED = enum.auto()  # by a stop during its spawn, or by the Hub's own end
    CHECKING = enum.auto()  # a starting Hub has found it in its database, with an address
    RESUMING = enum.auto()  # the same, without one: the last Hub ended during its spawn
    ABANDONED = enum.auto()  # that spawn has come to nothing, and the starting Hub stops it
    RUNNING = enum.auto()
    STOPPING = enum.auto()  # it was running, and the Hub was asked to stop it
    ENDED = enum.auto()  # it was running, and its pod has stopped


What = Literal["failed_to_start", "crashed", "node_silent", "died", "stopped"]


class News(NamedTuple):
    """All that a listener needs to tell of it, even after the server has moved on."""

    what: What
    why: Why
    names: Names
    key: str
    pod: PodState | None
    #: The phase in which it happened.
    phase: Phase

    @property
    def node(self) -> str:
        return self.pod.node if self.pod else ""


_IN_A_SPAWN = (Phase.STARTING, Phase.FAILED, Phase.CANCELLED)
_CUT_SHORT = Why(Reason.HUB_ERROR, "the Hub was restarted during the spawn")


class Server:
    def __init__(self, spawner: Spawner, names: Names, listen: Callable[[News], None]) -> None:
        """`listen` must be quick, and not raise."""
        self.spawner = spawner
        self._names, self._listen = names, listen
        self._calls_of_stop = 0
        self._begin_anew(Phase.UNKNOWN)

    def _begin_anew(self, phase: Phase) -> None:
        self._phase = phase
        self._uid: str | None = None
        self._pod: PodState | None = None
        self._events: Events = ()
        self._read_from: tuple[Version, Events] | None = None
        self._why: Why | None = None
        #: How often its notebook had exited when we took that for a crash loop, if we have.
        self._exits_in_loop = math.inf
        self._awaits_inherited_pod = self._has_moved = False

    def _tell(self, what: What, why: Why) -> None:
        self._listen(News(what, why, self._names, self.key, self._pod, self._phase))

    # Questions

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def names(self) -> Names:
        return self._names

    @property
    def key(self) -> str:
        """Of its pod. A hook or a profile may change it as a spawn begins."""
        return f"{self.spawner.namespace}/{self.spawner.pod_name}"

    @property
    def uid(self) -> str | None:
        """Of the pod that we created, or that the API server has shown to have our name."""
        return self._uid

    @property
    def pod(self) -> PodState | None:
        """The last that we saw under our name. It is kept when the pod has gone."""
        return self._pod

    @property
    def own_pod(self) -> PodState | None:
        """The same, unless that may be an earlier or a later pod."""
        return self._pod if self._pod and self._pod.uid == self._uid else None

    @property
    def why(self) -> Why | None:
        """Why its pod has ended, or what it was waiting for when the Hub gave up on it."""
        return self._why

    @property
    def has_lost_pod(self) -> bool:
        has_cause = self._why is not None
        may_be_cause_of_a_wait = self._phase is Phase.FAILED
        return has_cause and not may_be_cause_of_a_wait

    @property
    def why_gone(self) -> Why:
        """What to say of a pod that no longer exists."""
        last = self._pod if self._uid is None else self.own_pod
        if last and last.why and last.cannot_start:
            why = with_evictor(last.why, self._events)
        elif (killed := why_killed(self._events)) and killed.reason is not Reason.HOOK_FAILED:
            why = killed
        else:
            return Why(Reason.DELETED)
        return replace(why, detail=safe_text(why.detail))

    @property
    def may_be_in_use(self) -> bool:
        return self._phase in (Phase.CHECKING, Phase.RESUMING, Phase.RUNNING)

    @property
    def is_stopping(self) -> bool:
        """The Hub's stop begins with the proxy and a poll, before it calls `stop()`."""
        return self._calls_of_stop > 0 or self.spawner.pending == "stop"

    @property
    def should_keep_running(self) -> bool:
        return self._phase is Phase.RUNNING and not self.is_stopping

    @property
    def has_user_waiting(self) -> bool:
        return self._phase is Phase.STARTING or self.is_stopping

    @property
    def needs_route(self) -> bool:
        """Whether the proxy has yet to hear of a new address, and the Hub would let it."""
        return self._has_moved and self._phase is Phase.RUNNING

    def read(self, body: Object) -> PodState:
        """What a pod means, in the light of what we have seen."""
        return read_pod(body, time.time(), self._pod, self._events)

    def is_current(self, version: Version | None) -> bool:
        """Whether `pod` says all that this version would. Time alone can end a terminating pod."""
        is_terminating = self._pod is not None and self._pod.is_terminating
        return (version, self._events) == self._read_from and not is_terminating

    # What happens to its pod

    def pod_requested(self) -> None:
        """A new pod is about to be made, so what we knew of an earlier one is void."""
        self._uid = self._why = None

    def pod_identified(self, uid: str) -> None:
        """The API server has said which pod has our name."""
        self._uid, self._awaits_inherited_pod = uid, False

    def events_seen(self, events: Events) -> None:
        self._events = events

    def pod_seen(self, body: Object) -> None:
        """In the cache."""
        before, pod = self._pod, self.read(body)
        self._pod = pod
        self._read_from = Version(pod.uid, body["metadata"]["resourceVersion"]), self._events
        if self._awaits_inherited_pod:  # the first list is consistent, so this is no earlier one
            self.pod_identified(pod.uid)
        # In a spawn, a lagging cache may still show an earlier pod. Later it may be a replacement.
        is_identity_in_doubt = pod.uid != self._uid and self._phase not in _IN_A_SPAWN
        if is_identity_in_doubt:
            self._uid = None

        is_same_pod = before is not None and before.uid == pod.uid
        if before and is_same_pod and self.should_keep_running and not pod.is_terminating:
            if pod.exits > before.exits and pod.last_crash and not pod.is_dead:
                self._tell("crashed", pod.last_crash)
            if pod.is_node_silent and not before.is_node_silent:
                self._tell("node_silent", Why(Reason.NODE_LOST))
        elif self._has_outlived_crash_loop(pod):
            self._phase, self._why, self._exits_in_loop = Phase.RUNNING, None, math.inf
            self._tell("crashed", pod.last_crash or Why(Reason.CRASHED))

    def _has_outlived_crash_loop(self, pod: PodState) -> bool:
        """A poll that cannot delete the pod raises, so the Hub keeps it, and its user may go on."""
        is_kept_by_hub = self._phase is Phase.ENDED and self.spawner.ready
        # A cache that lags may still show one of the runs before, which has fewer exits.
        is_after_loop = pod.uid == self._uid and pod.exits >= self._exits_in_loop
        return is_kept_by_hub and is_after_loop and not (pod.is_dead or pod.is_terminating)

    def pod_stopped(self, body: Object) -> None:
        """The API server has shown a pod that has ended, or that we give up on."""
        self._pod = pod = self.read(body)
        self.pod_identified(pod.uid)
        self._exits_in_loop = pod.exits if pod.stage is Stage.LOOPING else math.inf
        self.pod_lost((pod.why if pod.is_dead else pod.last_crash) or Why(Reason.UNKNOWN))

    def pod_gone(self) -> None:
        """The API server has shown that there is no pod."""
        is_yet_to_be_made = self._phase is Phase.STARTING and self._uid is None
        if not is_yet_to_be_made:
            self.pod_lost(self.why_gone)

    def pod_lost(self, why: Why) -> None:
        """The first cause stands. A spawn tells of its own failure, once it is over."""
        if self._phase is Phase.FAILED or self._why:
            return
        self._why = why
        if self._phase is Phase.RESUMING:
            self._tell("failed_to_start", why if self._pod else _CUT_SHORT)
            self._phase = Phase.ABANDONED
        elif self._phase in (Phase.CHECKING, Phase.RUNNING):
            self._tell("died", why)
            self._phase = Phase.ENDED
        elif self._phase is Phase.STOPPING:
            self._phase = Phase.ENDED

    def address_changed(self) -> None:
        self._has_moved = True

    def route_requested(self) -> None:
        self._has_moved = False

    # What the Hub does with it

    def spawn_began(self, names: Names) -> None:
        self._names = names
        self._begin_anew(Phase.STARTING)

    def spawn_given_up(self, why_waiting: Why | None) -> None:
        if self._phase is Phase.STARTING:
            self._phase, self._why = Phase.FAILED, self._why or why_waiting

    def spawn_failed(self, why: Why) -> None:
        if self._phase in (Phase.STARTING, Phase.FAILED):
            self._tell("failed_to_start", why)
            self._phase, self._events = Phase.FAILED, ()

    def spawn_cancelled(self) -> None:
        if self._phase in (Phase.STARTING, Phase.FAILED):
            self._phase, self._events = Phase.CANCELLED, ()

    def spawn_succeeded(self) -> None:
        self._events = ()
        if self._phase is Phase.STARTING:  # so no Hub has checked it
            self._phase = Phase.UNKNOWN

    def check_began(self, has_address: bool) -> None:
        """By a Hub that is starting."""
        if self._phase is Phase.UNKNOWN:
            self._begin_anew(Phase.CHECKING if has_address else Phase.RESUMING)
            self._awaits_inherited_pod = True

    def passed_check(self, has_address: bool) -> None:
        """We infer this from a call that a site may also make, in `__init__` or a hook."""
        is_credible = {
            Phase.STARTING: has_address,
            Phase.RESUMING: has_address,
            Phase.CHECKING: True,
            Phase.UNKNOWN: self._pod is not None,
        }.get(self._phase, False)
        if is_credible:
            self._has_moved |= self._phase is Phase.RESUMING  # it has never had a route
            self._phase, self._why = Phase.RUNNING, None

    def stop_began(self) -> None:
        """By the Hub, once any spawn is over."""
        if self._phase in (Phase.CHECKING, Phase.RESUMING):  # so it has failed its check
            why = self._pod.why if self._pod else None
            self.pod_lost(why.as_failure if why else Why(Reason.NO_ANSWER))
        elif self._phase is Phase.CANCELLED:
            self._tell("failed_to_start", Why(Reason.STOPPED))
            self._phase = Phase.FAILED
        elif self._phase is Phase.RUNNING:
            self._tell("stopped", Why(Reason.STOPPED))
            self._phase = Phase.STOPPING

    def stop_given_up(self) -> None:
        """As when the proxy refuses to drop its route."""
        if self._phase is Phase.STOPPING:
            self._phase = Phase.RUNNING

    def stop_called(self) -> None:
        """By anyone."""
        self._calls_of_stop += 1

    def stop_returned(self) -> None:
        self._calls_of_stop -= 1
