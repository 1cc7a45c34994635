"""A gauge that names the few nodes with the most recent trouble."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ...diagnostics.metrics import metric_name
from ...pods.blame import node_could_cause
from ...pods.reasons import LIMITED_BY, Reason, Why
from ..server.server import News
from ..upstream.view import Names
from . import timeline

MOST_NODES = 5
RECENT_SECONDS = 15 * 60
_WAITS_IN_TROUBLE = {*LIMITED_BY, Reason.NETWORK}


class TroubledNodes(Collector):
    def __init__(self) -> None:
        #: When each server last had trouble on each node. The oldest comes first.
        self._seen: dict[tuple[str, Names], float] = {}

    def note(self, news: News) -> None:
        if news.node and node_could_cause(news.why.reason.value, news.why.detail):
            self._seen.pop((news.node, news.names), None)
            self._seen[news.node, news.names] = time.monotonic()
        self._forget_old()

    def _forget_old(self) -> None:
        too_old = time.monotonic() - RECENT_SECONDS
        while self._seen and self._seen[oldest := next(iter(self._seen))] < too_old:
            del self._seen[oldest]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        self._forget_old()
        stuck = {
            (spawn.pod.node, spawn.names)
            for spawn in timeline.under_way
            if spawn.pod and spawn.pod.node and spawn.why and _node_may_hold_up(spawn.why)
        }
        meaning = "Servers with trouble in the last 15 minutes, on the nodes that have most"
        gauge = GaugeMetricFamily(metric_name("node_troubled_servers"), meaning, labels=["node"])
        by_node = Counter(node for node, _ in {*stuck, *self._seen})
        for node, count in by_node.most_common(MOST_NODES):
            gauge.add_metric([node], count)
        yield gauge


def _node_may_hold_up(why: Why) -> bool:
    reason = why.as_failure.reason  # a new try at a pull is still that trouble
    return reason in _WAITS_IN_TROUBLE and node_could_cause(reason.value, why.detail)


TROUBLED_NODES = TroubledNodes()
REGISTRY.register(TROUBLED_NODES)
