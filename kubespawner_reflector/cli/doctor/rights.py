"""Who the Hub is, where it works, and which of the rights that it needs there it has."""

import argparse
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from .cluster import Cluster
from .credentials import IN_POD
from .hub_config import HubConfig
from .report import Report, Status

_RBAC = "rbac.authorization.k8s.io"
_CHECK_ONE = "If each user's namespace grants them, check one with --namespace."


class Scope(NamedTuple):
    username: str | None
    #: Where user pods run. With `per_user`, the one namespace that stands for all of theirs.
    namespace: str
    per_user: bool
    #: Whether the operator named it. Otherwise, with `per_user`, it is only the Hub's own.
    is_named: bool

    def has_one_watch(self, watch_scope: str) -> bool:
        """Does the Hub first try one watch for all namespaces?"""
        return watch_scope == "cluster" or (watch_scope == "auto" and self.per_user)


class Right(NamedTuple):
    verb: str
    resource: str
    #: None means all of them.
    namespace: str | None


def in_words(namespace: str | None) -> str:
    return f"namespace {namespace}" if namespace else "all namespaces"


def _account_namespace(username: str | None) -> str | None:
    match = re.fullmatch(r"system:serviceaccount:([a-z0-9-]+):[^:]+", username or "")
    return match[1] if match else None


async def check_scope(
    report: Report, cluster: Cluster, hub: HubConfig, arguments: argparse.Namespace
) -> Scope:
    username, own = await cluster.username() or arguments.impersonate, cluster.credentials
    message = f"The rights checked are those of {username or 'these credentials'}."
    account = f"--as system:serviceaccount:{arguments.namespace or 'NAMESPACE'}:hub"
    status: Status = "ok"
    if not (_account_namespace(username) or (own.origin == IN_POD and not arguments.impersonate)):
        status = "warning" if arguments.impersonate else "note"
        message += f" For the Hub's, name its service account in full: {account}."
    report.add("identity", status, message, username=username)

    # A Hub's pod is in the namespace of its service account.
    named = arguments.namespace or hub.spawner["namespace"]
    namespace = named or _account_namespace(arguments.impersonate) or own.namespace
    namespace = namespace or _account_namespace(username) or "default"
    per_user = arguments.all_namespaces or bool(hub.spawner["enable_user_namespaces"])
    # A misspelt namespace passes every other check, or looks like missing rights.
    is_own = (own.origin, own.namespace) == (IN_POD, namespace)
    exists = is_own or await cluster.has_namespace(namespace)
    where = f"User pods run in {'a namespace for each user' if per_user else in_words(namespace)}."
    status, message = "ok", where
    if exists is None:
        status, message = "note", f"{where} Cannot see whether {namespace} exists."
    elif not exists:
        status, message = "warning", f"There is no namespace {namespace}. Check its spelling first."
    facts = {"namespace": namespace, "user_namespaces": per_user, "exists": exists}
    report.add("scope", status, message, **facts)
    return Scope(username, namespace, per_user, is_named=arguments.namespace is not None)


def _needs(hub: HubConfig, scope: Scope) -> dict[Right, str]:
    """Each right and, if the Hub can do without it, what it is for."""
    is_sample = scope.is_named and hub.watches_by_namespace
    home = None if scope.per_user and not is_sample else scope.namespace
    needs: dict[Right, str] = {}

    def need(resource: str, *verbs: str, at: str | None = home, only_for: str = "") -> None:
        needs.update({Right(verb, resource, at): only_for for verb in verbs})

    for name, kind in hub.kinds.items():
        need(name, "list", "watch", at=None if scope.has_one_watch(kind["watch_scope"]) else home)
    need("pods", "get", "create", "delete")
    if scope.per_user:
        only_for = "" if hub.spawner["enable_user_namespaces"] else "enable_user_namespaces"
        need("namespaces", "create", at=None, only_for=only_for)
    if hub.spawner["storage_pvc_ensure"]:
        need("persistentvolumeclaims", "create")
        need("persistentvolumeclaims", "get", only_for="finding a user's existing claim")
        if hub.spawner["delete_pvc"]:
            need("persistentvolumeclaims", "delete", only_for="deleting users")
    if hub.internal_ssl or hub.spawner["services_enabled"]:
        need("services", "get", "create", "delete")
    if hub.internal_ssl:
        need("secrets", "get", "create", "delete")
    return needs


async def check_rights(
    report: Report, cluster: Cluster, hub: HubConfig, scope: Scope
) -> dict[str, str | None]:
    """Returns the namespace in which the Hub would watch each kind that it may. None is all."""
    needs, sample = _needs(hub, scope), in_words(scope.namespace)
    missing = [right for right in needs if not await cluster.allows(*right)]
    places = {right.resource: right.namespace for right in needs if right.verb == "watch"}
    groups: defaultdict[tuple[Status, str], list[Right]] = defaultdict(list)
    to_grant = list(missing)
    for right in missing:
        verb, resource, namespace = right
        where = "in the cluster" if resource == "namespaces" else f"in {in_words(namespace)}"
        is_watch = verb in ("list", "watch")
        is_fixed = hub.kinds[resource]["watch_scope"] == "cluster" if is_watch else False
        # Such a right may instead be granted in each user's namespace.
        is_divisible = not (namespace or is_fixed or resource == "namespaces")
        has_in_sample = is_divisible and await cluster.allows(verb, resource, scope.namespace)
        verdict: tuple[Status, str]
        if is_divisible and hub.watches_by_namespace and not scope.is_named:
            verdict = "warning", f"{where}. {_CHECK_ONE}"
            to_grant.remove(right)  # this site may have chosen to keep the Hub out of the rest
        elif has_in_sample:
            verdict = "warning", f"{where}. It is enough if each user's has them, as {sample} does."
        elif needs[right]:
            verdict = "warning", f"{where}. Needed only for {needs[right]}."
        elif is_divisible:
            verdict = "problem", f"{where}, and in {sample}. {_CHECK_ONE}"
        else:
            verdict = "problem", f"{where}."
        groups[verdict].append(right)
        if is_watch and has_in_sample and resource in places:
            places[resource] = scope.namespace
        elif is_watch:
            places.pop(resource, None)

    for (status, where), rights in groups.items():
        facts = [right._asdict() for right in rights]
        report.add("rights", status, f"Missing: {_summary(rights)} {where}", missing=facts)
    if not missing:
        report.add("rights", "ok", f"Granted: {_summary(needs)}.", missing=[])
    for namespace in dict.fromkeys(right.namespace for right in to_grant):
        rights = [right for right in to_grant if right.namespace == namespace]
        report.rbac += _grant(rights, namespace, scope.username or "NAME-OF-THE-USER")
    return places


def _verbs_by_resource(rights: Iterable[Right]) -> dict[str, list[str]]:
    verbs: dict[str, list[str]] = {}
    for right in rights:
        verbs.setdefault(right.resource, []).append(right.verb)
    return verbs


def _summary(rights: Iterable[Right]) -> str:
    verbs = _verbs_by_resource(rights)
    return ", ".join(f"{resource} ({', '.join(verbs[resource])})" for resource in verbs)


def _grant(rights: list[Right], namespace: str | None, username: str) -> list[dict[str, Any]]:
    verbs = _verbs_by_resource(rights)
    # Named by content, so that applying a later report does not undo an earlier one.
    digest = hashlib.sha256(repr((username, verbs)).encode()).hexdigest()
    name, kind = f"kubespawner-reflector-{digest[:8]}", "Role" if namespace else "ClusterRole"
    subject = {"apiGroup": _RBAC, "kind": "User", "name": username}
    if home := _account_namespace(username):
        subject = {"kind": "ServiceAccount", "namespace": home, "name": username.split(":")[-1]}

    def manifest(kind: str, **content: object) -> dict[str, Any]:
        metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
        return {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, **content}

    rules = [{"apiGroups": [""], "resources": [each], "verbs": verbs[each]} for each in verbs]
    binding = {"roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name}, "subjects": [subject]}
    return [
        manifest(kind, rules=rules),
        manifest(f"{kind}Binding", **binding),
    ]
