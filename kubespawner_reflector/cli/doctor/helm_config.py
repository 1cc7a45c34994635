"""What the z2jh chart makes of Helm values, as far as that is known without running any code."""

from __future__ import annotations

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from traitlets.config import Config

from ...errors import ConfigError
from ..install.manifests import CONFIG_DIR
from ..values import Values, lookup

_CLASS_OPTIONS = ("spawner_class", "pod_reflector_class", "event_reflector_class")


@dataclass(frozen=True)
class HelmConfig:
    config: Config
    #: Whether the values' code, which is not run, has a call of `enable(c)`.
    calls_enable: bool
    #: The paths of the values that were left out.
    unjudged: list[str]


def is_values_file(name: str) -> bool:
    return Path(name).suffix.lower() in (".yaml", ".yml")


def read(values: Values) -> HelmConfig:
    c, unjudged = Config(), []
    c.KubeSpawner.events_enabled = lookup(values, "singleuser.events", bool) is not False
    c.KubeSpawner.storage_pvc_ensure = lookup(values, "singleuser.storage.type") in (
        None,
        "dynamic",
    )
    for section in map(str, lookup(values, "hub.config", dict) or {}):
        if not re.fullmatch(r"[A-Z]\w*", section):
            raise ConfigError(f"hub.config.{section} must be a class's name, as KubeSpawner is.")
        for option, value in (lookup(values, f"hub.config.{section}", dict) or {}).items():
            if _works_only_in_the_pod(str(option), value):
                unjudged.append(f"hub.config.{section}.{option}")
            else:
                c[section][str(option)] = value

    code = _code(values)
    unjudged += code
    if lookup(values, "hub.existingSecret"):
        unjudged.append("hub.existingSecret")
    lines = re.sub(r"#.*", "", "\n".join(code.values()))
    return HelmConfig(c, "kubespawner_reflector" in lines and "enable(c)" in lines, unjudged)


def _works_only_in_the_pod(option: str, value: object) -> bool:
    if option in _CLASS_OPTIONS and (module := re.match(r"(\w+)\.", str(value))):
        return not find_spec(module[1])
    return option.startswith("k8s_api_") and option.endswith(("host", "ssl_ca_cert", "verify_ssl"))


def _code(values: Values) -> dict[str, str]:
    extra_config = lookup(values, "hub.extraConfig", dict) or {}
    code = {f"hub.extraConfig.{key}": str(text) for key, text in extra_config.items() if text}
    for key, file in (lookup(values, "hub.extraFiles", dict) or {}).items():
        if isinstance(file, dict) and str(file.get("mountPath")).startswith(CONFIG_DIR):
            code[f"hub.extraFiles.{key}"] = str(file.get("stringData"))
    return code
