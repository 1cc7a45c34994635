"""Make the view's HTML. All that grows with the number of users is done in a thread."""

from __future__ import annotations

from collections import Counter
from datetime import timedelta
from functools import cache
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from traitlets.log import get_logger

from ... import __about__
from ...runtime import shared
from ..extras.orphans import Orphans
from ..pool import reflectors
from ..reporting import timeline
from ..reporting.notices import in_words, utc_now
from ..server.monitor import Monitor
from ..upstream import database
from .cases import Case, Group, grouped, leads
from .records import SCOPE, access_of, cases_since

# A cache that has been stale for less, as while it is first filled, is no cause for alarm.
CATCHING_UP_SECONDS = 3


class Section(NamedTuple):
    title: str
    size: int
    groups: list[Group]


async def render(user: Any, parsed_scopes: dict[str, Any]) -> str:
    """Nothing for those who may not read the records. It never breaks the rest of the page."""
    if SCOPE not in parsed_scopes:
        return ""
    try:
        engine, filters = user.db.get_bind(), parsed_scopes[SCOPE]
        waiting, usual = _waiting(), _usual()
        facts = {"caches": _caches(), "orphans": shared(Orphans).keys}
        return await database.off_the_loop(engine, _render, filters, waiting, usual, facts)
    except Exception as error:
        # SQLAlchemy's own message could quote a state.
        get_logger().warning("Cannot show the view of trouble (%s)", type(error).__name__)
        return '<p class="container">The servers\' records cannot be read now.</p>'


def _waiting() -> list[Case]:
    cases = []
    for spawn in timeline.under_way:
        node, image = (spawn.pod.node, spawn.pod.image) if spawn.pod else ("", "")
        details = spawn.why.detail if spawn.why else ""
        cases.append(Case(spawn.names, "waiting", spawn.label, node, image, spawn.began, details))
    return cases


def _usual() -> dict[str, Counter[str]]:
    pods = [server.pod for server in shared(Monitor).servers.values() if server.pod]
    return {"node": Counter(p.node for p in pods), "image": Counter(p.image for p in pods)}


def _caches() -> dict[str, float | None]:
    """By kind that is watched: how long its stalest cache has been stale, or None."""
    ages: dict[str, list[float]] = {}
    for (kind, _), reflector in reflectors.items():
        if kind in ("pods", "events"):  # a site may have reflectors of its own
            age = reflector.engine.status.stale_seconds
            ages.setdefault(kind, []).extend([] if age is None else [age])
    return {kind: max(stale, default=None) for kind, stale in ages.items()}


def _render(
    engine: Any,
    filters: Any,
    waiting: list[Case],
    usual: dict[str, Counter[str]],
    facts: dict[str, Any],
) -> str:
    now, access = utc_now(), access_of(engine, filters)
    waiting = [case for case in waiting if access.allows(case.names)]
    day = [c for c in cases_since(engine, now - timedelta(days=1)) if access.allows(c.names)]
    hour = [case for case in day if case.time >= now - timedelta(hours=1)]
    recent = (hour, "failures in the last hour") if hour else (day, "failures in the last day")
    titled = {"Waiting now": waiting, "Last hour": hour, "Last day": day}
    return _template().render(
        facts,
        version=__about__.version,
        catching_up_seconds=CATCHING_UP_SECONDS,
        has_full_access=access.is_full,
        leads=[*leads(*recent, usual), *leads(waiting, "waiting spawns", usual)],
        sections=[Section(title, len(cases), grouped(cases)) for title, cases in titled.items()],
        age=lambda time: in_words(max(timedelta(), now - time)),
    )


@cache
def _template() -> Template:
    """In an environment of our own, since a site may have turned the Hub's escaping off."""
    loader = PackageLoader(__name__.rpartition(".")[0])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template("trouble.html")
