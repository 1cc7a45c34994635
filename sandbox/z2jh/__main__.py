"""Check deploy/ on the real chart: render it, then run its config in a real Hub on loopback."""

import argparse
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from ..client import ApiError, Client, write_kubeconfig
from ..control_plane import ControlPlane
from ..fault_proxy import FaultProxy
from ..hub import Hub
from ..kubelet import Kubelet
from ..objects import Object
from ..processes import scratch_dir
from . import access, chart
from .setups import HUB_NAMESPACE, SETUPS, Setup, manifests
from .trial import USER, spawn_and_stop


def install(
    plane: ControlPlane, rendered: list[Object], setup: Setup, namespace: str, stack: ExitStack
) -> str:
    """Apply the Hub's RBAC and network policies. Return its service account's token."""
    admin, name = plane.client, chart.hub_pod(rendered)["serviceAccountName"]
    admin.create_namespace(HUB_NAMESPACE)
    account = chart.find(rendered, "ServiceAccount", name)
    roles = [chart.find(rendered, kind, "hub") for kind in ("Role", "RoleBinding")]
    # Nothing enforces these here, but the API server validates them.
    policies = [obj for obj in rendered if obj["kind"] == "NetworkPolicy"]
    # A standard Hub must get by on the chart's own Role.
    ours = manifests(f"rbac/{setup.rbac}") if setup.has_user_namespaces else []
    access.apply(admin, [account, *roles, *policies, *ours], HUB_NAMESPACE, stack)
    if setup.needs_prepared_namespaces:
        admin.create_namespace(namespace)
        for file in ("role-binding", "network-policy"):
            access.apply(admin, manifests(f"user-namespace/{file}"), namespace, stack)

    token = admin.service_account_token(HUB_NAMESPACE, name)
    with Client(plane.url, token, plane.ca_file) as client:
        access.wait_for_roles(client, namespace, ours or roles)
    return token


def require_the_charts_policy(rendered: list[Object]) -> None:
    """Ours must be the chart's own for user pods, except that it names the Hub's namespace."""
    charts = chart.find(rendered, "NetworkPolicy", "singleuser")["spec"]
    peers = [p for r in charts["ingress"] + charts["egress"] for p in r.get("from", r.get("to"))]
    for peer in [charts, *(peer for peer in peers if "podSelector" in peer)]:
        for label in ("app", "release"):
            peer["podSelector"]["matchLabels"].pop(label, None)
        if peer is not charts:
            labels = {"kubernetes.io/metadata.name": HUB_NAMESPACE}
            peer["namespaceSelector"] = {"matchLabels": labels}
    if manifests("user-namespace/network-policy")[0]["spec"] != charts:
        raise RuntimeError("user-namespace/network-policy.yaml differs from the chart's policy")


def check(chart_path: Path, setup: Setup) -> None:
    namespace = f"{HUB_NAMESPACE}-user-{USER}" if setup.has_user_namespaces else HUB_NAMESPACE
    with ExitStack() as stack:
        directory = stack.enter_context(scratch_dir("z2jh"))
        rendered = chart.render(chart_path, setup.values_files, home=directory)
        require_the_charts_policy(rendered)
        config = chart.hub_config(rendered, directory / "etc")

        plane = stack.enter_context(ControlPlane())
        token = install(plane, rendered, setup, namespace, stack)
        stack.enter_context(Kubelet(plane.client, run_servers=True))
        proxy = stack.enter_context(FaultProxy(plane.url, plane.ca_file))
        kubeconfig = write_kubeconfig(directory / "kubeconfig", proxy.url, token)
        hub = stack.enter_context(Hub(kubeconfig, config, env=chart.hub_env(rendered)))

        pod = spawn_and_stop(hub, proxy, plane.client, setup, namespace)
        if "helm.sh/chart" not in pod["metadata"]["labels"]:
            raise RuntimeError("The chart's config did not shape the pod")
        variables = [variable["name"] for variable in pod["spec"]["containers"][0]["env"]]
        if "example-site-spawner" in setup.values and "SITE_NAME" not in variables:
            raise RuntimeError("The site's own spawner class was not used")

        print(*(f"  {line}" for line in hub.log().splitlines() if " is active. " in line))
        print(f"  Started and stopped {namespace}/{pod['metadata']['name']}, with no 403")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.z2jh", description=__doc__)
    parser.add_argument("chart", type=Path, help="the chart's folder, or a clone of its repository")
    parser.add_argument("--only", action="append", choices=SETUPS, help="check only this setup")
    options = parser.parse_args()
    folders = (options.chart, options.chart / "jupyterhub")
    chart_path = next((f.absolute() for f in folders if (f / "Chart.yaml").is_file()), None)
    if chart_path is None:
        parser.error(f"there is no Chart.yaml in {folders[0]} or {folders[1]}")

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        for name in options.only or SETUPS:
            print(f"{name}: {', '.join(SETUPS[name].values)}", flush=True)
            check(chart_path, SETUPS[name])
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (ApiError, OSError, RuntimeError) as error:
        sys.exit(f"The check failed: {error}")
    print("All passed")


if __name__ == "__main__":
    main()
