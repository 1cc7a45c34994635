"""The doctor, against a real API server through the fault proxy."""

import gc
import json
import subprocess
import sys

import pytest
import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import incluster_config

from kubespawner_reflector.__main__ import main
from kubespawner_reflector.cli.doctor import credentials
from sandbox import objects
from sandbox.client import write_kubeconfig
from sandbox.faults import CloseAfter, Delay, Hang, Respond, Rewrite, Stall, StripHeader
from sandbox.service import wait_for
from sandbox.z2jh.setups import DEPLOY

from .helpers import add_pod

HUB_RULES = [
    {
        "apiGroups": [""],
        "resources": ["pods"],
        "verbs": ["get", "list", "watch", "create", "delete"],
    },
    {"apiGroups": [""], "resources": ["events"], "verbs": ["list", "watch"]},
]
ENABLE = "import kubespawner_reflector\nkubespawner_reflector.enable(c)"


class Result(dict):
    def check(self, name):
        (check,) = (check for check in self["checks"] if check["name"] == name)
        return check

    def named(self, status):
        return [check["name"] for check in self["checks"] if check["status"] == status]

    @property
    def settings(self):
        return self["helm_values"].get("hub", {}).get("config", {})


@pytest.fixture
def kubeconfig(tmp_path, plane, proxy):
    return write_kubeconfig(tmp_path / "kubeconfig", proxy.url, plane.token)


@pytest.fixture
def doctor(kubeconfig, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(Configuration, "_default", None)  # The doctor sets it.
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))

    def run(*arguments, config=None, values=None):
        if values is not None:
            (path := tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
            arguments += ("-f", str(path))
        if config is not None:
            (path := tmp_path / "jupyterhub_config.py").write_text("\n".join(config))
            arguments += ("-f", str(path))
        code = main(["doctor", "--json", "--watch-seconds=1", *arguments])
        out, err = capfd.readouterr()
        result = Result(json.loads(out))
        assert (code, err) == (0 if result["ok"] else 1, "")
        return result

    return run


@pytest.fixture
def account(cluster, namespace):
    """The name of a service account, which has the rules that it is called with."""

    def make(rules):
        cluster.grant(namespace, "hub", rules, namespace)
        return f"system:serviceaccount:{namespace}:hub"

    return make


@pytest.fixture
def no_watch(proxy):
    """Spares a test that is not about watches the wait for one."""
    proxy.inject(Respond(429), verb="watch")


def reads_one_key(request):
    return request.namespace and "metadata.name=" in request.params.get("fieldSelector", "")


def test_a_healthy_cluster_is_checked_cheaply(doctor, cluster, proxy, namespace):
    pods = [add_pod(cluster, namespace, f"pod-{i}") for i in range(3)]
    for pod in pods[:2]:
        cluster.create(objects.event(pod, "hello"))

    result = doctor("-n", namespace)

    assert result["ok"] and not result.named("warning") and not result["rbac"]
    assert result.check("server")["version"] == cluster.get("/version")["gitVersion"]
    assert result.check("identity")["username"] == "admin"
    assert result.check("fairness")["enabled"]
    assert [result.check(f"{kind} count")["count"] for kind in ("pods", "events")] == [3, 2]
    assert {"pods watch", "events watch"} <= set(result.named("ok"))
    has_streams = result.check("server")["version"].startswith(("v1.32", "v1.34"))
    assert result.check("events streaming")["supported"] is has_streams

    writes = {r.resource for r in proxy.seen() if r.method != "GET"}
    assert writes == {"selfsubjectreviews", "selfsubjectaccessreviews"}
    for request in proxy.seen(("list", "probe", "stream", "watch")):
        assert request.params == {"limit": "1"} or reads_one_key(request)
    assert all(int(r.params["resourceVersion"]) > 0 for r in proxy.seen("watch"))


def test_only_the_counts_reach_over_all_namespaces(doctor, proxy, no_watch):
    doctor("-A")
    assert len(proxy.seen("stream")) == 2
    wide = [r for r in proxy.seen() if r.resource in ("pods", "events") and not reads_one_key(r)]
    assert [r.params for r in wide if not r.namespace] == [{"limit": "1"}] * 2
    assert all(r.params == {"limit": "1"} for r in wide)


def test_the_reflectors_run_as_the_account_too(doctor, proxy, account, no_watch):
    doctor("--as", user := account(HUB_RULES))
    assert {r.headers["Impersonate-User"] for r in proxy.seen(("stream", "watch"))} == {user}


def test_recommended_values_come_with_the_install_step(kubeconfig, account):
    command = [sys.executable, "-m", "kubespawner_reflector", "doctor", "--watch-seconds=1", "-A"]
    done = subprocess.run(
        [*command, "--kubeconfig", kubeconfig, "--as", account(HUB_RULES)],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    printed = done.stdout.split("\n\n")[2]
    assert "kubespawner-reflector install" in printed
    # A stock Hub can load them, since they hold no code and name no class.
    assert list(yaml.safe_load(printed)["hub"]) == ["config"]
    assert "spawner_class" not in printed


def test_recommended_values_are_as_deep_as_the_sites(doctor, account, no_watch):
    result = doctor("-A", "--as", account(HUB_RULES), values={"jupyterhub": {"hub": {}}})
    assert list(result["helm_values"]["jupyterhub"]["hub"]["config"]) == [
        "ResumingPodReflector",
        "ResumingEventReflector",
    ]


def test_it_advises_enabling_only_what_it_sees_is_off(doctor, no_watch):
    for unseen in (doctor(), doctor(values={"hub": {}})):
        assert unseen.check("config")["status"] == "note" and not unseen["helm_values"]
        assert "install" not in unseen.check("config")["message"]
    off = doctor(config=["pass"]).check("config")
    assert off["enabled"] is False and "kubespawner-reflector install" in off["message"]


def test_helm_values_are_followed(doctor, proxy, namespace, account, no_watch):
    config = {
        "JupyterHub": {"spawner_class": "site_spawner.Spawner"},
        "KubeSpawner": {"k8s_api_host": f"{proxy.url}/only-in-the-pod"},
        "ResumingPodReflector": {"labels": {"release": "a"}},
    }
    hub = {"config": config, "extraConfig": {"site": "raise SystemExit"}, "existingSecret": "x"}
    result = doctor(
        *("--as", account(HUB_RULES), "-f", str(DEPLOY / "values/route-extra-files.yaml")),
        values={"hub": hub, "singleuser": {"events": False}},
    )
    assert result.check("config")["enabled"] and not result["install"]
    assert result.check("config values")["unjudged"] == [
        "hub.config.JupyterHub.spawner_class",
        "hub.config.KubeSpawner.k8s_api_host",
        "hub.extraConfig.site",
        "hub.extraFiles.kubespawner-reflector",
        "hub.existingSecret",
    ]
    assert not proxy.seen(resource="events")
    (watch,) = proxy.seen("watch", "pods", namespace)
    assert watch.params["labelSelector"] == "release=a,component=singleuser-server"
    # The chart's default storage makes claims.
    assert {rule["resources"][0] for rule in result["rbac"][0]["rules"]} == {
        "persistentvolumeclaims"
    }


def test_an_option_in_the_wrong_section(doctor, tmp_path, capfd, no_watch):
    result = doctor(values={"hub": {"config": {"KubeSpawner": {"timeout_seconds": 120}}}})
    option = result.check("config option")
    assert option["status"] == "warning" and "c.ResumingReflector" in option["message"]

    main(["doctor", "-f", str(tmp_path / "values.yaml")])
    assert "No setting needs to change" not in capfd.readouterr().out


def test_a_service_accounts_short_name_gets_a_hint(doctor, namespace):
    identity = doctor("-n", namespace, "--as", "hub").check("identity")
    assert identity["status"] == "warning"
    assert f"--as system:serviceaccount:{namespace}:hub" in identity["message"]


def test_a_mistyped_namespace(doctor, cluster, proxy, kubeconfig, namespace, account):
    scope = doctor("-n", "misspelt", "--as", account(HUB_RULES)).check("scope")
    assert scope["status"] == "warning" and "no namespace misspelt" in scope["message"]

    write_kubeconfig(kubeconfig, proxy.url, cluster.service_account_token(namespace, "hub"))
    scope = doctor("-n", "misspelt").check("scope")
    assert scope["status"] == "note" and "Cannot see whether misspelt exists" in scope["message"]


def test_the_printed_rbac_grants_what_is_missing(doctor, cluster, namespace, account, no_watch):
    user = account([{"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "create"]}])
    config = [
        "c.JupyterHub.internal_ssl = True",
        "c.KubeSpawner.storage_pvc_ensure = True",
        "c.ResumingEventReflector.watch_scope = 'cluster'",
    ]

    result = doctor("--as", user, config=config)

    assert set(result.named("problem")) == {"rights"}
    missing = {tuple(r.values()) for check in result["checks"] for r in check.get("missing", [])}
    assert ("list", "pods", namespace) not in missing
    assert missing >= {
        ("watch", "pods", namespace),
        ("watch", "events", None),
        ("create", "secrets", namespace),
        ("create", "persistentvolumeclaims", namespace),
    }
    for manifest in result["rbac"]:
        cluster.create(manifest)
    wait_for(lambda: not doctor("--as", user, config=config)["rbac"], "the grant", timeout=10)


def test_falling_back_to_namespaces_is_no_problem(doctor, proxy, namespace, account):
    result = doctor("-A", "--as", account(HUB_RULES))

    assert result["ok"] and set(result.named("warning")) == {"rights"}
    assert {r.namespace for r in proxy.seen(("probe", "watch"))} == {namespace}
    assert [manifest["kind"] for manifest in result["rbac"]] == [
        "ClusterRole",
        "ClusterRoleBinding",
    ]
    assert result.settings == {
        "ResumingPodReflector": {"watch_scope": "namespace"},
        "ResumingEventReflector": {"watch_scope": "namespace"},
    }


@pytest.mark.parametrize(
    "line",
    ["c.ResumingReflector.watch_scope = 'cluster'", "c.KubeSpawner.enable_user_namespaces = True"],
)
def test_a_cluster_wide_right_with_no_fallback_is_a_problem(doctor, account, no_watch, line):
    assert doctor("--as", account(HUB_RULES), config=[line]).named("problem") == ["rights"]


def test_rights_granted_in_each_users_namespace(
    doctor, cluster, namespace, new_namespace, no_watch
):
    ada, bob = new_namespace("ada"), new_namespace("bob")
    cluster.grant(namespace, "hub", HUB_RULES, ada)
    rule = {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]}
    cluster.grant(namespace, "hub", [rule])
    config = [
        "c.KubeSpawner.enable_user_namespaces = True",
        "c.ResumingReflector.watch_scope = 'namespace'",
    ]
    as_hub = f"--as=system:serviceaccount:{namespace}:hub"

    unnamed = doctor(as_hub, config=config)
    assert unnamed.check("rights")["status"] == "warning"
    assert unnamed["rbac"] == []  # a ClusterRole would let the Hub into every namespace
    assert doctor(as_hub, "-n", ada, config=config).check("rights")["status"] == "ok"
    result = doctor(as_hub, "-n", bob, config=config)
    assert not result["ok"] and {m["metadata"]["namespace"] for m in result["rbac"]} == {bob}


def test_no_rights_anywhere_is_a_problem(doctor):
    assert doctor("-A", "--as", "nobody").named("problem") == ["rights"]


def test_the_config_file_is_followed(doctor, proxy, namespace, kubeconfig, plane, no_watch):
    write_kubeconfig(kubeconfig, plane.url, plane.token, plane.ca_file)
    result = doctor(
        config=[
            "import os; print('Loading'); os.system('echo out; echo err >&2')",
            f"c.KubeSpawner.namespace = {namespace!r}",
            f"c.KubeSpawner.k8s_api_host = {proxy.url!r}",
            "c.KubeSpawner.events_enabled = False",
            "c.ResumingPodReflector.labels = {'release': 'a'}",
            ENABLE,
        ]
    )
    assert result.check("config")["enabled"] and not result["helm_values"]
    assert not proxy.seen(resource="events")
    (watch,) = proxy.seen("watch", "pods", namespace)
    assert watch.params["labelSelector"] == "release=a,component=singleuser-server"


def test_a_chosen_context_outranks_the_configured_host(doctor, proxy, no_watch):
    result = doctor("--context=sandbox", config=[f"c.KubeSpawner.k8s_api_host = '{proxy.url}/x'"])
    assert result["ok"]


def test_the_namespace_is_by_default_the_contexts(doctor, kubeconfig, no_watch):
    content = yaml.safe_load(kubeconfig.read_text())
    content["contexts"][0]["context"]["namespace"] = "misspelt"
    kubeconfig.write_text(yaml.safe_dump(content))
    scope = doctor().check("scope")
    assert (scope["namespace"], scope["status"]) == ("misspelt", "warning")


def test_in_a_pod_it_is_the_pods_account(doctor, plane, namespace, account, tmp_path, monkeypatch):
    user = account(HUB_RULES)
    (tmp_path / "token").write_text(plane.client.service_account_token(namespace, "hub"))
    (tmp_path / "namespace").write_text(namespace)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", plane.ca_file)
    monkeypatch.setattr(credentials, "POD_NAMESPACE_FILE", tmp_path / "namespace")
    host, port = plane.url.removeprefix("https://").split(":")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", port)

    result = doctor()

    assert result["ok"] and not result.named("warning")
    assert result.check("identity")["username"] == user
    assert result.check("scope")["namespace"] == namespace


def test_following_the_recommendations_settles_them(doctor, cluster, proxy, namespace, no_watch):
    for name in "ab":
        add_pod(cluster, namespace, name)
    proxy.inject(Respond(422), verb="stream")
    proxy.inject(StripHeader("X-Kubernetes-PF"))
    config = [
        f"c.KubeSpawner.namespace = {namespace!r}",
        "c.KubeSpawner.events_enabled = False",
        "c.PodReflector.timeout_seconds = 10",
        "c.PodReflector.restart_seconds = 20",
        "c.ResumingReflector.update({'watch_scope': 'cluster', 'list_strategy': 'stream'})",
        "c.ResumingReflector.update({'large_cluster_threshold': 1, 'audit_seconds': 60, 'qps': 0})",
    ]

    result = doctor(config=config)

    assert result["ok"] and not result.check("fairness")["enabled"]
    assert {"config", "pods count", "pods streaming"} <= set(result.named("warning"))
    changes = result.settings["ResumingPodReflector"]
    assert changes == {
        "watch_scope": "namespace",
        "list_strategy": "auto",
        "qps": "auto",
        "timeout_seconds": 55,
        "restart_seconds": 0,
        "audit_seconds": 3600,
    }
    assert doctor(values=result["helm_values"])["ok"]
    config += [f"c.ResumingPodReflector.update({changes!r})", ENABLE]
    assert doctor(config=config)["helm_values"] == {}


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        (Rewrite({"timeoutSeconds": None}), "problem", "had not ended"),
        (Hang(), "problem", "did not open"),
        (Respond(200, b""), "problem", "closed at once"),
        (Respond(200, '{"type": "ERROR", "object": {"code": 500}}\n'), "problem", "then failed"),
        (CloseAfter(0.5), "warning", "was cut"),
    ],
    ids=["endless", "hanging", "empty", "error", "cut"],
)
def test_a_watch_that_misbehaves(doctor, proxy, namespace, fault, status, words):
    proxy.inject(fault, verb="watch", resource="pods")
    config = ["c.KubeSpawner.events_enabled = False"]
    check = doctor("-n", namespace, "--timeout=1.5", config=config).check("pods watch")
    assert check["status"] == status and words in check["message"]


def test_a_selector_that_the_server_rejects(doctor, namespace):
    config = [f"c.{kind}Reflector.fields = {{'no.such': 'field'}}" for kind in ("Pod", "Event")]
    assert doctor("-n", namespace, config=config).named("problem") == ["pods watch", "events watch"]


def test_a_stream_with_no_end_marker_is_no_problem(doctor, proxy, namespace, no_watch):
    proxy.inject(Stall(), verb="stream")
    result = doctor("-n", namespace, "--timeout=1")
    assert result["ok"] and result.check("events streaming")["supported"] is False


def test_throttling_is_no_problem(doctor, proxy, namespace):
    proxy.inject(Respond(429, "Too many", {"Retry-After": "0.05"}), verb="create", times=2)
    proxy.inject(Respond(429, "Too many", {"Retry-After": "100"}), verb=("probe", "stream"))
    result = doctor("-n", namespace)
    assert result["ok"] and result.check("pods streaming")["supported"] is None


def test_text_from_the_cluster_cannot_forge_lines(doctor, proxy, namespace):
    proxy.inject(Respond(200, {"gitVersion": "v1\n\x1b[2J"}), where=lambda r: r.path == "/version")
    proxy.inject(Respond(500, {"message": "a\nok  b"}), verb="probe")
    result = doctor("-n", namespace)
    assert result.named("problem") == ["pods count", "events count"]
    assert all(check["message"].isprintable() for check in result["checks"])


@pytest.mark.parametrize(
    ("fault", "verb", "words"),
    [
        (Hang(), None, "no answer in time"),
        (Stall(), None, "no answer in time"),
        (Delay(3), None, "no answer in time"),  # the default timeout would outlast this
        (Respond(200, "<html>Sign in</html>"), None, "not from a Kubernetes API server"),
        (Respond(503), "create", "HTTP 503"),
    ],
    ids=["hanging", "stalled", "slow", "portal", "failing"],
)
def test_an_unusable_cluster_gets_one_line(doctor, proxy, fault, verb, words):
    proxy.inject(fault, verb=verb)
    error = doctor("--timeout=1")["error"]
    assert words in error and proxy.url in error


def test_a_failed_review_leaves_nothing_open(doctor, proxy, caplog):
    gc.collect()
    caplog.clear()
    proxy.inject(Respond(503), resource="selfsubjectaccessreviews")
    assert "HTTP 503" in doctor()["error"]
    gc.collect()
    assert not caplog.records  # such as asyncio's "Unclosed client session"


def test_a_rejected_token(doctor, proxy, kubeconfig):
    write_kubeconfig(kubeconfig, proxy.url, "s3cret")
    result = doctor()
    assert "rejects the credentials" in result["error"] and "s3cret" not in str(result)


def test_an_untrusted_certificate(doctor, plane, kubeconfig):
    write_kubeconfig(kubeconfig, plane.url, plane.token)
    assert "CERTIFICATE_VERIFY_FAILED" in doctor()["error"]
