"""Random pod churn and random faults. `make chaos` runs it for longer."""

import asyncio
import random
import time
from collections import Counter

import pytest

from sandbox import objects
from sandbox.faults import CloseAfter, CutAfter, Delay, Hang, Prepend, Refuse, Respond, Stall
from sandbox.kubelet import set_terminated

from .helpers import run_pod, until, versions

FAULTS = [
    *map(Respond, (401, 403, 404, 410, 429, 500, 503)),
    Respond(200, b""),
    Respond(502, "<html>"),
    CloseAfter(0.1),
    CutAfter(700),
    Delay(0.2),
    Hang(),
    Prepend(b"garbage\n"),
    Refuse(),
    Stall(),
]
RESTART_CHANCE = 0.003


class Server:
    """A user's server. As in a Hub, each new pod gets a new spawner."""

    def __init__(self, spawner, pod):
        self.spawner, self.pod, self.is_alive = spawner, pod, True


@pytest.mark.slow
@pytest.mark.own_plane
async def test_chaos(pytestconfig, make_spawner, plane, proxy, cluster, namespace):
    seed, seconds = map(pytestconfig.getoption, ["--chaos-seed", "--chaos-seconds"])
    options = {
        "timeout_seconds": 2,
        "request_timeout": 1,
        "page_size": 3,
        "list_strategy": ["auto", "paged", "cache"][seed % 3],
    }
    servers, tally = {}, Counter()
    control_plane_up = asyncio.Lock()
    deadline = time.monotonic() + seconds

    async def churn(rng):
        name = f"user{rng.randrange(12)}"
        server, action = servers.get(name), rng.choice(["touch", "hide", "end", "remove"])
        tally["writes"] += 1
        if server is None:
            spawner = make_spawner(name, reflector=options, delete_stopped_pods=False)
            servers[name] = Server(spawner, run_pod(cluster, spawner))
        elif action == "remove" or not server.is_alive:
            server.is_alive = False
            cluster.remove(servers.pop(name).pod)
        elif action == "end":
            server.is_alive = False
            set_terminated(cluster, server.pod, exit_code=1)
        else:
            component = "hidden" if action == "hide" else "singleuser-server"
            labels = {"component": component, "n": str(rng.random())}
            cluster.patch(objects.object_path(server.pod), {"metadata": {"labels": labels}})

    async def churn_while_up(rng):
        async with control_plane_up:
            await churn(rng)

    async def disturb(rng):
        tally["faults"] += 1
        if rng.random() < RESTART_CHANCE:
            tally["restarts"] += 1
            async with control_plane_up:
                plane.compact()
                await asyncio.to_thread(plane.restart_apiserver, rng.random() < 0.5)
        verb = rng.choice(["list", "watch", "watch", "get", None])
        proxy.inject(rng.choice(FAULTS), verb=verb, times=rng.randint(1, 3))
        on_open_watches = [proxy.cut_watches, proxy.end_watches, proxy.stall_watches]
        rng.choice([*on_open_watches, proxy.release_watches, proxy.heal, proxy.heal])()

    async def poll(rng):
        if servers:
            server = rng.choice(list(servers.values()))
            status = await server.spawner.poll()
            assert status is None or not server.is_alive, f"a live pod was condemned (seed {seed})"
            tally["polls" if status is None else "polls that said stopped"] += 1

    async def repeat(step, pause, number):
        rng = random.Random(f"{seed} {number}")
        while time.monotonic() < deadline:
            await step(rng)
            await asyncio.sleep(rng.uniform(0, pause))

    actors = [(churn_while_up, 0.04), (disturb, 0.4), *[(poll, 0.02)] * 4]
    await asyncio.gather(*(repeat(*actor, number) for number, actor in enumerate(actors)))
    proxy.heal()
    print(f"\nseed {seed}, {seconds:g} s: {dict(tally)}")
    assert tally["polls"] > 20

    # No poll runs now, so the reflector must get there unaided.
    reflector = make_spawner(reflector=options).pod_reflector
    truth = versions(
        pod
        for pod in cluster.pods(namespace)
        if pod["metadata"]["labels"]["component"] == "singleuser-server"
    )
    await until(lambda: reflector.is_fresh and versions(reflector.pods.values()) == truth)
