"""One site's spawner, driven as the Hub drives it, and all that can be seen of it."""

import asyncio
import json
import logging
import re
from collections.abc import Mapping

from jupyterhub.objects import Server
from jupyterhub.utils import maybe_future
from kubernetes_asyncio.client import ApiException
from tornado.web import HTTPError

from kubespawner_reflector import ReflectorMixin
from sandbox.kubelet import set_running
from sandbox.pod_status import NODE, set_exited, set_terminated

from ..helpers import LOG, add_pod, key_for, until

KINDS = ("pods", "persistentvolumeclaims", "services", "secrets")
# What the cluster chooses, and so differs between any two runs.
BY_CHANCE = {
    r"127(\.\d+){3}|10\.\d+\.\d+\.\d+": "IP",
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}": "UID",
    r"\d{4}-\d\d-\d\d[T ][\d:.]+(Z|\+00:00| UTC)": "TIME",
    r"kube-api-access-\w+": "TOKEN-VOLUME",
    r"(?<=jupyter-ada\.)[0-9a-f]+$": "EVENT",
}


def _is_compared(key, value):
    is_lost_in_a_list = key in ("kind", "apiVersion") and value in ("Pod", "Event", "v1")
    depends_on_when = key in ("managedFields", "resourceVersion", "status") or value == NODE
    return not (is_lost_in_a_list or depends_on_when)


class Run:
    def __init__(self, make_spawner, cluster, proxy, namespace, cls, options):
        self.cluster, self.proxy, self.namespace = cluster, proxy, namespace
        self.seen, self.step = [], "init"
        self._log = logging.getLogger(f"{LOG.name}.{namespace}")
        self._log.addFilter(self._note_sites_line)
        # On a busy machine a request can outlast the usual 3 s, and then the tries differ.
        options = {"start_timeout": 60, "k8s_api_request_timeout": 60, **options}
        site = type("Site", (cls,), {"run": self})
        self._new_spawner = lambda: make_spawner(cls=site, namespace=namespace, **options)
        self.load(None)

    def load(self, state):
        self.spawner = self._new_spawner()
        self.spawner.log = self._log
        if state is not None:
            self.spawner.load_state(state)

    def _note_sites_line(self, record):
        if record.filename == "sites_config.py":
            self.note("log", record.getMessage())
        return True

    def note(self, *what):
        self.seen.append((self.step, *map(self.plain, what)))

    def plain(self, value):
        """The whole value, as JSON would hold it, less what differs between any two runs."""
        if isinstance(value, BaseException):
            kinds = (asyncio.TimeoutError, ApiException, HTTPError, type(value))
            kind = next(kind for kind in kinds if isinstance(value, kind))
            return f"{kind.__name__}: {value}" if "site:" in str(value) else kind.__name__
        if isinstance(value, str):
            for pattern, name in {self.namespace: "NAMESPACE", **BY_CHANCE}.items():
                value = re.sub(pattern, name, value)
            return value
        if hasattr(value, "openapi_types"):
            return self.plain(self.spawner.api.api_client.sanitize_for_serialization(value))
        if isinstance(value, Mapping):
            return {key: self.plain(item) for key, item in value.items() if _is_compared(key, item)}
        if isinstance(value, list | tuple):
            return [self.plain(item) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        return f"<{getattr(value, '__name__', type(value).__name__)}>"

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
        token = spawner.api_token
        spawner.clear_state()
        spawner.api_token = token
        await maybe_future(spawner.run_pre_spawn_hook())
        if url := await self.do("start", spawner.start):
            spawner.server = Server.from_url(url)
            await self.save()
            spawner.add_poll_callback(lambda: None)
        spawner._spawn_future.set_result(None)
        await asyncio.sleep(0)
        spawner._spawn_pending = False
        return url

    async def save(self):
        self.saved = json.loads(json.dumps(await self.do("save", self.spawner.get_state)))

    async def restart(self):
        """As a Hub does that finds the server in its database."""
        address = self.spawner.server.url
        self.spawner.poll_and_notify = nothing  # the last Hub has gone
        self.step = "load"
        self.load(self.saved)
        self.spawner.server, self.spawner._check_pending = Server.from_url(address), True
        if await self.do("check", self.spawner.poll) is None:
            await self.do("address", self.spawner.get_url)
            self.spawner.add_poll_callback(lambda: None)
        self.spawner._check_pending = False

    async def stop(self):
        self.spawner._stop_pending = True
        await self.do("stop", self.spawner.stop)
        await self.do("last poll", self.spawner.poll)
        self.spawner.server = None
        self.spawner.clear_state()
        await self.save()
        self.spawner._stop_pending = False

    def note_objects(self):
        for kind in KINDS:
            for item in self.cluster.get(f"/api/v1/namespaces/{self.namespace}/{kind}")["items"]:
                self.note(kind, item)

    @property
    def pod(self):
        return self.cluster.pod(self.namespace, self.spawner.pod_name)

    async def cached(self, condition):
        await until(
            lambda: condition(self.spawner.pod_reflector.pods.get(key_for(self.spawner))), 60
        )


async def nothing():
    pass


# What happens to a server


async def lives(run):
    """Through a restart of the Hub, until it is stopped and its user deleted."""
    if await run.start():
        await run.do("poll", run.spawner.poll)
        await run.restart()
        await run.do("poll", run.spawner.poll)
    run.note_objects()
    await run.stop()
    await run.do("delete", run.spawner.delete_forever)
    run.note_objects()


async def is_polled_before_any_watch(run):
    await run.do("first poll", run.spawner.poll)
    await lives(run)


async def has_its_user_deleted(run):
    await run.start()
    await run.stop()
    await run.do("delete", run.spawner.delete_forever)
    claims = run.cluster.get(f"/api/v1/namespaces/{run.namespace}/persistentvolumeclaims")["items"]
    run.note("keeps its claim", any("deletionTimestamp" not in c["metadata"] for c in claims))


async def ends(run, end=set_terminated, code=127):
    await run.start()
    run.spawner.poll_and_notify = nothing  # only our own polls, on both
    end(run.cluster, run.pod, code)
    await run.cached(lambda pod: "terminated" in str(pod["status"]))
    await run.do("poll", run.spawner.poll)
    run.note("has a pod", bool(run.pod))


async def quits(run):
    await ends(run, code=0)


async def crashes(run):
    await ends(run, set_exited, 137)


async def crashes_during_a_poll(run):
    await run.start()
    run.spawner.poll_and_notify = nothing

    async def crash():
        set_exited(run.cluster, run.pod, 137)
        await run.cached(lambda pod: "terminated" in str(pod["status"]))

    run.spawner.meanwhile = [crash]
    await run.do("poll", run.spawner.poll)
    run.note("has a pod", bool(run.pod))


async def replaces_a_pod(run):
    add_pod(run.cluster, run.namespace, run.spawner.pod_name)
    await run.spawner._start_watching_pods()
    await run.cached(lambda pod: pod and pod["status"]["phase"] == "Running")
    await lives(run)


async def is_watched_as_it_starts(run):
    """For the image "stuck". The pod gets ready only once its page has shown all that it will."""
    starting = asyncio.create_task(run.start())
    await asyncio.sleep(0)
    expects_plain_line = isinstance(run.spawner, ReflectorMixin) and run.spawner.shows_plain_lines
    has_shown_last_event = is_ready = False
    async for step in run.spawner.progress():
        run.note("progress", step)
        has_shown_last_event |= "Started container" in step["message"]
        has_shown_all = has_shown_last_event and not (expects_plain_line and "raw_event" in step)
        if has_shown_all and not is_ready:
            is_ready = True
            set_running(run.cluster, run.pod)
    await starting
    # The last step and the end of `start()` come in either order.
    run.seen = [("", *entry[1:]) for entry in run.seen]
    run.seen.sort(key=lambda entry: entry[1] == "returned")
