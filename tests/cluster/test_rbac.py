"""A real Hub, as a service account that has exactly the RBAC in deploy/."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from sandbox.client import ApiError, Client, write_kubeconfig
from sandbox.hub import Hub
from sandbox.kubelet import Kubelet
from sandbox.service import wait_for
from sandbox.z2jh import access
from sandbox.z2jh.setups import HUB_ACCOUNT, SETUPS, manifests
from sandbox.z2jh.trial import USER, spawn_and_stop
from sandbox.z2jh.values import as_python, read_values

SPAWNING = {
    *((verb, "pods") for verb in ("get", "list", "watch", "create", "delete")),
    *((verb, "events") for verb in ("list", "watch")),
    *((verb, "persistentvolumeclaims") for verb in ("get", "create", "delete")),
}
NAMESPACES = {("create", "namespaces")}
# What each file allows where the user's pod is not.
ELSEWHERE = {
    "single-namespace": set(),
    "cluster-scope": NAMESPACES | SPAWNING,
    "namespace-scope": NAMESPACES,
    "mixed-scope": NAMESPACES | {("list", "pods"), ("watch", "pods")},
}
# Any HTTP answer makes a server count as up, so the Hub's own saves starting one.
NO_REAL_SERVER = "c.KubeSpawner.get_pod_url = lambda *_: c.JupyterHub.hub_bind_url"


@pytest.fixture(params=["extra-files", "cluster-scope", "namespace-scope", "mixed-scope"])
def site(request, plane, namespace, new_namespace):
    setup, admin = SETUPS[request.param], plane.client
    home = f"{new_namespace.prefix}-{USER}" if setup.has_user_namespaces else namespace
    token = admin.service_account_token(namespace, HUB_ACCOUNT)
    with ExitStack() as stack:
        account = stack.enter_context(Client(plane.url, token, plane.ca_file))
        roles = manifests(f"rbac/{setup.rbac}", namespace)
        access.apply(admin, roles, namespace, stack)
        if setup.needs_prepared_namespaces:
            admin.create_namespace(home)
            access.apply(admin, manifests("user-namespace/role-binding", namespace), home, stack)
        access.wait_for_roles(account, home, roles)
        yield SimpleNamespace(setup=setup, account=account, home=home)


def test_rights_end_where_they_should(site):
    elsewhere = ELSEWHERE[site.setup.rbac]
    # The authorizer may still hold the last test's role of the same name.
    wait_for(lambda: access.rights(site.account, "default") == elsewhere, "these rights", 10)
    assert access.rights(site.account, site.home) == elsewhere | SPAWNING

    for kind in {"pods", "events"} - set(site.setup.cluster_wide):
        with pytest.raises(ApiError, match="HTTP 403"):
            site.account.get(f"/api/v1/{kind}")


@pytest.mark.slow
def test_hub_needs_these_rights_and_no_others(site, plane, proxy, new_namespace, tmp_path):
    values = read_values(site.setup.values_files)
    config = values["hub"].setdefault("config", {})
    config.get("JupyterHub", {}).pop("hub_connect_url", None)  # The sandbox has no cluster DNS.
    config.setdefault("KubeSpawner", {}).update(
        namespace=f"{new_namespace.prefix}-main",
        user_namespace_template=f"{new_namespace.prefix}-{{username}}",
        storage_pvc_ensure=True,  # As the chart does by default.
        storage_capacity="1Gi",
    )
    # The pod takes longer to start than this, so the plugin reads it directly.
    config.setdefault("ResumingReflector", {})["check_seconds"] = 0.2
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", proxy.url, site.account.token)
    with (
        Kubelet(plane.client, namespace=site.home, ready_after=1),
        Hub(kubeconfig, as_python(values) + NO_REAL_SERVER) as hub,
    ):
        spawn_and_stop(hub, proxy, plane.client, site.setup, site.home)

    verbs = {"stream": "watch", "probe": "list"}
    used = {(verbs.get(r.verb, r.verb), r.resource) for r in proxy.seen()}
    # KubeSpawner reads a claim only when it hits a quota, or looks for one with an older name.
    assert access.rights(site.account, site.home) - used == {("get", "persistentvolumeclaims")}
