"""Is a server's pod alive? The cache may say yes, but only the API server may say no.

A server is called dead when a GET shows, or a fresh watch has shown, that its pod has gone. Or when
a GET shows that the pod

- has ended, or its notebook has exited and will not be restarted;
- is still terminating a minute after its grace period, as on a lost node;
- has crashed four times in quick succession; or
- has a notebook that is down for the moment, while the server is being started or stopped.

`read_pod` recognises the first three. Beyond these, a starting Hub gives up on a spawn that its
restart had cut short, if the cache shows its pod dead or it is not ready in time. Nobody can be
working in such a pod: see check.py.

JupyterHub forgets a stopped server without deleting its pod. So the answer is None whenever we
cannot know, and a dead server's pod is deleted from here, through the spawner's `stop`.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from logging import DEBUG

from ...kinds import held_pods
from ...pods.fields import state_of
from ...pods.reasons import EVENT_MAY_EXPLAIN, Reason
from ...pods.state import GONE, PodState
from ...runtime import shared
from ...watch import Absent, Answer, Engine, Listener, Object
from ..pool import Pool
from ..upstream import view
from . import address
from .caches import cache_of, look_at_events, look_at_pod, started_pod_cache
from .server import Phase, Server
from .spawn_events import EVENT_LAG_SECONDS
from .words import log

# For the first list of events, if a death needs them.
EVENT_LIST_SECONDS = 5.0

StockPoll = Callable[[], Awaitable[int | None]]


async def poll(server: Server, stock_poll: StockPoll) -> int | None:
    pods = await started_pod_cache(server)
    body = pods.objects.get(server.key)
    pod = look_at_pod(server, pods, body)
    if body and pod and not _has_stopped(server, pod):
        return await _poll_live_pod(server, pods, pod, body, stock_poll)
    with shared(Pool).creations.listen(server.key) as respawn:
        status = await _poll_if_ended(server, pods, respawn, stock_poll)
        return None if respawn.heard else status  # or the Hub would stop the new server


def _has_stopped(server: Server, pod: PodState) -> bool:
    is_between_runs = pod.exit_code is not None
    return pod.is_dead or (is_between_runs and not server.may_be_in_use)


# The cache says yes


async def _poll_live_pod(
    server: Server, pods: Engine, pod: PodState, body: Object, stock_poll: StockPoll
) -> int | None:
    if _would_stock_misread(pod, body) or not await address.may_be_saved(server, pods, pod):
        return None
    # KubeSpawner reads the cache only after `_start_watching_pods`, which a site may have made
    # slow. A crash in that time would make it delete a pod that the kubelet is about to restart.
    token = held_pods.set(held := {server.key: body})
    try:
        before = address.save_if_new(server, pod, body)
        status = await stock_poll()
    finally:
        held_pods.reset(token)
        held.clear()  # a task that began meanwhile keeps a copy of the context
    address.route_if_changed(server, before)
    return status


def _would_stock_misread(pod: PodState, body: Object) -> bool:
    """It takes any exit for a death, and so a running pod whose status lacks a field."""
    lacks_fields = not pod.is_complete and body["status"].get("phase") != "Pending"
    return pod.exit_code is not None or lacks_fields


# The cache says no


async def _poll_if_ended(
    server: Server, pods: Engine, respawn: Listener, stock_poll: StockPoll
) -> int | None:
    answer = await _confirm(server, pods)
    if answer is Absent.UNKNOWN or respawn.heard:
        return None
    if answer is Absent.GONE:
        if server.pod and server.why_gone.reason is Reason.EVICTED:
            await _learn_from_events(server, server.pod)
        if respawn.heard:
            return None
        server.pod_gone()
        cache_agrees = pods.status.is_synced and server.key not in pods.objects
        return await stock_poll() if cache_agrees else GONE

    pod, will_delete = server.read(answer), server.spawner.delete_stopped_pods
    if not _has_stopped(server, pod):
        return None
    is_given_up = pod.is_dead or will_delete  # or else it is left for the kubelet to restart
    if is_given_up:
        await learn_why_stopped(server, pod)
        if respawn.heard:
            return None
        server.pod_stopped(answer)

    # Someone else's deletion needs no help, unless the node will never finish it.
    is_node_lost = pod.why is not None and pod.why.reason is Reason.NODE_LOST
    if pod.is_terminating and not is_node_lost:
        return pod.exit_code
    cache_agrees = pods.version(server.key) == (pod.uid, answer["metadata"]["resourceVersion"])
    if cache_agrees and _would_stock_delete(answer):
        return await stock_poll()  # which calls `stop` itself
    if will_delete:
        await server.spawner.stop(now=True)
    return pod.exit_code


def _would_stock_delete(body: Object) -> bool:
    containers = body["status"].get("containerStatuses", ())
    has_exited = any(c["name"] == "notebook" and state_of(c, "terminated") for c in containers)
    return has_exited and body["status"].get("phase") not in (None, "Pending")


async def _confirm(server: Server, pods: Engine) -> Answer:
    is_fresh = pods.status.is_fresh
    if is_fresh and pods.saw_deleted(server.key, server.uid):
        return Absent.GONE
    cached = look_at_pod(server, pods)
    is_own_dead_pod = cached is not None and cached.is_dead and cached.uid == server.uid
    # The Hub asks twice more after a death, which a GET has just confirmed.
    if is_own_dead_pod and server.has_lost_pod:
        return pods.objects[server.key]
    # After a failed spawn its user waits to read why. The stop then goes on in the background.
    if server.phase is Phase.FAILED and server.is_stopping and not is_fresh:
        return Absent.UNKNOWN
    return await pods.confirm(server.key, urgent=server.has_user_waiting)


async def learn_why_stopped(server: Server, pod: PodState) -> None:
    """Before anyone deletes the pod, and the evidence with it."""
    if pod.why and pod.why.reason in EVENT_MAY_EXPLAIN:
        await _learn_from_events(server, pod)


async def _learn_from_events(server: Server, pod: PodState) -> None:
    if not (server.may_be_in_use and server.spawner.events_enabled):
        return
    if cache_of(server, "events"):  # or else a list is about to show the present
        # In a crowd of deaths, this time has passed while it waited for its turn.
        await asyncio.sleep(EVENT_LAG_SECONDS - max(0, time.time() - pod.stage_since))
    try:
        await asyncio.wait_for(view.start_watching(server.spawner, "events"), EVENT_LIST_SECONDS)
    except Exception as error:  # they only add to the reason, so the poll goes on
        log(server, DEBUG, "Cannot read the events of %s (%s)", server.key, type(error).__name__)
    if server.may_be_in_use:  # still, or they are a new spawn's to read
        look_at_events(server, pod.uid)
