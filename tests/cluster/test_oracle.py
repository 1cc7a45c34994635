"""Stock KubeSpawner is the oracle: a site's code must see on the plugin what it sees there.

Each pattern runs on both, as the Hub would drive it. We compare each step's result or exception,
the pods that are left, and the site's own calls and log lines. A difference must be one that the
manual lists.
"""

import asyncio
import functools
import inspect
import logging
import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import kubespawner.spawner
import pytest
from jupyterhub.objects import Server
from jupyterhub.utils import maybe_future
from kubernetes_asyncio.client import ApiException, CoreV1Api, V1DeleteOptions
from kubespawner import KubeSpawner
from tornado.web import HTTPError
from traitlets.config import Config

from kubespawner_reflector import ReflectorMixin, ReflectorSpawner, enable
from kubespawner_reflector.hub.create import REQUEST_ID
from kubespawner_reflector.hub.upstream import waits
from sandbox import objects
from sandbox.faults import Delay
from sandbox.kubelet import Kubelet, set_running
from sandbox.pod_status import set_exited, set_terminated

from .helpers import LISTS, LOG, key_for, key_of, run_pod, until

MANUAL = (Path(__file__).parents[2] / "docs/stock.md").read_text()
HOLD = {"metadata": {"finalizers": ["a.org/hold"]}}


def enabled(site):
    c = Config({"JupyterHub": {"spawner_class": site}})
    enable(c)
    return c.JupyterHub.spawner_class


class Run:
    """One spawner, driven as the Hub drives it, and all that its site can observe."""

    def __init__(self, make_spawner, cluster, cls, user, **options):
        self.seen, self.cluster, self.user, self.step = [], cluster, user, "init"
        self.log = logging.getLogger(f"{LOG.name}.{user}")
        self.log.addFilter(lambda record: self._log_line(record) or True)
        options = {"start_timeout": 60, **options}
        self.spawner = make_spawner(user, cls=type("Site", (cls,), {"run": self}), **options)
        self.spawner.log = self.log

    def _log_line(self, record):
        if record.pathname == __file__:
            self.note("log", record.getMessage())

    def note(self, *what):
        self.seen.append((self.step, *(self.plain(part) for part in what)))

    def plain(self, value):
        """Without what differs between any two runs."""
        if isinstance(value, BaseException):
            kinds = (asyncio.TimeoutError, ApiException, HTTPError, type(value))
            is_sites = "site:" in str(value)
            return next(k for k in kinds if isinstance(value, k)).__name__, is_sites and str(value)
        if isinstance(value, str):
            return re.sub(r"127[.\d]+", "IP", value.replace(self.user, "USER"))
        return value if value is None or isinstance(value, int) else type(value).__name__

    async def do(self, step, action):
        self.step = step
        try:
            result = await maybe_future(action())
        except Exception as error:
            self.note("raised", error)
            return None
        self.note("returned", result)
        return result

    async def start(self):
        spawner = self.spawner
        spawner._spawn_pending, spawner._spawn_future = True, asyncio.Future()
        spawner.server = Server()
        spawner.clear_state()
        await maybe_future(spawner.run_pre_spawn_hook())
        if url := await self.do("start", spawner.start):
            spawner.server = Server.from_url(url)
            spawner.add_poll_callback(lambda: None)
        spawner._spawn_future.set_result(None)
        await asyncio.sleep(0)
        spawner._spawn_pending = False
        return url

    def note_pods(self):
        pods = [
            p for p in self.cluster.pods(self.spawner.namespace) if self.user in str(p["metadata"])
        ]
        for pod in pods:
            annotations = pod["metadata"].get("annotations", {}).keys() - {REQUEST_ID}
            image = pod["spec"]["containers"][0]["image"]
            self.note("pod", pod["metadata"]["name"], image, " ".join(sorted(annotations)))

    @property
    def pod(self):
        return self.cluster.pod(self.spawner.namespace, self.spawner.pod_name)

    async def cached(self, condition):
        await until(
            lambda: condition(self.spawner.pod_reflector.pods.get(key_for(self.spawner))), 60
        )


async def lives(run):
    if await run.start():
        for _ in range(2):
            await run.do("poll", run.spawner.poll)
    run.note_pods()
    await run.do("stop", run.spawner.stop)
    await run.do("last poll", run.spawner.poll)
    run.note_pods()


async def ends(run, end=set_terminated, code=127):
    await run.start()
    run.spawner._callbacks.clear()
    run.spawner.poll_and_notify = lambda: asyncio.sleep(0)  # only our own polls, on both
    end(run.cluster, run.pod, code)
    await run.cached(lambda pod: "terminated" in str(pod["status"]))
    await run.do("poll", run.spawner.poll)
    run.note_pods()


async def restarts(run):
    await ends(run, set_exited, 137)


async def replaces_a_pod(run):
    run_pod(run.cluster, run.spawner)
    await run.spawner._start_watching_pods()
    await run.cached(bool)
    await lives(run)


PATTERNS = {}


def pattern(drive=lives, differs=None, **options):
    """`differs` is the row of the manual's table that allows a difference."""
    return lambda site: PATTERNS.update({site.__name__: (site, drive, differs, options)})


async def add_worker(spawner, *_):
    worker = await spawner.get_pod_manifest()
    worker.metadata.name += "-worker"
    spawner.run.note(await spawner._make_create_pod_request(worker, 9.5))


@pattern()
class SecondPodInStart(KubeSpawner):
    async def start(self):
        await add_worker(self)
        return await super().start()

    async def stop(self, now=False):
        name = f"{self.pod_name}-worker"
        self.run.note(await self._make_delete_pod_request(name, V1DeleteOptions(), 0, None))
        await super().stop(now)


@pattern(after_pod_created_hook=add_worker)
class SecondPodInHook(KubeSpawner):
    pass


@pattern()
class RequestRaisesItsOwnError(KubeSpawner):
    async def _make_create_pod_request(self, pod, request_timeout):
        raise FileNotFoundError("site: no template")


@pattern(drive=replaces_a_pod)
class StopRaisesItsOwnError(KubeSpawner):
    async def stop(self, now=False):
        if now:
            raise ConnectionError("site: no database")
        await super().stop(now)


@pattern(drive=replaces_a_pod)
class RequestLogsAndSaysTryAgain(KubeSpawner):
    tries = 0

    async def _make_create_pod_request(self, pod, request_timeout):
        self.tries += 1
        self.log.info("try %d", self.tries)
        return self.tries > 2 and await super()._make_create_pod_request(pod, request_timeout)


@pattern(k8s_api_request_retry_timeout=1)
class RequestNeverWorks(KubeSpawner):
    async def _make_create_pod_request(self, pod, request_timeout):
        return False


@pattern(image="stuck", start_timeout=1)
class FallsBackAfterATimeout(KubeSpawner):
    async def start(self):
        try:
            return await super().start()
        except asyncio.TimeoutError:
            self.image, self.start_timeout = "second", 60
            await self.stop(now=True)
            return await super().start()


@pattern(image="slow", start_timeout=1)
class ExtendsTheTimeout(KubeSpawner):
    async def start(self):
        self.start_timeout = 60
        return await super().start()


@pattern(start_timeout=1)
class RaisesItsOwnLateTimeout(KubeSpawner):
    async def start(self):
        await asyncio.sleep(1)
        self.start_timeout = 60
        raise asyncio.TimeoutError("site: the licence server is slow")


@pattern(image=" not valid")
class CatchesARefusal(KubeSpawner):
    async def start(self):
        try:
            return await super().start()
        except ApiException as error:
            self.run.note(error.status, "Invalid" in str(error.body))
            raise HTTPError(400, "site: choose another image") from error


async def poll_in_hook(spawner, pod):
    spawner.run.note(await spawner.poll())
    return pod


@pattern(modify_pod_hook=poll_in_hook, after_pod_created_hook=poll_in_hook)
class PollsWhileStarting(KubeSpawner):
    async def start(self):
        self.run.note(await self.poll())
        return await super().start()


@pattern(drive=ends, delete_stopped_pods=False)
class KeepsAnEndedPod(KubeSpawner):
    async def poll(self):
        self.run.note(await super().poll())


@pattern(drive=ends)
class RaisesForAnExitCode(KubeSpawner):
    """As CERN's SWAN does."""

    async def poll(self):
        if await super().poll() == 127:
            raise RuntimeError("site: the user's script failed")

    async def stop(self, now=False):
        try:
            await super().stop()
        finally:
            with suppress(ApiException):
                await self.api.delete_namespaced_secret(self.pod_name, self.namespace)
            self.log.info("cleaned up, now=%s", now)


@pattern(drive=ends)
class ReleasesAVolumeAfterStop(KubeSpawner):
    async def stop(self, now=False):
        path = objects.object_path(self.run.pod)
        self.run.cluster.patch(path, HOLD)
        free = functools.partial(self.run.cluster.patch, path, {"metadata": {"finalizers": None}})
        asyncio.get_running_loop().call_later(1.5, free)
        await super().stop(now)
        self.run.note(self.run.pod)


@pattern()
class RefusesInAPlainStart(KubeSpawner):
    """As BinderHub does."""

    def start(self):
        raise HTTPError(400, "site: token required")


@pattern()
class MakesItsOwnStartFuture(KubeSpawner):
    def start(self):
        self._start_future = asyncio.ensure_future(self._start())
        return self._start_future


@pattern()
class UsesNamesThatWeMight(KubeSpawner):
    _lifecycle = _monitor = _spawn = _pool = _watch_scopes = _progress_readers = "the site's"

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.api = CoreV1Api(self.api.api_client)
        self.run.note(isinstance(self.api, CoreV1Api), self._lifecycle, self._monitor)


@pattern()
class HasItsOwnWaitLoop(KubeSpawner):
    async def _start(self):
        await self._start_watching_pods()
        await self.api.create_namespaced_pod(self.namespace, await self.get_pod_manifest())
        await self.run.cached(self.is_pod_running)
        return self._get_pod_url(self.pod_reflector.pods[key_for(self)])


@pattern()
class WaitsForMoreThanThePod(KubeSpawner):
    ready_at = None

    def is_pod_running(self, pod):
        if super().is_pod_running(pod):
            self.ready_at = self.ready_at or time.monotonic() + 0.5
            return time.monotonic() > self.ready_at
        return False


def fail(spawner, pod):
    raise KeyError("site: no such course")


@pattern(after_pod_created_hook=fail)
class HookFailsAfterCreation(KubeSpawner):
    pass


async def post_event(spawner, pod=None):
    about = objects.pod(spawner.namespace, spawner.pod_name)
    key = key_of(spawner.run.cluster.create(objects.event(about, "site: from a hook")))
    await until(lambda: key in spawner.event_reflector.resources, 60)
    return pod


@pattern(modify_pod_hook=post_event)
class PostsAnEventFromAHook(KubeSpawner):
    async def start(self):
        url = await super().start()
        await until(lambda: any("site:" in event["message"] for event in self.events), 60)
        return url


@pattern(drive=restarts, differs="A crash that the kubelet will restart")
class IsRestartedByTheKubelet(KubeSpawner):
    pass


@pytest.fixture
def compare(make_spawner, cluster, namespace, caplog):
    """Runs a site's class on both, and returns what it saw on each."""
    count = iter(range(10_000))

    async def run_on(cls, drive, options):
        try:
            run = Run(make_spawner, cluster, cls, f"u{next(count):04}x", **options)
        except Exception as error:
            return [type(error)]
        await drive(run)
        return run.seen

    def compare(site, drive=lives, plug=enabled, **options):
        return asyncio.gather(run_on(site, drive, options), run_on(plug(site), drive, options))

    def delay(pod):
        return {"stuck": 3600, "slow": 2}.get(pod["spec"]["containers"][0]["image"], 0)

    with Kubelet(cluster, namespace=namespace, ready_after=delay):
        yield compare


async def test_each_pattern_of_a_site(compare):
    runs = [compare(site, drive, **options) for site, drive, _, options in PATTERNS.values()]
    unlike = {}
    for name, (stock, plugin) in zip(PATTERNS, await asyncio.gather(*runs), strict=True):
        assert len(stock) > 1, name
        if row := PATTERNS[name][2]:
            assert f"\n| {row} |" in MANUAL
        if (stock != plugin) != bool(row):
            unlike[name] = stock, plugin
    assert unlike == {}


# How often these run depends on timing, also on stock. The manual has a row for them.
LOOKS = re.compile("is_pod_running|pod_has_uid|reflector|watching")
METHODS = sorted(
    name
    for name, member in vars(KubeSpawner).items()
    if inspect.isfunction(member) and name not in ("__init__", "progress")
)


def recording(name, is_async):
    """A class whose override of one method notes each call and its outcome."""

    def call(self, *args, **kwargs):
        self.run.note("call", *args, *kwargs.values())
        return getattr(super(site, self), name)(*args, **kwargs)

    async def call_and_wait(self, *args, **kwargs):
        self.run.note("result", result := await call(self, *args, **kwargs))
        return result

    site = type("Recording", (KubeSpawner,), {name: call_and_wait if is_async else call})
    return site


async def test_an_override_of_each_method_sees_what_it_sees_on_stock(compare):
    """A plain override of an async method hands on its coroutine, as sites' often do."""
    cases = [(name, False) for name in METHODS]
    cases += [(n, True) for n in METHODS if inspect.iscoroutinefunction(getattr(KubeSpawner, n))]
    cases += [("start", True)]
    options = {
        "services_enabled": True,
        "storage_pvc_ensure": True,
        "storage_capacity": "1Gi",
        "profile_list": [{"display_name": "Small"}],
        "k8s_api_request_timeout": 60,
    }
    turns, unlike, called = asyncio.Semaphore(16), {}, set()

    async def check(name, is_async):
        async with turns:
            seen = await compare(recording(name, is_async), **options)
        called.update([name] * any(entry[1] == "call" for entry in seen[0]))
        if LOOKS.search(name):
            outcomes = [[e for e in each if e[1] not in ("call", "result")] for each in seen]
            assert any(entry[1] == "call" for entry in seen[1]), name
            seen = outcomes
        if seen[0] != seen[1]:
            unlike[name, is_async] = seen

    await asyncio.gather(*(check(*case) for case in cases))
    assert unlike == {}
    assert len(called) > 25
    assert "\n| How often we look |" in MANUAL


async def test_overrides_of_the_properties_and_of_progress_see_stocks_steps(compare):
    class Site(KubeSpawner):
        pod_reflector = property(lambda self: super().pod_reflector)
        event_reflector = property(lambda self: super().event_reflector)

        @property
        def events(self):
            return [event for event in super().events if event["reason"] != "Pulled"]

        async def progress(self):
            async for step in super().progress():
                if "raw_event" in step:
                    self.run.note(step["progress"], step["raw_event"]["reason"])
                    yield step

    async def drive(run):
        async def read():
            return [step async for step in run.spawner.progress()]

        await asyncio.gather(run.start(), read())
        run.seen.sort(key=lambda entry: entry[1] == "returned")

    stock, plugin = await compare(Site, drive, image="slow")
    assert stock == plugin
    assert [entry[2] for entry in plugin[:-1]] == ["Scheduled", "Created", "Started"]


async def test_a_sites_steps_may_follow_kubespawners(compare):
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

    stock, plugin = await compare(Site, drive, image="slow", events_enabled=False)
    assert stock == plugin


async def test_the_mixin_in_either_order_is_the_same(compare):
    site = PATTERNS["FallsBackAfterATimeout"][0]
    orders = [(ReflectorMixin, site), (site, ReflectorMixin)]
    runs = [
        compare(site, plug=lambda _, b=bases: type("My", b, {}), image="stuck", start_timeout=1)
        for bases in orders
    ]
    for stock, plugin in await asyncio.gather(*runs):
        assert stock == plugin


async def test_methods_that_are_wrapped_for_tracing_all_run(compare, monkeypatch):
    def traced(name, method):
        def wrapper(self, *args, **kwargs):
            self.run.note(name)
            return method(self, *args, **kwargs)

        return wrapper

    for name in ("poll", "start", "_start", "stop", "_make_create_pod_request"):
        monkeypatch.setattr(KubeSpawner, name, traced(name, getattr(KubeSpawner, name)))
    stock, plugin = await compare(type("Plain", (KubeSpawner,), {}))
    assert stock == plugin
    assert Counter(entry[1] for entry in plugin)["poll"] == 3


async def test_a_poll_can_read_its_pod_while_a_hub_starts_onto_a_slow_list(
    make_spawner, cluster, proxy, monkeypatch
):
    class Site(KubeSpawner):
        async def poll(self):
            assert await super().poll() is None
            return self.pod_reflector.pods[key_for(self)]["status"]["podIP"]

    monkeypatch.setattr("kubespawner_reflector.watch.engine.FIRST_LIST_PATIENCE", 0.2)
    proxy.inject(Delay(3), verb=LISTS)
    spawners = [make_spawner("stock", cls=Site), make_spawner("ours", cls=enabled(Site))]
    for spawner in spawners:
        run_pod(cluster, spawner)
    assert await asyncio.gather(*(spawner.poll() for spawner in spawners)) == ["127.0.0.1"] * 2


async def test_a_hooks_event_from_before_start_is_on_the_progress_page(make_spawner, cluster):
    run = Run(make_spawner, cluster, ReflectorSpawner, "ada", pre_spawn_hook=post_event)
    await run.spawner._start_watching_events()
    starting = asyncio.create_task(run.start())
    async for step in run.spawner.progress():
        if "site: from a hook" in step["message"]:
            set_running(cluster, await until(lambda: run.pod))
    assert await starting


async def test_the_seam_leaves_a_plain_kubespawner_alone(make_spawner, kubelet, monkeypatch):
    messages, original = [], waits._original

    def spy(check, message, **options):
        messages.append(message)
        return original(check, message, **options)

    monkeypatch.setattr(waits, "_original", spy)
    plain = make_spawner("plain", cls=KubeSpawner)
    await make_spawner(modify_pod_hook=lambda _, pod: _after(plain.start(), pod)).start()
    await plain.stop()
    waited = [m.split(" in ")[0] for m in messages if "did not" in m]
    assert waited == [f"pod {key_for(plain)} did not {verb}" for verb in ("start", "disappear")]
    assert inspect.unwrap(kubespawner.spawner.exponential_backoff) is original


async def _after(future, result):
    await future
    return result
