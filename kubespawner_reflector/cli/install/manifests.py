"""The ConfigMaps that carry the wheels, and the Helm values that load them.

The wheels stay outside the Helm release, which holds at most 1 MiB. The Hub unpacks them itself:
an init container would have to name the Hub's image, and so go stale at each chart upgrade.
"""

from __future__ import annotations

import base64
import hashlib
from pathlib import Path
from typing import Any

import yaml

from ...errors import ConfigError
from ..values import Values, lookup
from . import loader
from .wheels import Files

NAME = "kubespawner-reflector"
COMMAND = f"/usr/local/bin/{NAME}"
CONFIG_DIR = "/usr/local/etc/jupyterhub/jupyterhub_config.d/"


def config_map(wheels: Files) -> dict[str, Any]:
    """Named by content, so that after `helm rollback` the Hub finds the wheels that it had."""
    data = {name: base64.b64encode(content).decode() for name, content in wheels.items()}
    digest = hashlib.sha256(repr(data).encode()).hexdigest()
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": f"{NAME}-{digest[:8]}", "labels": {"app.kubernetes.io/name": NAME}},
        "immutable": True,
        "binaryData": data,
    }


def helm_values(config_maps: list[dict[str, Any]], site: Values) -> Values:
    """Raises ConfigError if the site's values, which come after ours, would undo any of them."""
    mappings = {
        "extraFiles": {
            NAME: {
                "mountPath": COMMAND,
                "mode": 0o755,
                "stringData": Path(loader.__file__).read_text(encoding="utf-8"),
            },
            # This runs before the site's code, which may import the plugin.
            f"{NAME}-config": {
                "mountPath": f"{CONFIG_DIR}00-{NAME}.py",
                "stringData": f'import runpy\nrunpy.run_path("{COMMAND}")["load"]()\n',
            },
        },
        # The chart runs these in the order of their keys, and "~" is the last character of ASCII.
        "extraConfig": {
            f"~{NAME}": "import kubespawner_reflector\nkubespawner_reflector.enable(c)\n"
        },
    }
    sources = [{"configMap": {"name": each["metadata"]["name"]}} for each in config_maps]
    entries = {
        "extraVolumes": {"name": NAME, "projected": {"sources": sources}},
        "extraVolumeMounts": {"name": NAME, "mountPath": loader.WHEELS},
    }
    if problems := _empty_keys(site, [*mappings, *entries]) or _missing_entries(site, entries):
        raise ConfigError("\n".join([*problems, "Then run this command again."]))
    lists = {key: [entry] for key, entry in entries.items() if key not in site.get("hub", {})}
    return {"hub": {**mappings, **lists}}


def _empty_keys(site: Values, keys: list[str]) -> list[str]:
    hub = lookup(site, "hub", dict)
    if hub is None:
        empty = ["hub"] if "hub" in site else []
    else:
        empty = [f"hub.{key}" for key in keys if key in hub and hub[key] in (None, [])]
    return [f"Your values have an empty {path}, which erases ours. Remove it." for path in empty]


def _missing_entries(site: Values, entries: dict[str, Any]) -> list[str]:
    problems = []
    for key, entry in entries.items():
        own = lookup(site, f"hub.{key}", list)
        if own and entry not in own:
            has_older = any(isinstance(item, dict) and item.get("name") == NAME for item in own)
            action = f"Replace its entry {NAME} with" if has_older else "Add to it"
            text = yaml.safe_dump([entry], sort_keys=False)
            problems.append(
                f"Your values set hub.{key}, and Helm joins no lists. {action}:\n\n{text}"
            )
    return problems
