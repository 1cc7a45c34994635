"""Check at start-up that KubeSpawner still has the private hooks that we rest on."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import cache
from types import CodeType

import kubespawner

from ...errors import ConfigError

SUPPORTED = "6.2 to 7.1"

# Each method, the parameters that we pass to it, and the hooks that it must go through.
_HOOKS: dict[str, tuple[list[str], list[str]]] = {
    "_get_reflector_key": (["kind"], []),
    "_start_reflector": (["kind", "reflector_class", "replace", "kwargs"], []),
    "_start_watching_pods": (["replace"], ["_start_reflector"]),
    "_start_watching_events": (["replace"], ["_start_reflector"]),
    "_stop_all_reflectors": ([], []),
    "_make_create_pod_request": (["pod", "request_timeout"], ["api", "create_namespaced_pod"]),
    "_make_delete_pod_request": (
        ["pod_name", "delete_options", "grace_seconds", "request_timeout"],
        [],
    ),
    "start": ([], ["_start", "_start_future"]),
    "_start": (
        [],
        ["_start_watching_pods", "_make_create_pod_request", "pod_reflector", "is_pod_running"],
    ),
    "stop": (["now"], ["_start_watching_pods", "_make_delete_pod_request", "pod_reflector"]),
    "poll": ([], ["_start_watching_pods", "pod_reflector"]),
    "progress": ([], ["_start_watching_events", "events"]),
}


def _names_used(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_used(constant)


def find_problems(spawner_class: type) -> list[str]:
    problems = []
    for name, (parameters, hooks) in _HOOKS.items():
        method = inspect.unwrap(getattr(spawner_class, name, None))  # type: ignore[arg-type]
        if not hasattr(method, "__code__"):
            problems.append(f"{name} is missing")
            continue
        found = [p for p in inspect.signature(method).parameters if p != "self"]
        if found != parameters:
            problems.append(f"{name} takes ({', '.join(found)}), not ({', '.join(parameters)})")
        used = set(_names_used(method.__code__))
        problems += [f"{name} does not use {hook}" for hook in hooks if hook not in used]
    return problems


@cache
def require_compatible_kubespawner() -> None:
    if problems := find_problems(kubespawner.KubeSpawner):
        raise ConfigError(
            f"kubespawner-reflector cannot work with KubeSpawner {kubespawner.__version__}: "
            f"{'; '.join(problems)}. Install a KubeSpawner from {SUPPORTED}, upgrade the plugin, "
            "or remove the plugin from the config."
        )
