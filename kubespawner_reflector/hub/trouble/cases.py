"""Troubled servers, and what they have in common. Pure."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from ..upstream.view import Names

# Fewer than this have something in common by chance.
FEWEST_FOR_A_LEAD = 3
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
    """What most of them share. `usual` counts the nodes and images of the servers that run.

    To share what most servers have anyway, such as a site's only image, says nothing.
    """
    found = []
    for field, phrase in _PHRASES.items():
        values = Counter(value for case in cases if (value := getattr(case, field)))
        for value, count in values.most_common(1):
            share, running = count / len(cases), usual.get(field, Counter())
            usual_share = running[value] / running.total() if running else 0
            if count >= FEWEST_FOR_A_LEAD and share > 1 / 2 and usual_share <= share / 2:
                found.append(f"{count} of {len(cases)} {noun} {phrase} {value}.")
    return found
