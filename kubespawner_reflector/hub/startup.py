"""What begins with the Hub, and not with a server."""

import asyncio
from contextlib import suppress
from typing import Any

from jupyterhub.app import JupyterHub

from ..errors import ConfigError
from ..runtime import first_time
from .config import resolve, setting
from .extras import scout
from .extras.large_hub import warn_unless_as_asked
from .reporting import pages
from .reporting.announce import announce
from .trouble import page

LOOK_SECONDS = 0.2


def begin_with_the_hub(plugin: type) -> None:
    """A Hub loads its config on its running loop. Anyone else who loads it starts nothing."""
    if JupyterHub.initialized() and not JupyterHub.instance().subapp and first_time("startup"):
        with suppress(RuntimeError):  # no loop
            asyncio.get_running_loop().call_soon(_once_configured, JupyterHub.instance(), plugin)


def _once_configured(app: Any, plugin: type) -> None:
    is_in_use = issubclass(app.spawner_class, plugin)
    if is_in_use:
        _once_serving(app)
    else:
        app.log.warning(
            "kubespawner-reflector is not active: the Hub's spawner is %s. Call enable(c) after "
            "whatever sets c.JupyterHub.spawner_class.",
            app.spawner_class.__name__,
        )
    try:
        warn_unless_as_asked(app)
        if is_in_use:
            names = ("enable_user_namespaces", "events_enabled")
            chosen = (setting(app.config, app.spawner_class, name) for name in names)
            announce(app.log, resolve(app.config, app.spawner_class), *chosen)
    except ConfigError as error:  # in what came after `enable(c)`
        app.log.error("%s", error)


def _once_serving(app: Any) -> None:
    if getattr(app, "http_server", None):
        extend_pages(app.tornado_settings["jinja2_env"])
        scout.begin(app)
    else:
        asyncio.get_running_loop().call_later(LOOK_SECONDS, _once_serving, app)


def extend_pages(environment: Any) -> None:
    if first_time("pages"):
        pages.extend(environment)
        environment.globals["reflector_trouble"] = page.render
