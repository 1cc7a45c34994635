"""A starting Hub checks each server over HTTP, and deletes the pod of one that does not answer.

The saved address is wrong for a server that was starting or has moved. So the Hub gets an address
only once the API server has shown it, or the server has answered there. Until then the server is
pending, and its route stays.
"""

from __future__ import annotations

import asyncio
from contextlib import aclosing, suppress
from logging import ERROR

from ..pods.state import PodState, Stage
from ..watch import Absent, Answer
from . import report
from .poll import note_end
from .server import Server
from .upstream import view

KNOCK_SECONDS = 3.0


async def until_address_is_known(server: Server) -> None:
    pod = server.pod
    if pod and server.has_address and _should_answer(pod) and not (pod.why or server.has_moved):
        return  # as for nearly all: the poll has just found it there
    ways = [asyncio.create_task(way(server)) for way in (_until_pod_decides, _until_it_answers)]
    try:
        (first, *_), _ = await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for way in ways:
            way.cancel()
    if error := first.exception():  # one from here would end the Hub's check of all servers
        server.log(ERROR, "Cannot find the address of pod %s", server.key, exc_info=error)


def _should_answer(pod: PodState) -> bool:
    return pod.stage is Stage.READY and not pod.is_node_silent


async def _until_it_answers(server: Server) -> None:
    while True:
        if server.has_address:
            with suppress(asyncio.TimeoutError):
                return await view.knock(server.spawner, KNOCK_SECONDS)
        await asyncio.sleep(KNOCK_SECONDS)


async def _until_pod_decides(server: Server) -> None:
    """Until it is ready or lost, or has had `start_timeout` and we can see that it is neither."""
    while True:
        engine = await server.engine()
        async with aclosing(engine.follow(server.key, server.spawner.start_timeout)) as looks:
            async for cached, answer in looks:
                if answer is Absent.UNKNOWN and engine.status.is_fresh:
                    answer = cached or await engine.confirm(server.key)
                if await _is_decided(server, answer):
                    return
        # A silent node comes back, or its pod is evicted.
        if engine.status.is_fresh and not (server.pod and server.pod.is_node_silent):
            return


async def _is_decided(server: Server, answer: Answer) -> bool:
    if answer is Absent.UNKNOWN:
        return False
    if answer is Absent.GONE:
        report.ended(server, server.why_gone)
        return True
    server.pod = pod = server.read(answer)
    server.adopt(pod)
    if pod.is_dead:
        await note_end(server, answer)
    elif pod.is_complete:
        server.has_moved |= view.save_address(server.spawner, answer)
    return pod.is_dead or _should_answer(pod)
