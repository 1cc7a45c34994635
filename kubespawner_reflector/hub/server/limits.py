"""`fail_spawn_after_seconds`: how long a spawn has been in each kind of trouble."""

from __future__ import annotations

import math
from collections import defaultdict

from ...pods.reasons import LIMITED_BY, Why
from ...pods.starting import may_hide_work
from .caches import cache_of
from .server import Server


class Limits:
    def __init__(self, server: Server, now: float) -> None:
        self._server = server
        self._seconds: dict[str, float] = defaultdict(float)
        self._trouble: str | None = None
        self._noted_at = now
        #: A new pod, or a new stage, starts each count again.
        self._counted_for: object = None
        self._claims_read_at = -math.inf

    def claims_read(self, as_of: float) -> None:
        self._claims_read_at = as_of

    def note(self, why_waiting: Why | None, now: float) -> None:
        if self._trouble:
            self._seconds[self._trouble] += now - self._noted_at
        pod = self._server.own_pod
        if (position := pod and (pod.uid, pod.stage)) != self._counted_for:
            self._seconds.clear()
            self._counted_for = position
        self._trouble = LIMITED_BY.get(why_waiting.reason) if why_waiting else None
        self._noted_at = now

    @property
    def are_exceeded(self) -> bool:
        if self._trouble is None:
            return False
        spawner = self._server.spawner
        # A profile's overrides change a dict in place, which skips the trait's checks.
        spawner.fail_spawn_after_seconds = spawner.fail_spawn_after_seconds
        limit = spawner.fail_spawn_after_seconds.get(self._trouble, math.inf)
        excess = self._seconds[self._trouble] - limit
        ran_out_at = self._noted_at - excess
        return excess >= 0 and self._can_rule_out_work(as_of=ran_out_at)

    def _can_rule_out_work(self, as_of: float) -> bool:
        """No limit may end a spawn that the cluster is working on, which only an event may show."""
        pod = self._server.own_pod
        # The scheduler leaves its old verdict standing while a volume is made for the chosen node.
        if self._trouble == "unschedulable" and pod and pod.awaited_claims:
            return self._claims_read_at >= as_of
        pods, events = cache_of(self._server, "pods"), cache_of(self._server, "events")
        body = pods.objects.get(self._server.key) if pods else None
        if body is None:
            return False
        return (events is not None and events.status.is_fresh) or not may_hide_work(body)
