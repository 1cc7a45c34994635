"""Check at start-up that KubeSpawner still has the private methods that we override or call."""

from __future__ import annotations

import inspect
from functools import cache

import kubespawner

from ...errors import ConfigError

SUPPORTED = "6.2 to 7.1"

_PARAMETERS = {
    "_get_reflector_key": ["kind"],
    "_start_reflector": ["kind", "reflector_class", "replace"],
    "_start_watching_pods": ["replace"],
    "_start_watching_events": ["replace"],
    "_stop_all_reflectors": [],
    "_start": [],
    "_make_create_pod_request": ["pod", "request_timeout"],
    "_make_delete_pod_request": ["pod_name", "delete_options", "grace_seconds", "request_timeout"],
}


@cache
def require_compatible_kubespawner() -> None:
    spawner = object.__new__(kubespawner.KubeSpawner)
    for name, parameters in _PARAMETERS.items():
        try:
            inspect.signature(getattr(spawner, name)).bind(**dict.fromkeys(parameters))
        except (AttributeError, TypeError):
            raise ConfigError(
                f"kubespawner-reflector cannot work with KubeSpawner {kubespawner.__version__}: it "
                f"has no {name}({', '.join(parameters)}). Install a KubeSpawner from {SUPPORTED}, "
                "upgrade the plugin, or remove the plugin from the config."
            ) from None
