"""What the log and the metrics show when the plugin comes on."""

from __future__ import annotations

from logging import Logger, LoggerAdapter
from typing import Any

from ... import __about__
from ...diagnostics import metrics
from ...kinds import ResumingEventReflector
from ...runtime import first_time
from ..config import KindConfig, Resolved

_ALWAYS_SHOWN = ("list_strategy", "timeout_seconds", "audit_seconds")


def log_warnings(log: Logger | LoggerAdapter[Any], resolved: Resolved) -> None:
    for warning in resolved.warnings:
        if first_time(warning):
            log.warning("%s", warning)


def declare_metrics(events_enabled: bool) -> None:
    for kind in ("pods", "events") if events_enabled else ("pods",):
        metrics.declare(kind)


def announce(
    log: Logger | LoggerAdapter[Any],
    resolved: Resolved,
    user_namespaces: bool,
    events_enabled: bool,
) -> None:
    """Only for a class that is really in use."""
    log_warnings(log, resolved)
    pods, events = (_summary(resolved.kinds[k], user_namespaces) for k in ("pods", "events"))
    summary = f"pods: {pods}; events: {events if events_enabled else 'off'}"
    if first_time(summary):
        log.info("kubespawner-reflector %s is active. %s.", __about__.version, summary)
    declare_metrics(events_enabled)


def _summary(kind: KindConfig, user_namespaces: bool) -> str:
    scope = kind["watch_scope"].replace("auto", "cluster" if user_namespaces else "namespace")
    # A site's own options may hold secrets.
    ours = ResumingEventReflector.class_trait_names(config=True)
    shown = dict.fromkeys([*_ALWAYS_SHOWN, *(name for name in kind.options if name in ours)])
    return f"{scope} scope, " + ", ".join(f"{name}={kind[name]}" for name in shown)
