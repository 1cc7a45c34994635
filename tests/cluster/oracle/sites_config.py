"""Sites' classes. This is a config file: it is loaded as JupyterHub loads one, never imported."""

import asyncio
import functools
import inspect
import time
from contextlib import suppress
from contextvars import Context

from kubernetes_asyncio.client import ApiException, CoreV1Api, V1DeleteOptions
from kubespawner import KubeSpawner
from tornado.web import HTTPError

from sandbox import objects
from sandbox.faults import Hang
from tests.cluster.helpers import key_for, key_of, until
from tests.cluster.oracle.comparison import Difference, Pattern
from tests.cluster.oracle.run import (
    crashes,
    crashes_during_a_poll,
    ends,
    has_its_user_deleted,
    is_polled_before_any_watch,
    is_watched_as_it_starts,
    lives,
    quits,
    replaces_a_pod,
)

c = get_config()  # noqa: F821
c.Oracle.patterns = {}

HOLD = {"metadata": {"finalizers": ["a.org/hold"]}}
WITH_A_CLAIM = {"storage_pvc_ensure": True, "storage_capacity": "1Gi"}


def pattern(drive=lives, differs=None, **options):
    def register(site):
        c.Oracle.patterns[site.__name__] = Pattern(site, drive, differs, options)
        return site

    return register


@pattern(
    **WITH_A_CLAIM,
    services_enabled=True,
    environment={"COURSE": "physics"},
    extra_annotations={"a.org/owner": "{username}"},
    extra_labels={"course": "physics"},
    mem_limit="1G",
    init_containers=[{"name": "prepare", "image": "tools"}],
    extra_containers=[{"name": "saver", "image": "saver"}],
)
class Plain(KubeSpawner):
    pass


@pattern()
class SavesItsOwnState(KubeSpawner):
    ticket = None

    async def start(self):
        self.ticket = {"number": 7}
        return await super().start()

    def get_state(self):
        return super().get_state() | {"ticket": self.ticket}

    def load_state(self, state):
        super().load_state(state)
        self.ticket = state["ticket"]


def rename(spawner):
    spawner.pod_name = "chosen-by-a-hook"


@pattern(pre_spawn_hook=rename)
class HasAPodNameThatOnlyItsStateKnows(KubeSpawner):
    pass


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


@pattern(drive=ends)
class WaitsForThePodToLeaveTheCache(KubeSpawner):
    async def stop(self, now=False):
        await self._make_delete_pod_request(self.pod_name, V1DeleteOptions(), 0, 60)
        await until(lambda: key_for(self) not in self.pod_reflector.pods)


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


@pattern(drive=is_polled_before_any_watch)
class WatchingPodsReturnsNothing(KubeSpawner):
    async def _start_watching_pods(self, replace=False):
        await super()._start_watching_pods(replace)


@pattern(drive=quits)
class WatchesNoEvents(KubeSpawner):
    async def _start_watching_events(self, replace=False):
        pass


@pattern(drive=quits)
class WatchesEventsOnlyInASpawn(KubeSpawner):
    async def _start_watching_events(self, replace=False):
        if self.pending != "spawn":
            raise PermissionError("site: no user is waiting")
        return await super()._start_watching_events(replace)


@pattern(drive=quits)
class WatchingPodsIsSlow(KubeSpawner):
    async def _start_watching_pods(self, replace=False):
        await asyncio.sleep(0.7)
        return await super()._start_watching_pods(replace)


@pattern(drive=is_watched_as_it_starts, image="stuck")
class HasItsProgressRead(KubeSpawner):
    shows_plain_lines = True


@pattern(drive=is_watched_as_it_starts, image="stuck")
class OverridesThePropertiesAndProgress(KubeSpawner):
    shows_plain_lines = False
    pod_reflector = property(lambda self: super().pod_reflector)
    event_reflector = property(lambda self: super().event_reflector)

    @property
    def events(self):
        return [event for event in super().events if event["reason"] != "Pulled"]

    async def progress(self):
        async for step in super().progress():
            if "raw_event" in step:
                yield step | {"message": f"site: {step['message']}"}
        yield {"progress": 95, "message": "site: nearly there"}


@pattern(**WITH_A_CLAIM, pvc_name_template="home-{userid}")
class NamesItsClaimsByNumber(KubeSpawner):
    pass


# Where the plugin differs

KEEPS_THE_POD = Difference(
    "A crash that the kubelet will restart",
    stock=["poll: returned = 137", "poll: has a pod = False"],
    plugin=["poll: returned = None", "poll: has a pod = True"],
)


@pattern(drive=crashes, differs=KEEPS_THE_POD)
class IsRestartedByTheKubelet(KubeSpawner):
    pass


@pattern(drive=crashes_during_a_poll, differs=KEEPS_THE_POD)
class CrashesWhileWatchingPodsIsSlow(KubeSpawner):
    meanwhile = ()

    async def _start_watching_pods(self, replace=False):
        while self.meanwhile:
            # As the rest of the Hub would, so in none of this poll's context.
            await Context().run(asyncio.create_task, self.meanwhile.pop()())
        return await super()._start_watching_pods(replace)


@pattern(
    **WITH_A_CLAIM,
    pvc_name_template="homes",
    drive=has_its_user_deleted,
    differs=Difference(
        "A claim that all users share",
        stock=["delete: keeps its claim = False"],
        plugin=["delete: keeps its claim = True"],
    ),
)
class HasAllHomesOnOneClaim(KubeSpawner):
    pass


@pattern(
    k8s_api_request_timeout=5,
    differs=Difference("A request that fails or is slow", stock=["start: created = False"]),
)
class CountsItsTriesOfASlowRequest(KubeSpawner):
    async def start(self):
        self.run.proxy.inject(Hang(), verb="create", namespace=self.namespace, times=1)
        return await super().start()

    async def _make_create_pod_request(self, pod, request_timeout):
        is_created = await super()._make_create_pod_request(pod, request_timeout)
        self.run.note("created", is_created)
        return is_created


def recording(names, may_await):
    """A class whose overrides of these methods note each call and its outcome."""

    def override(name):
        def call(self, *args, **kwargs):
            self.run.note(name, "call", *args, *kwargs.values())
            result = getattr(super(site, self), name)(*args, **kwargs)
            if not inspect.isawaitable(result):
                self.run.note(name, "result", result)
            return result

        async def call_and_wait(self, *args, **kwargs):
            self.run.note(name, "result", result := await call(self, *args, **kwargs))
            return result

        is_async = name == "start" or inspect.iscoroutinefunction(getattr(KubeSpawner, name))
        return call_and_wait if is_async and may_await else call

    site = type("Recording", (KubeSpawner,), {name: override(name) for name in names})
    return site


c.Oracle.recording = recording
