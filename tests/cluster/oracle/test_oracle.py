"""Stock KubeSpawner is the oracle: a site's code must see on the plugin what it sees there.

Each class runs on both, as the Hub would drive it. We compare each step's result or exception, the
saved state, the objects in the cluster, and the site's own calls and log lines, all of them whole.
"""

import asyncio
import inspect
import re
from collections import Counter
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from kubespawner import KubeSpawner
from traitlets.config.loader import PyFileConfigLoader

from kubespawner_reflector import ReflectorMixin
from sandbox.kubelet import Kubelet

from ..helpers import enabled
from .comparison import is_listed, require_same
from .run import Run, lives

SITES = PyFileConfigLoader("sites_config.py", str(Path(__file__).parent)).load_config().Oracle


@pytest.fixture
def run_both(make_spawner, cluster, proxy, new_namespace):
    """Runs a site's class on both, each in a namespace of its own, and returns what was seen."""
    numbers = count()

    def delay(pod):
        return {"stuck": 3600, "slow": 2}.get(pod["spec"]["containers"][0]["image"], 0)

    async def run_on(cls, drive, options):
        namespace = new_namespace(f"{next(numbers):03}")
        kubelets.enter_context(Kubelet(cluster, namespace=namespace, ready_after=delay))
        await drive(run := Run(make_spawner, cluster, proxy, namespace, cls, options))
        return run.seen

    def run_both(site, drive=lives, plug=enabled, **options):
        return asyncio.gather(run_on(site, drive, options), run_on(plug(site), drive, options))

    with ExitStack() as kubelets:
        yield run_both


@pytest.mark.parametrize("name", SITES.patterns)
async def test_a_pattern_of_a_site(run_both, name):
    pattern = SITES.patterns[name]
    stock, plugin = await run_both(pattern.site, pattern.drive, **pattern.options)
    assert len(stock) > 2
    require_same(stock, plugin, but=pattern.differs)


async def test_every_step_has_the_key_that_clients_read(run_both):
    pattern = SITES.patterns["HasItsProgressRead"]
    _, plugin = await run_both(pattern.site, pattern.drive, **pattern.options)
    steps = [entry[2] for entry in plugin if entry[1] == "progress"]
    percents = [step["progress"] for step in steps]
    assert percents == sorted(percents)
    assert any("raw_event" not in step for step in steps)


# How often these run depends on timing, also on stock.
LOOKS = re.compile("is_pod_running|pod_has_uid|reflector|watching")
METHODS = sorted(
    name
    for name, member in vars(KubeSpawner).items()
    if inspect.isfunction(member) and name not in ("__init__", "progress")
)
USES_MOST_METHODS = {
    "services_enabled": True,
    "storage_pvc_ensure": True,
    "storage_capacity": "1Gi",
    "profile_list": [{"display_name": "Small"}],
}


@pytest.mark.parametrize("names", [METHODS[first::6] for first in range(6)])
@pytest.mark.parametrize("may_await", [True, False])
async def test_an_override_of_each_method_sees_what_it_sees_on_stock(run_both, names, may_await):
    """A plain override of an async method hands on its coroutine, as sites' often do."""
    seen = await run_both(SITES.recording(names, may_await), **USES_MOST_METHODS)
    stock, plugin = ({entry[1] for entry in each} & set(names) for each in seen)
    assert stock == plugin != set()
    assert is_listed("How often we look")
    require_same(*([entry for entry in each if not LOOKS.search(entry[1])] for each in seen))


async def test_a_sites_steps_may_follow_kubespawners(run_both):
    class Site(KubeSpawner):
        async def progress(self):
            async for step in super().progress():
                yield step
            self.run.note("the pod is ready by now", "Running" in str(self.run.pod))

    async def drive(run):
        starting = asyncio.create_task(run.start())
        await asyncio.sleep(0)
        assert [step async for step in run.spawner.progress()] == []
        await starting

    seen = await run_both(Site, drive, image="slow", events_enabled=False)
    require_same(*seen)


@pytest.mark.parametrize("order", [1, -1], ids=["mixin first", "mixin last"])
async def test_the_mixin_in_either_order_is_the_same(run_both, order):
    def mixed(site):
        return type("My", (ReflectorMixin, site)[::order], {})

    pattern = SITES.patterns["FallsBackAfterATimeout"]
    require_same(*await run_both(pattern.site, plug=mixed, **pattern.options))


async def test_methods_that_are_wrapped_for_tracing_all_run(run_both, monkeypatch):
    def traced(name, method):
        def wrapper(self, *args, **kwargs):
            self.run.note(name)
            return method(self, *args, **kwargs)

        return wrapper

    for name in ("poll", "start", "_start", "stop", "_make_create_pod_request"):
        monkeypatch.setattr(KubeSpawner, name, traced(name, getattr(KubeSpawner, name)))
    stock, plugin = await run_both(SITES.patterns["Plain"].site)
    require_same(stock, plugin)
    assert Counter(entry[1] for entry in plugin)["poll"] == 4
