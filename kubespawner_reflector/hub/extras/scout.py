"""Look after the pods that no running server leads us to, from the Hub's start."""

import asyncio
from types import SimpleNamespace
from typing import Any

from ...runtime import shared
from ..pool import Pool, reflectors
from ..server import orders
from ..upstream import database, view

STAND_IN = "kubespawner-reflector"
RETRY_SECONDS = 60


def begin(app: Any) -> None:
    """Once the Hub serves."""
    if not reflectors:  # with no server, any pod is an orphan
        shared(Pool).start(_watch(app))
    shared(Pool).start(_resume_deletions(app))


async def _resume_deletions(app: Any) -> None:
    """A spawner does so as it loads its state, but the Hub makes none for a stopped server."""
    while True:
        try:
            rows = database.rows_with_state_key(app.db, orders.KEY)
            break
        except Exception:
            app.log.warning("Cannot look for unfinished deletions yet.", exc_info=True)
            await asyncio.sleep(RETRY_SECONDS)
    for row in rows:
        try:
            app.users[row.user].spawners[row.name]
        except Exception:
            app.log.exception("Cannot resume the deletion of a pod")


async def _watch(app: Any) -> None:
    """Only a spawner of the site's class knows which pods to watch, and with which reflector."""
    user = SimpleNamespace(name=STAND_IN, escaped_name=STAND_IN, id=0, url=f"/user/{STAND_IN}/")
    try:
        spawner = app.spawner_class(user=user, hub=app.hub, config=app.config)
        own_key = "pods", spawner.namespace
        if spawner.enable_user_namespaces and view.reflector_key(spawner, "pods") == own_key:
            return  # we cannot know which namespaces are users'
        await view.start_watching(spawner, "pods")
    except Exception:
        app.log.warning("Orphaned pods stay unseen until a server starts.", exc_info=True)
        return
    if spawner.enable_user_namespaces and own_key in reflectors:  # the cluster's pods are forbidden
        for key in (own_key, ("pods", None)):
            shared(Pool).retire(key)
