"""What keeps a Hub with thousands of servers from freezing, unless `c.LargeHub.enabled` is off."""

from __future__ import annotations

from typing import Any

from jupyterhub.app import JupyterHub
from jupyterhub.proxy import Proxy
from traitlets import TraitError
from traitlets.config import Config

from ... import options
from ...errors import ConfigError
from .proxy import PacedProxy, ShortCheck

_ENABLED = options.switch(True, help="Whether to keep a large Hub from freezing: see PacedProxy.")


def enable_large_hub(c: Config) -> None:
    """Put our classes around the proxy class that `c` names."""
    given = dict(c.get("LargeHub", {}))
    is_on = _ENABLED.read(given.pop("enabled", None), "c.LargeHub.enabled")
    if given:
        raise ConfigError(f"c.LargeHub.{min(given)} is not an option. Did you mean enabled?")
    site = _named_proxy(c) if is_on else None
    if site and site is not Proxy and not issubclass(site, PacedProxy):
        name, bases = f"Paced{site.__name__}", (PacedProxy, site, ShortCheck)
        c.JupyterHub.proxy_class = type(name, bases, {"__module__": site.__module__})


def warn_unless_as_asked(app: Any) -> None:
    """Once the Hub has all its config."""
    if (asked := app.config.get("LargeHub", {}).get("enabled")) is None:
        return
    if _ENABLED.read(asked, "c.LargeHub.enabled") != issubclass(app.proxy_class, PacedProxy):
        app.log.warning(
            "c.LargeHub.enabled is ignored. Only kubespawner_reflector.enable(c) reads it, so call "
            "that after setting it and any c.JupyterHub.proxy_class."
        )


def _named_proxy(c: Config) -> type[Any] | None:
    """None if it is not to be found here. A Hub reports that itself."""
    trait = JupyterHub.proxy_class
    try:
        found: type[Any] = trait.validate(
            None, c.get("JupyterHub", {}).get("proxy_class", trait.default())
        )
    except (TraitError, ImportError):
        return None
    return found
