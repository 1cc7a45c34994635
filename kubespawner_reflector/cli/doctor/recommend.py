"""The settings to change, as values for the z2jh Helm chart."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...diagnostics.advice import SHORT_AUDIT_SECONDS, SHORT_WATCH_SECONDS
from ...settings import ReflectorSettings
from .probes import Findings
from .scope import Scope

INSTALL = "On Zero to JupyterHub, `kubespawner-reflector install -f config.yaml` sets it up."
_WASTEFUL_BELOW = {
    "timeout_seconds": SHORT_WATCH_SECONDS,
    "restart_seconds": SHORT_WATCH_SECONDS,
    "audit_seconds": SHORT_AUDIT_SECONDS,
}


def helm_values(probed: list[Findings], scope: Scope, *, has_fairness: bool) -> dict[str, Any]:
    """They hold only options, which a Hub that lacks the plugin ignores."""
    sections = {
        findings.kind.cls.__name__: changes
        for findings in probed
        if (changes := dict(_changes(findings, scope, has_fairness)))
    }
    return {"hub": {"config": sections}} if sections else {}


def _changes(findings: Findings, scope: Scope, has_fairness: bool) -> Iterator[tuple[str, object]]:
    kind = findings.kind
    if scope.is_shared(kind) and _is_better_by_namespace(findings, scope):
        yield "watch_scope", "namespace"
    if kind["list_strategy"] == "stream" and findings.streams is False:
        yield "list_strategy", "auto"
    if kind["qps"] == 0 and not has_fairness:
        yield "qps", "auto"
    if findings.is_large:
        for option, least in _WASTEFUL_BELOW.items():
            if 0 < kind[option] < least:
                yield option, getattr(ReflectorSettings, option).default()


def _is_better_by_namespace(findings: Findings, scope: Scope) -> bool:
    if findings.namespace:  # `auto` would fall back to it, with a warning at each start
        return True
    # Every running user's pods are watched, but events only during a spawn, and from etcd.
    return findings.is_large and (findings.kind.name == "events" or not scope.per_user)
