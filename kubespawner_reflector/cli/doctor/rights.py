"""The rights that the Hub needs, and which of them it has."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

from .hub_config import HubConfig, Kind
from .report import Report, Status
from .scope import Scope, place
from .server import Server

WATCH_VERBS = ("list", "watch")
_CHECK_ONE = "If each user's namespace grants them, check one with --namespace."


@dataclass(frozen=True)
class Right:
    verb: str
    resource: str
    #: None means all of them.
    namespace: str | None


@dataclass(frozen=True)
class Need:
    right: Right
    #: Whether it may instead be granted in each user's namespace.
    divisible: bool = False
    #: If the Hub can do without it: what it is for.
    only_for: str | None = None


def _grants_by_namespace(hub: HubConfig) -> bool:
    """A site that chose to watch by namespace may well grant its rights that way too."""
    return any(kind["watch_scope"] == "namespace" for kind in hub.kinds)


def needs_of(hub: HubConfig, scope: Scope) -> Iterator[Need]:
    everywhere = scope.per_user and not (scope.is_named and _grants_by_namespace(hub))

    def where_users_run(resource: str, *verbs: str, only_for: str | None = None) -> Iterator[Need]:
        for verb in verbs:
            right = Right(verb, resource, None if everywhere else scope.namespace)
            yield Need(right, divisible=everywhere, only_for=only_for)

    for kind in hub.kinds:
        if scope.is_shared(kind):
            may_fall_back = kind["watch_scope"] == "auto"
            yield from (Need(Right(verb, kind.name, None), may_fall_back) for verb in WATCH_VERBS)
        else:
            yield from where_users_run(kind.name, *WATCH_VERBS)
    yield from where_users_run("pods", "get", "create", "delete")

    if scope.per_user:
        only_for = None if hub.spawner["enable_user_namespaces"] else "enable_user_namespaces"
        yield Need(Right("create", "namespaces", None), only_for=only_for)
    if hub.spawner["storage_pvc_ensure"]:
        claims = "persistentvolumeclaims"
        yield from where_users_run(claims, "create")
        yield from where_users_run(claims, "get", only_for="finding a user's existing claim")
        if hub.spawner["delete_pvc"]:
            yield from where_users_run(claims, "delete", only_for="deleting users")
    if hub.internal_ssl or hub.spawner["services_enabled"]:
        yield from where_users_run("services", "get", "create", "delete")
    if hub.internal_ssl:
        yield from where_users_run("secrets", "get", "create", "delete")


class Rights:
    def __init__(self, hub: HubConfig, scope: Scope, granted: set[Right]) -> None:
        self._needs = list(needs_of(hub, scope))
        self._cannot_tell = _grants_by_namespace(hub) and not scope.is_named
        self._scope = scope
        self._granted = granted

    @classmethod
    async def ask(cls, server: Server, hub: HubConfig, scope: Scope) -> Rights:
        needs = list(needs_of(hub, scope))
        granted = await _granted(server, [need.right for need in needs])
        lacking = [need.right for need in needs if need.divisible and need.right not in granted]
        granted |= await _granted(server, [_within(scope, right) for right in lacking])
        return cls(hub, scope, granted)

    @property
    def missing(self) -> list[Right]:
        return [need.right for need in self._needs if need.right not in self._granted]

    def _allow_watch(self, kind: Kind, namespace: str | None) -> bool:
        return all(
            {Right(verb, kind.name, namespace), Right(verb, kind.name, None)} & self._granted
            for verb in WATCH_VERBS
        )

    def watch_places(self, kind: Kind) -> list[str | None]:
        """Where the Hub may watch a kind, in the order that it tries. None is all namespaces."""
        places: list[str | None] = [None] if self._scope.is_shared(kind) else []
        if kind["watch_scope"] != "cluster":
            places.append(self._scope.namespace)
        return [namespace for namespace in places if self._allow_watch(kind, namespace)]

    def report_to(self, report: Report) -> None:
        groups: defaultdict[tuple[Status, str], list[Right]] = defaultdict(list)
        for need in self._needs:
            if need.right not in self._granted:
                groups[self._judge(need)].append(need.right)
        for (status, where), rights in groups.items():
            message = f"Missing: {_summary(rights)} {where}"
            report.add("rights", status, message, missing=[asdict(right) for right in rights])
        if not groups:
            summary = _summary(need.right for need in self._needs)
            report.add("rights", "ok", f"Granted: {summary}.", missing=[])

    def _judge(self, need: Need) -> tuple[Status, str]:
        where, sample = f"in {place(need.right.namespace)}", place(self._scope.namespace)
        if need.right.resource == "namespaces":
            where = "in the cluster"
        if need.divisible and self._cannot_tell:
            return "warning", f"{where}. {_CHECK_ONE}"
        if need.divisible and _within(self._scope, need.right) in self._granted:
            return "warning", f"{where}. It is enough if each user's has them, as {sample} does."
        if need.only_for:
            return "warning", f"{where}. Needed only for {need.only_for}."
        if need.divisible:
            return "problem", f"{where}, and in {sample}. {_CHECK_ONE}"
        return "problem", f"{where}."


def _within(scope: Scope, right: Right) -> Right:
    return Right(right.verb, right.resource, scope.namespace)


async def _granted(server: Server, rights: list[Right]) -> set[Right]:
    questions = [asyncio.create_task(server.allows(**asdict(right))) for right in rights]
    try:
        answers = await asyncio.gather(*questions)
    finally:
        for question in questions:  # after one failure, the rest would outlive the transport
            question.cancel()
    return {right for right, allowed in zip(rights, answers, strict=True) if allowed}


def verbs_by_resource(rights: Iterable[Right]) -> dict[str, list[str]]:
    verbs: dict[str, list[str]] = {}
    for right in rights:
        verbs.setdefault(right.resource, []).append(right.verb)
    return verbs


def _summary(rights: Iterable[Right]) -> str:
    return ", ".join(
        f"{resource} ({', '.join(verbs)})" for resource, verbs in verbs_by_resource(rights).items()
    )
