"""The switch for Hubs with thousands of servers: `c.LargeHub.enabled`."""

from __future__ import annotations

from typing import Any

from jupyterhub.app import JupyterHub
from traitlets import TraitError
from traitlets.config import Config

from ... import options
from ...errors import ConfigError
from .proxy import PacedProxy

_ENABLED = options.switch(False, help="Whether to keep a large Hub from freezing: see PacedProxy.")


def enable_large_hub(c: Config) -> None:
    """If the switch is on, put PacedProxy in front of the proxy class that `c` names."""
    given = dict(c.get("LargeHub", {}))
    is_on = _ENABLED.read(given.pop("enabled", None), "c.LargeHub.enabled")
    if given:
        raise ConfigError(f"c.LargeHub.{min(given)} is not an option. Did you mean enabled?")
    if is_on and not issubclass(site_proxy := _named_proxy(c), PacedProxy):
        name, bases = f"Paced{site_proxy.__name__}", (PacedProxy, site_proxy)
        c.JupyterHub.proxy_class = type(name, bases, {"__module__": site_proxy.__module__})


def _named_proxy(c: Config) -> type[Any]:
    trait = JupyterHub.proxy_class
    named = c.get("JupyterHub", {}).get("proxy_class", trait.default())
    try:
        found: type[Any] = trait.validate(None, named)
    except TraitError:
        raise ConfigError(f"c.JupyterHub.proxy_class names {named!r}, which is no proxy") from None
    return found
