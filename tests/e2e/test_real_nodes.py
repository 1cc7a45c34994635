"""Each case under a real scheduler and kubelet. The cases run side by side, and take minutes."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.real_nodes import cases
from sandbox.user_server import loopback_twin

from ..fates import DEATHS, FAILED_STARTS, RESTARTS, user_of

pytestmark = pytest.mark.timeout(900)

ON_A_SOUND_NODE = [*cases.FAILED_STARTS, *cases.GOOD_STARTS]
# Long enough for a node to begin two dozen pods at once.
SHORT_TIMEOUT = 60


def begin(hub, cluster, case, **options):
    cluster.create_claim(case)
    spec = cluster.spec(case)
    notebook, *sidecars = spec.pop("containers")
    hub.begin(
        case,
        extra_container_config=notebook,
        extra_containers=sidecars,
        init_containers=spec.pop("initContainers"),
        extra_pod_config=spec,
        **options,
    )


def start(hub, cluster, *names):
    for case in names:
        begin(hub, cluster, case)
    for case in names:
        hub.wait_ready(user_of(case), timeout=300)


def check_alive(hub, cluster, case):
    cluster.wait_until(case, cases.CASES[case].until)
    hub.check_alive(case, loopback_twin(cluster.pod(case)["status"]["podIP"]))


def run(hub, cluster, case):
    if failure := FAILED_STARTS.get(case):
        begin(hub, cluster, case, **{"start_timeout": SHORT_TIMEOUT} if failure.waits else {})
        cluster.act(case)
        hub.check_failed_start(case)
        return

    begin(hub, cluster, case)
    if case == "late_secret":
        cluster.act(case)
    hub.wait_ready(user_of(case), timeout=300)
    if case != "late_secret":
        cluster.act(case)

    if case in DEATHS:
        hub.check_death(case)
        cluster.wait_until(case, "gone")
        return
    if case in RESTARTS:
        hub.check_restart(case)
    check_alive(hub, cluster, case)
    hub.stop_server(user_of(case))
    cluster.wait_until(case, "gone")
    assert not hub.said(case, "died")


@pytest.fixture(scope="module")
def runs(request, hub, cluster):
    """Begins every case that was selected."""
    tests = [item for item in request.session.items if item.originalname == "test_case"]
    selected = [test.callspec.params["case"] for test in tests]
    pool = ThreadPoolExecutor(len(ON_A_SOUND_NODE))
    yield hub.counts(), {case: pool.submit(run, hub, cluster, case) for case in selected}
    pool.shutdown(wait=False)


@pytest.mark.parametrize("case", ON_A_SOUND_NODE)
def test_case(runs, case):
    runs[1][case].result()


def test_the_cases_are_counted_by_reason(runs):
    grown, futures = runs
    failures = Counter(FAILED_STARTS[case].reason for case in futures if case in FAILED_STARTS)
    assert grown("spawn_failures") == failures
    assert grown("server_deaths") == Counter(DEATHS[case] for case in futures if case in DEATHS)
    assert grown("container_restarts") >= Counter(RESTARTS[c] for c in futures if c in RESTARTS)


def test_a_lost_node_is_a_death_only_once_its_pod_is_evicted(hub, cluster):
    if not cluster.options.stop_node:
        pytest.skip("It needs --node, --stop-node and --start-node")
    start(hub, cluster, "node_not_ready", "node_lost")
    grown = hub.counts()
    with cluster.node_stopped():
        hub.wait_until_said("node_not_ready", "is not ready")
        hub.check_death("node_lost")
    check_alive(hub, cluster, "node_not_ready")
    assert grown("server_deaths") == {"node_lost": 1}
    hub.stop_server(user_of("node_not_ready"))


def test_the_route_follows_a_server_across_a_reboot(hub, cluster):
    if not cluster.options.reboot_node:
        pytest.skip("It needs --node and --reboot-node")
    start(hub, cluster, "node_reboot")
    first_ip = cluster.pod("node_reboot")["status"]["podIP"]
    cluster.reboot_node()
    check_alive(hub, cluster, "node_reboot")
    if cluster.pod("node_reboot")["status"]["podIP"] == first_ip:
        pytest.skip("The server survived, but this cluster gave its pod the same IP again")
