"""The events of volume claims, which say why a pod without a node waits for its storage.

The event reflector has only those of pods, and a second watch would stand for ever. So while a
spawn waits on a claim, we list them now and then, once for all the spawns in a namespace.
"""

from __future__ import annotations

import asyncio
from logging import DEBUG

import msgspec

from ...kinds import complete_event, in_order
from ...runtime import shared
from ...watch import Object
from ..pool import Pool
from ..upstream import api, view
from .server import Server
from .words import log

LIST_SECONDS = 5.0


class ClaimEvents:
    def __init__(self) -> None:
        self._lists: dict[str, asyncio.Task[list[Object]]] = {}

    async def about(self, server: Server, claims: tuple[str, ...]) -> list[Object]:
        """As of the latest list. Of a claim that was made anew, only the new one's."""
        namespace = server.spawner.namespace
        if namespace not in self._lists:
            self._lists[namespace] = shared(Pool).start(_list(server, namespace))
            asyncio.get_running_loop().call_later(LIST_SECONDS, self._lists.pop, namespace)
        listed = await asyncio.shield(self._lists[namespace])
        events = [event for event in listed if event["involvedObject"].get("name") in claims]
        newest = {e["involvedObject"]["name"]: e["involvedObject"].get("uid") for e in events}
        return [e for e in events if e["involvedObject"].get("uid") in newest.values()]


async def _list(server: Server, namespace: str) -> list[Object]:
    try:
        body = await asyncio.wait_for(
            view.list_claim_events(server.spawner, namespace), LIST_SECONDS
        )
        return in_order(map(complete_event, msgspec.json.decode(body).get("items") or ()))
    except (*api.REQUEST_ERRORS, msgspec.DecodeError) as error:  # the spawn can do without them
        log(server, DEBUG, "Cannot list the events of claims (%s)", type(error).__name__)
        return []
