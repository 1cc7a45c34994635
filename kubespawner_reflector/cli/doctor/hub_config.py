"""What a Hub's config means for the cluster, found without creating a spawner."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from traitlets.config import Config

from ...config import refuse
from ...errors import ConfigError
from ...hub.config import KindConfig, resolve, spawner_option
from ...hub.enable import enable, named_spawner
from ...hub.spawner import ReflectorMixin
from ...watch import Selector

NAMESPACE_PATTERN = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"

_SPAWNER_OPTIONS = (
    "namespace",
    "enable_user_namespaces",
    "events_enabled",
    "component_label",
    "storage_pvc_ensure",
    "delete_pvc",
    "services_enabled",
    "k8s_api_host",
    "k8s_api_ssl_ca_cert",
    "k8s_api_verify_ssl",
)


@dataclass(frozen=True)
class Kind(KindConfig):
    """One reflector's settings."""

    name: str
    #: What KubeSpawner adds to the configured selector.
    own_selector: Selector

    @property
    def selector(self) -> Selector:
        own = self.own_selector
        return Selector({**self["labels"], **own.labels}, {**self["fields"], **own.fields})


@dataclass(frozen=True)
class HubConfig:
    has_plugin: bool
    spawner: dict[str, Any]
    internal_ssl: bool
    #: The kinds that the Hub watches.
    kinds: list[Kind]
    warnings: list[str]


def read(c: Config) -> HubConfig:
    """Raises ConfigError as `enable(c)` does. An empty config gives the defaults."""
    spawner_class = named_spawner(c)
    has_plugin = issubclass(spawner_class, ReflectorMixin)
    spawner, mistakes = {}, []
    try:
        enable(c)
        spawner_class = c.JupyterHub.spawner_class
    except ConfigError as error:
        mistakes.append(str(error))
    for name in _SPAWNER_OPTIONS:
        try:
            spawner[name] = spawner_option(c, spawner_class, name)
        except ConfigError as error:
            mistakes.append(str(error))
    if (namespace := spawner.get("namespace")) and not re.fullmatch(NAMESPACE_PATTERN, namespace):
        mistakes.append(f"c.KubeSpawner.namespace must be a namespace's name, not {namespace!r}")
    refuse(mistakes)

    resolved = resolve(c, spawner_class)
    watched = {"pods": Selector({"component": spawner["component_label"]}, {})}
    if spawner["events_enabled"]:
        watched["events"] = Selector({}, {"involvedObject.kind": "Pod"})
    return HubConfig(
        has_plugin=has_plugin,
        spawner=spawner,
        internal_ssl=bool(c.JupyterHub.get("internal_ssl")),
        kinds=[
            Kind(resolved.kinds[name].cls, resolved.kinds[name].options, name, selector)
            for name, selector in watched.items()
        ],
        warnings=resolved.warnings,
    )
