"""A starting Hub checks each server over HTTP, and deletes the pod of one that does not answer.

Everybody's routes may wait for the slowest of those checks. So:

- A server with a saved address may have someone working in it, though it is too busy to answer, or
  has moved. Its pod decides, as on any other day, and the check is skipped.
- A server with no address was still starting, and nobody is in it. Its pod gets `http_timeout` to
  be ready, and then the check is the Hub's own.
"""

from __future__ import annotations

import asyncio
from contextlib import aclosing
from logging import ERROR

from ...pods.state import Stage
from ...watch import Absent
from ..upstream import http_check, view
from .caches import look_at_pod, started_pod_cache
from .poll import learn_why_stopped
from .server import Phase, Server
from .words import log


async def prepare_check(server: Server) -> None:
    if server.phase is not Phase.RESUMING:
        http_check.skip(server.spawner)
        return
    try:
        has_address = await asyncio.wait_for(_find_address(server), server.spawner.http_timeout)
    except asyncio.TimeoutError:
        has_address = False
    except Exception:  # from a site's code. It would end the Hub's check of all servers
        log(server, ERROR, "Cannot find the address of pod %s", server.key, exc_info=True)
        has_address = False
    if not has_address:
        http_check.fail(server.spawner)


async def _find_address(server: Server) -> bool:
    """False if the pod is lost."""
    pods = await started_pod_cache(server)
    async with aclosing(pods.follow(server.key)) as looks:
        async for cached, answer in looks:
            look_at_pod(server, pods)
            if answer is Absent.UNKNOWN and cached:  # even a stale cache is newer than the last Hub
                answer = cached
            elif answer is Absent.UNKNOWN and pods.status.is_fresh:
                answer = await pods.confirm(server.key)
            if answer is Absent.UNKNOWN:
                continue
            if answer is Absent.GONE:
                server.pod_gone()
                return False
            pod = server.read(answer)
            if pod.is_dead:
                await learn_why_stopped(server, pod)
                server.pod_stopped(answer)
                return False
            if pod.stage is Stage.READY:
                server.pod_identified(pod.uid)
                view.save_address(server.spawner, answer)
                return True
    return False
