"""A real Hub on this machine, whose pods run on the real nodes of the cluster that a flag names."""

import signal
from pathlib import Path

import pytest

from sandbox.real_nodes.cluster import Cluster
from sandbox.real_nodes.options import read_flags

from ..fates import HubUnderTest

# This machine may have no route to pods, as with kind. So each pod IP has a twin on loopback,
# where a stub server answers.
CONFIG = """\
from sandbox.user_server import StubServers, loopback_twin

stubs = StubServers().start()

def get_pod_url(spawner, pod):
    ip = loopback_twin(pod["status"]["podIP"])
    stubs.listen(ip, spawner.port)
    return f"http://{ip}:{spawner.port}"

c.KubeSpawner.get_pod_url = get_pod_url
"""


def pytest_configure(config):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that fixtures clean up.
    try:
        read_flags(config.option)
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    with Cluster(read_flags(pytestconfig.option)) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def hub(cluster, tmp_path_factory):
    """Its log outlasts the run, in pytest's temporary folder."""
    options = {
        "directory": tmp_path_factory.mktemp("hub"),
        "env": {"PYTHONPATH": str(Path(__file__).parents[2])},
    }
    with HubUnderTest(cluster.options.kubeconfig, cluster.namespace, CONFIG, 240, **options) as hub:
        yield hub
    assert hub.unexpected_errors() == []
