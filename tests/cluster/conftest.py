"""A real control plane for each worker, and a fault proxy and namespaces for each test."""

import logging
import secrets
import shutil
from contextlib import suppress

import pytest
from kubernetes_asyncio import config as kube_config
from kubespawner import KubeSpawner
from kubespawner.clients import load_config

from kubespawner_reflector import ReflectorSpawner, ResumingPodReflector
from sandbox.client import ApiError, Client, write_kubeconfig
from sandbox.control_plane import ControlPlane
from sandbox.fault_proxy import FaultProxy
from sandbox.kubelet import Kubelet

from ..conftest import KUBECONFIG
from .helpers import LOG, QUICK, new_spawner, watching
from .real_hub import make_hub  # noqa: F401


@pytest.fixture(scope="session")
def shared_plane(pytestconfig):
    with ControlPlane(pytestconfig.getoption("--kubernetes")) as plane:
        yield plane


@pytest.fixture
def plane(request):
    """A test marked `own_plane` may restart it. The mark's arguments go to ControlPlane."""
    if mark := request.node.get_closest_marker("own_plane"):
        options = {"kubernetes": request.config.getoption("--kubernetes"), **mark.kwargs}
        with ControlPlane(**options) as own:
            yield own
    else:
        yield request.getfixturevalue("shared_plane")


@pytest.fixture
def existing_cluster(pytestconfig):
    return pytestconfig.getoption("--existing-cluster")


@pytest.fixture
def cluster(request, existing_cluster):
    """An administrator's client. It bypasses the proxy."""
    if existing_cluster:
        return Client.from_kubeconfig(existing_cluster)
    return request.getfixturevalue("plane").client


@pytest.fixture
def proxy(plane, pytestconfig):
    with FaultProxy(plane.url, plane.ca_file, pytestconfig.getoption("--watch-lag")) as proxy:
        yield proxy


@pytest.fixture
def new_namespace(cluster, existing_cluster):
    """Makes namespaces, and empties them afterwards."""
    prefix = f"test-{secrets.token_hex(4)}"

    def create(suffix="main"):
        cluster.create_namespace(f"{prefix}-{suffix}")
        return f"{prefix}-{suffix}"

    create.prefix = prefix
    yield create
    with suppress(ConnectionError, ApiError):
        for item in cluster.get("/api/v1/namespaces")["items"]:
            if (name := item["metadata"]["name"]).startswith(prefix):
                for kind in ("pods", "events"):
                    cluster.delete(f"/api/v1/namespaces/{name}/{kind}", gracePeriodSeconds=0)
                if existing_cluster:
                    cluster.delete(f"/api/v1/namespaces/{name}")


@pytest.fixture
def namespace(new_namespace):
    return new_namespace()


@pytest.fixture
def kubelet(cluster, existing_cluster):
    if existing_cluster:
        yield None  # it has real ones
    else:
        with Kubelet(cluster) as kubelet:
            yield kubelet


@pytest.fixture
async def connect(request, existing_cluster, caplog):
    """Points the Kubernetes client at the proxy. Await it with a token to be someone else."""
    caplog.set_level(logging.DEBUG, LOG.name)
    if not existing_cluster:
        plane, proxy = request.getfixturevalue("plane"), request.getfixturevalue("proxy")

    async def connect(token=None):
        if existing_cluster:
            shutil.copy(existing_cluster, KUBECONFIG)
        else:
            write_kubeconfig(KUBECONFIG, proxy.url, token or plane.token)
        load_config.cache_clear()
        await kube_config.load_kube_config()

    await connect()
    yield connect
    await ReflectorSpawner._stop_all_reflectors()
    await KubeSpawner._stop_all_reflectors()


@pytest.fixture
async def make_reflector(connect, namespace):
    """Makes reflectors with short delays, without a Hub, and stops them afterwards."""
    made = []

    def make(cls=ResumingPodReflector, **options):
        made.append(cls(**{"namespace": namespace, "log": LOG, **QUICK, **options}))
        return made[-1]

    yield make
    for reflector in made:
        await reflector.stop()


@pytest.fixture
def start_reflector(make_reflector):
    async def start(cls=ResumingPodReflector, **options):
        reflector = make_reflector(cls, **options)
        await reflector.start()
        await watching(reflector)
        return reflector

    return start


@pytest.fixture
def make_spawner(connect, namespace, new_namespace, existing_cluster):
    def make(user="ada", **options):
        defaults = {
            "namespace": namespace,
            "user_namespace_template": f"{new_namespace.prefix}-{{username}}",
            "cmd": ["sleep", "infinity"],
            "delete_grace_period": 1,
            "start_timeout": 170 if existing_cluster else 30,
        }
        return new_spawner(user, **defaults | options)

    return make
