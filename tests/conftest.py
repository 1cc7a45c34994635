import os
import shutil
import tempfile
from pathlib import Path

import pytest

from sandbox.real_nodes.options import add_flags

# kubernetes_asyncio reads this when it is imported. No test may reach the user's own cluster.
KUBECONFIG = Path(tempfile.mkdtemp(prefix="reflector-tests-")) / "kubeconfig"
os.environ["KUBECONFIG"] = str(KUBECONFIG)
os.environ.pop("KUBERNETES_SERVICE_HOST", None)

# These need real nodes, so they run only when they are named, as by `make e2e`.
collect_ignore = ["e2e"]


def pytest_addoption(parser):
    add_flags(parser.addoption)
    parser.addoption(
        "--existing-cluster",
        metavar="KUBECONFIG",
        help="run only the tests that need no faults, on the cluster of this kubeconfig",
    )
    parser.addoption("--kubernetes", default="1.34", help="the sandbox's Kubernetes version")
    parser.addoption(
        "--watch-lag",
        type=float,
        default=0,
        metavar="SECONDS",
        help="delay every watch, to find tests that count on its outrunning a request",
    )
    parser.addoption("--chaos-seconds", type=float, default=10, help="the length of a chaos run")
    parser.addoption("--chaos-seed", type=int, default=1)


def pytest_collection_modifyitems(config, items):
    if config.getoption("--existing-cluster"):
        config.hook.pytest_deselected(items=[i for i in items if not _is_portable(i)])
        items[:] = filter(_is_portable, items)


def _is_portable(item):
    return item.get_closest_marker("portable")


@pytest.hookimpl(trylast=True)
def pytest_unconfigure():
    shutil.rmtree(KUBECONFIG.parent, ignore_errors=True)
