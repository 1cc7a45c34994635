"""Turn the plugin on from a config file."""

from __future__ import annotations

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from kubespawner import KubeSpawner
from traitlets import import_item
from traitlets.config import Config
from traitlets.log import get_logger

from ..errors import ConfigError
from .compatibility import require_compatible_kubespawner
from .config import ReflectorClass, check_names, config_scopes, read_options
from .spawner import ReflectorBase, ReflectorMixin, ReflectorSpawner


def enable(c: Config) -> None:
    """Mix the plugin into the KubeSpawner class that `c` names, and check the reflectors' config.

    Call it after `c.JupyterHub.spawner_class` is set. If that is not set, it means KubeSpawner.
    """
    require_compatible_kubespawner()
    spawner_class = _with_plugin(named_spawner(c))
    classes = list(reflector_classes(c, spawner_class).values())
    scopes = config_scopes(c, spawner_class)
    for cls in classes:
        read_options(cls, scopes)
    for warning in check_names(classes, scopes):
        get_logger().warning("%s", warning)
    c.JupyterHub.spawner_class = spawner_class


def named_spawner(c: Config) -> type:
    named = c.get("JupyterHub", {}).get("spawner_class", KubeSpawner)
    if isinstance(named, str):
        for entry_point in entry_points(group="jupyterhub.spawners"):
            if entry_point.name.lower() == named.strip().lower():
                named = entry_point.load()
                break
    return _subclass(named, KubeSpawner, "c.JupyterHub.spawner_class")


def _subclass(named: object, base: type, option: str) -> type[Any]:
    found = named
    if isinstance(named, str):
        try:
            found = import_item(named.strip())
        except (ImportError, ValueError) as error:
            raise ConfigError(
                f"{option} names {named!r}, which cannot be imported: {error}"
            ) from None
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ConfigError(
            f"For kubespawner-reflector, {option} must be {base.__name__} or a subclass, "
            f"not {named!r}"
        )
    return found


@cache
def _with_plugin(spawner_class: type) -> type[ReflectorMixin]:
    if issubclass(spawner_class, ReflectorMixin):
        return spawner_class
    if spawner_class is KubeSpawner:
        return ReflectorSpawner
    site_classes = spawner_class.__mro__[: spawner_class.__mro__.index(KubeSpawner)]
    # Our guards go around the site's methods, and our reflectors and events beneath its overrides.
    return type(
        f"{spawner_class.__name__}WithReflector",
        (ReflectorSpawner, *site_classes, ReflectorBase),
        {"__module__": spawner_class.__module__},
    )


def reflector_classes(c: Config, spawner_class: type[ReflectorMixin]) -> dict[str, ReflectorClass]:
    """The classes that spawners will use for each kind, found without creating a spawner."""
    classes = {}
    for kind, option in (("pods", "pod_reflector_class"), ("events", "event_reflector_class")):
        named = getattr(spawner_class, option)
        named = getattr(named, "default_value", named)
        for section in spawner_class.section_names():
            named = c.get(section, {}).get(option, named)
        classes[kind] = _subclass(named, getattr(ReflectorMixin, option).klass, option)
    return classes
