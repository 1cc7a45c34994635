"""The sandbox, under the names that KubeSpawner's tests ask for."""

from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
from jupyterhub.app import JupyterHub
from jupyterhub.objects import Hub
from kubespawner.clients import shared_client
from traitlets.config import Config

from kubespawner_reflector import ReflectorSpawner
from sandbox.binaries import program
from sandbox.client import ApiError, write_kubeconfig
from sandbox.processes import Process, scratch_dir

pytest_plugins = "tests.cluster.conftest"


def pytest_addoption(parser):
    parser.addoption("--stock", action="store_true", help="leave KubeSpawner in its place")


@pytest.fixture(scope="session", autouse=True)
def garbage_collector(shared_plane):
    with scratch_dir("controllers") as folder:
        plane = shared_plane
        kubeconfig = write_kubeconfig(folder / "kubeconfig", plane.url, plane.token, plane.ca_file)
        command = [
            program("kube-apiserver").with_name("kube-controller-manager"),
            f"--kubeconfig={kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--controllers=garbagecollector",
        ]
        with Process("kube-controller-manager", command, folder / "log"):
            yield


@pytest.fixture(autouse=True)
def our_class(request, monkeypatch, connect, kubelet):
    if not request.config.getoption("--stock"):
        monkeypatch.setattr(request.module, "KubeSpawner", ReflectorSpawner)


@pytest.fixture
def kube_ns(namespace):
    return namespace


@pytest.fixture
def kube_another_ns(new_namespace):
    return new_namespace("another")


@pytest.fixture
def config(kube_ns):
    return Config({"KubeSpawner": {"namespace": kube_ns, "cmd": ["jupyterhub-singleuser"]}})


@pytest.fixture
async def kube_client(connect):
    return shared_client("CoreV1Api")


@pytest.fixture
def hub():
    return Hub(ip="127.0.0.1", port=8081)


@pytest.fixture
def hub_ssl(hub):
    return hub


@pytest.fixture
def hub_pod():
    return SimpleNamespace(metadata=SimpleNamespace(name="hub"))


@pytest.fixture
def hub_pod_ssl(hub_pod):
    return hub_pod


@pytest.fixture
def reset_pod_reflectors():
    """Here each test has its own."""


@pytest.fixture
async def ssl_app(tmp_path):
    app = JupyterHub(internal_ssl=True, internal_certs_location=str(tmp_path))
    app.init_internal_ssl()
    return app


@pytest.fixture
def exec_python(cluster):
    """Their tests fetch a server's URL. No server runs here, so we see that it leads to a pod."""

    async def fetch(_, arguments, **options):
        host = urlsplit(arguments["url"]).hostname
        with suppress(ApiError, ValueError):
            name, namespace, *_ = host.split(".")
            if cluster.get(f"/api/v1/namespaces/{namespace}/services/{name}"):
                return "302"
        return "302" if host in [pod["status"].get("podIP") for pod in cluster.pods()] else "none"

    return fetch


@pytest.fixture
def exec_python_pod(exec_python):
    return lambda _, *arguments, **options: exec_python(*arguments, **options)
