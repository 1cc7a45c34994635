"""Troubled servers, and what they have in common. Pure."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from ...pods.blame import node_could_cause
from ..upstream.view import Names

# Fewer than this have something in common by chance.
FEWEST_FOR_A_LEAD = 3
# By how much their share must exceed that of the servers that run.
MARGIN = 0.25
_PHRASES = {"node": "are on", "image": "have the image", "reason": "have the reason"}


class Case(NamedTuple):
    names: Names
    #: "waiting", or a `what` of the record.
    what: str
    reason: str
    node: str
    image: str
    time: datetime
    details: str
    last_lines: tuple[str, ...] = ()
    repeats: int = 1
    first_details: str = ""


class Group(NamedTuple):
    reason: str
    node: str
    image: str
    #: The newest comes first.
    cases: list[Case]


def grouped(cases: Iterable[Case]) -> list[Group]:
    """The largest comes first."""
    alike = defaultdict(list)
    for case in sorted(cases, key=lambda case: case.time, reverse=True):
        alike[case.reason, case.node, case.image].append(case)
    return sorted((Group(*key, found) for key, found in alike.items()), key=lambda g: -len(g.cases))


def leads(cases: list[Case], noun: str, usual: Mapping[str, Counter[str]]) -> list[str]:
    """What most of them share. `usual` counts the nodes and images of the servers that run."""
    by_server = {case.names: case for case in sorted(cases, key=lambda case: case.time)}
    latest = list(by_server.values())
    of_nodes = [c for c in latest if c.node and node_could_cause(c.reason, c.details)]
    found = [
        _lead("node", latest, noun, usual["node"])
        or _lead("node", of_nodes, f"{noun} that a node could cause", usual["node"]),
        _lead("image", latest, noun, usual["image"]),
        _lead("reason", latest, noun, None),
    ]
    return [lead for lead in found if lead]


def _lead(field: str, cases: list[Case], noun: str, running: Counter[str] | None) -> str:
    values = Counter(value for case in cases if (value := getattr(case, field)))
    if not values:
        return ""
    ((value, count),) = values.most_common(1)
    share = count / len(cases)
    if count < FEWEST_FOR_A_LEAD or share <= 1 / 2:
        return ""
    # To share what most servers have anyway, such as a site's only image, says nothing.
    if running is not None:
        is_the_only_one = len(values | running) == 1
        usual_share = running[value] / max(1, running.total())
        if is_the_only_one or share < usual_share + MARGIN:
            return ""
    return f"{count} of {len(cases)} {noun} {_PHRASES[field]} {value}."
