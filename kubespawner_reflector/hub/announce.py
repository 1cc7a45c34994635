"""What the log says once, when the plugin comes on."""

from __future__ import annotations

from logging import Logger

from .. import __about__
from ..kinds import ResumingEventReflector
from ..runtime import first_time
from ..watch import unmet_labels
from .config import KindConfig, Resolved
from .upstream import view

_ALWAYS_SHOWN = ("list_strategy", "timeout_seconds", "audit_seconds")


def announce(log: Logger, resolved: Resolved, user_namespaces: bool, events_enabled: bool) -> None:
    for warning in resolved.warnings:
        if first_time(warning):
            log.warning("%s", warning)
    if first_time("active"):
        log.info(
            "kubespawner-reflector %s is active. pods: %s; events: %s.",
            __about__.version,
            _summary(resolved.kinds["pods"], user_namespaces),
            _summary(resolved.kinds["events"], user_namespaces) if events_enabled else "off",
        )


def _summary(kind: KindConfig, user_namespaces: bool) -> str:
    scope = kind["watch_scope"].replace("auto", "cluster" if user_namespaces else "namespace")
    # A site's own options may hold secrets.
    ours = ResumingEventReflector.class_trait_names(config=True)
    shown = dict.fromkeys([*_ALWAYS_SHOWN, *(name for name in kind.options if name in ours)])
    return f"{scope} scope, " + ", ".join(f"{name}={kind[name]}" for name in shown)


def check_labels(spawner: view.Spawner, labels: dict[str, str]) -> None:
    """Only warns, since a hook or a profile may still add the labels."""
    try:
        unmet = labels and first_time("labels") and unmet_labels(labels, view.pod_labels(spawner))
    except Exception:  # a site's labels may need what only a spawn has
        return
    if unmet:
        spawner.log.warning(
            "The pod reflector's labels (%s) would not match this Hub's own pods, so spawns will "
            "fail. Add them to c.KubeSpawner.extra_labels, or correct "
            "c.ResumingPodReflector.labels.",
            ", ".join(unmet),
        )
