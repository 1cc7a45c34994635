"""Turn the plugin on from a config file."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points

from kubespawner import KubeSpawner
from traitlets.config import Config
from traitlets.log import get_logger

from .config import find_subclass, resolve, setting
from .extras.large_hub import enable_large_hub
from .reporting.announce import declare_metrics, log_warnings
from .spawner import ReflectorSpawner
from .startup import begin_with_the_hub
from .upstream.compatibility import require_compatible_kubespawner


def enable(c: Config) -> None:
    """Mix the plugin into the KubeSpawner class that `c` names, and check the reflectors' config.

    Call it after `c.JupyterHub.spawner_class` is set. If that is not set, it means KubeSpawner.
    """
    require_compatible_kubespawner()
    spawner_class = _with_plugin(named_spawner(c))
    log_warnings(get_logger(), resolve(c, spawner_class))
    declare_metrics(setting(c, spawner_class, "events_enabled"))
    c.JupyterHub.spawner_class = spawner_class
    enable_large_hub(c)
    begin_with_the_hub(ReflectorSpawner)


def named_spawner(c: Config) -> type:
    named = c.get("JupyterHub", {}).get("spawner_class", KubeSpawner)
    if isinstance(named, str):
        for entry_point in entry_points(group="jupyterhub.spawners"):
            if entry_point.name.lower() == named.strip().lower():
                named = entry_point.load()
                break
    return find_subclass(named, KubeSpawner, "c.JupyterHub.spawner_class")


@cache
def _with_plugin(site: type) -> type[ReflectorSpawner]:
    if issubclass(site, ReflectorSpawner):
        return site
    if site is KubeSpawner:
        return ReflectorSpawner
    name = f"{site.__name__}WithReflector"
    return type(name, (site, ReflectorSpawner), {"__module__": site.__module__})
