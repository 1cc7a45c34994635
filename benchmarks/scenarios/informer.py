"""The plugin's pod reflector beside client-go's pod informer, at the same time."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path

from sandbox.binaries import program
from sandbox.client import write_kubeconfig
from sandbox.processes import Process, scratch_dir

from ..cluster import Cluster
from ..hub_process import IMPORT_PATH, PLUGIN
from ..report import Figures, Report, Row, progress, seconds, side_by_side, size
from ..usage import cpu_shares, resident_memory

# Go collects garbage at least every two minutes, so this holds its fair share of that work.
SECONDS = 120
SETTLE_SECONDS = 5
INFORMER = "client-go's informer"

ROWS: list[Row] = [("CPU in a minute", "cpu", seconds), ("Memory", "memory", size)]


def run(pods: int, length: float) -> Report:
    with Cluster(pods) as cluster, scratch_dir("informer") as folder, ExitStack() as stack:
        # The controller manager needs far more rights than a Hub has.
        plane = cluster.plane
        kubeconfig = write_kubeconfig(folder / "kubeconfig", plane.url, plane.token, plane.ca_file)
        pids = {}
        for name, (command, when_ready) in _programs(kubeconfig, pods).items():
            progress(f"  starting {name}")
            env = {"KUBECONFIG": str(kubeconfig), "PYTHONPATH": IMPORT_PATH}
            process = stack.enter_context(Process(name, command, folder / f"{len(pids)}.log", env))
            process.wait_until(lambda process=process, line=when_ready: line in process.log())
            pids[name] = process.pid
        time.sleep(SETTLE_SECONDS)

        progress(f"  {SECONDS * length:g} s of changes")
        with cluster.churning():
            shares = cpu_shares(pids, SECONDS * length)
        used = {
            name: {"cpu": 60 * shares[name], "memory": resident_memory(pid)}
            for name, pid in pids.items()
        }
    results = {name: _less(used[name], used[_baseline(name)]) for name in (INFORMER, PLUGIN)}
    return Report("informer", [side_by_side(ROWS, results)], used, cluster.setting)


def _programs(kubeconfig: Path, pods: int) -> dict[str, tuple[list[str | Path], str]]:
    """Each one's command, and what it prints once it is ready."""
    manager = [
        program("kube-apiserver").with_name("kube-controller-manager"),
        f"--kubeconfig={kubeconfig}",
        "--leader-elect=false",
        "--secure-port=0",
    ]
    reflector = [sys.executable, "-m", "benchmarks.reflector_main"]
    # The first of these controllers watches pods, and ignores changes to those that run.
    return {
        INFORMER: ([*manager, "--controllers=pvc-protection"], "Caches are synced"),
        _baseline(INFORMER): ([*manager, "--controllers=ttl"], "Caches are synced"),
        PLUGIN: (reflector, f"Holding {pods} pods"),
        _baseline(PLUGIN): ([*reflector, "--idle"], "Holding 0 pods"),
    }


def _baseline(name: str) -> str:
    return f"{name}, baseline"


def _less(figures: Figures, baseline: Figures) -> Figures:
    return {name: value - baseline[name] for name, value in figures.items()}
