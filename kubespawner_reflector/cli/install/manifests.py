"""The ConfigMaps that carry the wheels, and the Helm values that load them.

The wheels stay outside the Helm release, which holds at most 1 MiB. The Hub unpacks them itself:
an init container would have to name the Hub's image, and so go stale at each chart upgrade.
"""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ...errors import ConfigError
from ..chart_config import ETC
from ..values import Site, Values, nest
from . import loader

NAME = "kubespawner-reflector"
LISTS = ("extraVolumes", "extraVolumeMounts")
# `kubectl apply` copies an object, with its base64, into an annotation of at most 256 KiB.
PART_BYTES = 190_000

_COMMAND = f"""\
#!/usr/bin/env python3
import sys
sys.path.insert(0, "{ETC}")
from kubespawner_reflector.__main__ import main
sys.exit(main())
"""
_ENABLE = "import kubespawner_reflector\nkubespawner_reflector.enable(c)\n"


def config_maps(wheels: dict[str, bytes]) -> Iterator[dict[str, Any]]:
    """Named by content, so that after `helm rollback` the Hub finds the wheels that it had."""
    for wheel, content in wheels.items():
        for number, start in enumerate(range(0, len(content), PART_BYTES)):
            part = base64.b64encode(content[start : start + PART_BYTES]).decode()
            data = {f"{wheel}.{number:02}": part}
            name = f"{NAME}-{hashlib.sha256(repr(data).encode()).hexdigest()[:8]}"
            yield {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": name, "labels": {"app.kubernetes.io/name": NAME}},
                "immutable": True,
                "binaryData": data,
            }


def helm_values(config_maps: list[dict[str, Any]], site: Site) -> Values:
    """Raises ConfigError if a list of the site's lacks our entry."""
    hub: Values = {
        "extraFiles": {
            NAME: {"mountPath": f"/usr/local/bin/{NAME}", "mode": 0o755, "stringData": _COMMAND},
            f"{NAME}-loader": {
                "mountPath": f"{ETC}/kubespawner_reflector.py",
                "stringData": Path(loader.__file__).read_text(encoding="utf-8"),
            },
        },
        # The chart runs these in the order of their keys, and "~" is the last character of ASCII.
        "extraConfig": {f"~{NAME}": _ENABLE},
    }
    sources = [{"configMap": {"name": each["metadata"]["name"]}} for each in config_maps]
    volume = {"name": NAME, "projected": {"sources": sources}}
    problems = []
    for key, entry in zip(LISTS, [volume, {"name": NAME, "mountPath": loader.WHEELS}], strict=True):
        if not (own := site.get(f"hub.{key}", list)):
            hub[key] = [entry]
        elif entry not in own:
            action = f"Replace its entry {NAME} with" if any(map(is_ours, own)) else "Add to it"
            text = yaml.safe_dump([entry], sort_keys=False, default_flow_style=None, width=200)
            is_charts = not site._replace(defaults={}).get(f"hub.{key}")
            who = "Your chart sets" if is_charts else "Your values set"
            problems.append(
                f"{who} {site.prefix}hub.{key}, and Helm joins no lists. {action}:\n\n{text}"
            )
    if problems:
        raise ConfigError("\n".join([*problems, "Then run this command again."]))
    return nest(site.prefix, {"hub": hub})


def is_ours(entry: object) -> bool:
    return isinstance(entry, dict) and entry.get("name") == NAME


def must_come_last(ours: Values, site: Site) -> bool:
    """First is safer, since ours then replace no list that is added later. But `[]` erases."""
    first, last = (
        site._replace(documents=documents)
        for documents in ([ours, *site.documents], [*site.documents, ours])
    )
    keys = ("extraFiles", "extraConfig", *LISTS)
    return any(first.get(f"hub.{key}") != last.get(f"hub.{key}") for key in keys)
