"""What the chart makes of `hub.config`, `hub.extraFiles` and `hub.extraConfig`, without it."""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path

import yaml

from ..objects import Object

CONFIG_DIR = "/usr/local/etc/jupyterhub/jupyterhub_config.d/"


def read_values(files: Iterable[Path]) -> Object:
    return reduce(_merge, (yaml.safe_load(file.read_text()) for file in files), {})


def _merge(earlier: Object, later: Object) -> Object:
    """As in Helm, maps merge and everything else is replaced."""
    merged = dict(earlier)
    for key, value in later.items():
        both_maps = isinstance(value, dict) and isinstance(earlier.get(key), dict)
        merged[key] = _merge(earlier[key], value) if both_maps else value
    return merged


def as_python(values: Object) -> str:
    """Lines for a jupyterhub_config.py, in the order in which the chart applies them."""
    hub = values["hub"]
    files = {file["mountPath"]: file["stringData"] for file in hub.get("extraFiles", {}).values()}
    return "\n".join(
        [
            'c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"',
            *(f"c.{name}.update({options!r})" for name, options in hub.get("config", {}).items()),
            *(files[p] for p in sorted(files) if p.startswith(CONFIG_DIR) and p.endswith(".py")),
            *(source for _, source in sorted(hub.get("extraConfig", {}).items())),
            "",
        ]
    )
