"""The files in deploy/ agree with the plugin, with each other and with the docs."""

import ast
import json
import re
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import yaml
from kubespawner import KubeSpawner
from prometheus_client import REGISTRY
from traitlets.config import Config

from kubespawner_reflector import ReflectorMixin, enable
from kubespawner_reflector.cli.doctor.hub_config import NAMESPACE_PATTERN
from kubespawner_reflector.diagnostics import metrics
from kubespawner_reflector.hub.reporting.nodes import TROUBLED_NODES
from sandbox.z2jh.setups import DEPLOY, HUB_NAMESPACE, SETUPS, Setup, manifests
from sandbox.z2jh.values import as_python, read_values

ROOT = DEPLOY.parent
ALERTS = yaml.safe_load((DEPLOY / "monitoring/alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
QUERIES = {
    **{rule["alert"]: rule["expr"] for rule in ALERTS},
    **{
        f"{panel['title']} {target['refId']}": target["expr"]
        for panel in DASHBOARD["panels"]
        for target in panel["targets"]
    },
    **{v["name"]: v["query"] for v in DASHBOARD["templating"]["list"] if v["type"] == "query"},
}


def values_file(name):
    return read_values([DEPLOY / "values" / f"{name}.yaml"])


def config_of(setup):
    c = Config()
    exec(as_python(read_values(setup.values_files)), {"c": c})
    return c


@pytest.mark.parametrize("name", SETUPS)
def test_values_give_the_plugin_with_valid_config(name):
    c = config_of(SETUPS[name])
    named = c.JupyterHub.spawner_class
    assert named == "kubespawner-reflector" or issubclass(named, ReflectorMixin)

    enable(c)  # It raises for a wrong option.
    assert set(c.KubeSpawner) <= set(c.JupyterHub.spawner_class.class_trait_names(config=True))
    sections = {"JupyterHub", "KubeSpawner", "LargeHub"} | {
        f"Resuming{kind}Reflector" for kind in ("", "Pod", "Event")
    }
    assert set(c) <= sections


def test_a_sites_own_spawner_is_kept():
    spawner_class = config_of(SETUPS["extra-config"]).JupyterHub.spawner_class
    assert spawner_class.get_env.__qualname__ == "SiteSpawner.get_env"


@pytest.mark.parametrize("name", ["fail-early", "route-extra-config"])
def test_the_page_shows_these_values(name):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.DOTALL)
    assert values_file(name) in map(yaml.safe_load, blocks)


def test_extra_file_is_our_config_file():
    (file,) = values_file("route-extra-files")["hub"]["extraFiles"].values()
    original = ROOT / "jupyterhub_config.d" / file["mountPath"].rpartition("/")[2]
    assert ast.dump(ast.parse(file["stringData"])) == ast.dump(ast.parse(original.read_text()))


def test_user_pods_and_the_hub_can_reach_each_other():
    values = values_file("user-namespaces")
    config, hub_policy = values["hub"]["config"], values["hub"]["networkPolicy"]
    assert f"//hub.{HUB_NAMESPACE}.svc:" in config["JupyterHub"]["hub_connect_url"]

    user_pods = {
        "namespaceSelector": {"matchLabels": config["KubeSpawner"]["user_namespace_labels"]},
        "podSelector": {"matchLabels": {"component": KubeSpawner.component_label.default()}},
    }
    assert hub_policy["ingress"][0]["from"] == [user_pods]
    for policy in (hub_policy, values["proxy"]["chp"]["networkPolicy"]):
        assert policy["egress"] == [{"to": [user_pods], "ports": [{"port": 8888}]}]
    (user_policy,) = manifests("user-namespace/network-policy")
    assert user_policy["spec"]["podSelector"] == user_pods["podSelector"]


def test_user_pods_reach_what_the_chart_lets_them():
    """`python -m sandbox.z2jh` compares the whole policy with the chart's."""
    (policy,) = manifests("user-namespace/network-policy")
    assert {
        peer["podSelector"]["matchLabels"]["component"]: [port["port"] for port in rule["ports"]]
        for rule in policy["spec"]["egress"]
        for peer in rule["to"]
        if "podSelector" in peer
    } == {"hub": [8081], "proxy": [8000], "autohttps": [8080, 8443]}


@pytest.mark.parametrize("route", [(), ("route-hub-config",), SETUPS["extra-config"].values])
async def test_every_user_gets_a_valid_namespace_and_none_is_renamed(route, monkeypatch):
    monkeypatch.setattr("kubespawner.spawner.load_config", lambda **_: None)
    monkeypatch.setattr("kubespawner.spawner.shared_client", lambda _: None)
    c = config_of(Setup((*route, "user-namespaces")))

    def spawner(cls, name):
        return cls(config=c, user=SimpleNamespace(name=name, id=1), _mock=True)

    shapes = ("{}", "{}@example.org", "1{}", "{}-b", "é.{}")
    names = [shape.format("a" * length) for shape in shapes for length in range(20, 55, 2)]
    names += ["a" * 47, "a" * 47 + "b"]
    namespaces, too_long = set(), 0
    for name in names:
        stock, ours = spawner(KubeSpawner, name), spawner(c.JupyterHub.spawner_class, name)
        namespaces.add(ours.namespace)
        if len(stock.namespace) <= 63:
            assert ours.namespace == stock.namespace
            continue
        too_long += 1
        assert re.fullmatch(NAMESPACE_PATTERN, ours.namespace)
        ours.load_state(stock.get_state())  # as saved by a spawn that failed
        assert ours.namespace in namespaces
    assert too_long and len(namespaces) == len(names)


def test_every_values_and_rbac_file_is_checked():
    setups = SETUPS.values()
    assert set(DEPLOY.glob("values/*")) == {file for s in setups for file in s.values_files}
    assert {file.stem for file in DEPLOY.glob("rbac/*")} == {s.rbac for s in setups}


def test_every_file_is_explained_by_itself_or_by_the_docs():
    docs = "".join(page.read_text() for page in ROOT.glob("docs/**/*.md"))
    unnamed = [file for file in DEPLOY.rglob("*") if file.is_file() and file.name not in docs]
    assert [file for file in unnamed if not file.read_text().startswith("# ")] == []
    for path in re.findall(r"deploy/[\w./-]*\w", docs):
        assert (ROOT / path).exists()


@pytest.fixture(scope="module")
def families():
    for kind in ("pods", "events"):
        metrics.declare(kind)  # As when its first reflector starts.
    TROUBLED_NODES.note(Mock(node="node-7", names=("ada", "")))
    return [f for f in REGISTRY.collect() if f.name.startswith("jupyterhub_reflector_")]


@pytest.mark.parametrize("name", QUERIES)
def test_queries_use_only_series_that_exist(name, families):
    query, samples = QUERIES[name], [sample for f in families for sample in f.samples]
    selectors = re.findall(r"(jupyterhub\w*)(?:\{(.*?)\})?", query)
    assert selectors
    known_labels = set()
    for metric, matchers in selectors:
        series = [sample.labels for sample in samples if sample.name == metric]
        assert series, f"there is no {metric}"
        known_labels.update(*series)
        for label, choices in re.findall(r'(\w+)(?:=~?|![=~])"(.*?)"', matchers):
            if label != "instance":  # Prometheus adds it.
                assert set(choices.split("|")) <= {labels[label] for labels in series}
    for grouping in re.findall(r"(?:by|without) \((.*?)\)", query):
        assert set(grouping.split(", ")) <= known_labels


def test_every_metric_has_a_panel(families):
    shown = json.dumps(DASHBOARD["panels"])
    assert [family.name for family in families if family.name not in shown] == []


def test_docs_list_every_metric(families):
    page = (ROOT / "docs/reference/metrics.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (gauge|counter|histogram) \|", page, re.MULTILINE)
    assert {f"jupyterhub_reflector_{name}": type_ for name, type_ in rows} == {
        f.name + ("_total" if f.type == "counter" else ""): f.type for f in families
    }


def test_every_alert_links_to_a_runbook_with_a_command():
    page = (ROOT / "docs/alerts.md").read_text()
    runbooks = dict(re.findall(r"^### (\w+)\n(.*?)(?=^#|\Z)", page, re.MULTILINE | re.DOTALL))
    assert sorted(runbooks) == sorted(rule["alert"] for rule in ALERTS)
    for rule in ALERTS:
        assert rule["annotations"]["runbook_url"] == f"docs/alerts.md#{rule['alert'].lower()}"
        assert "```sh" in runbooks[rule["alert"]]


def test_docs_explain_every_reason():
    page = (ROOT / "docs/reference/metrics.md").read_text()
    for opening, reasons in (("A list's", metrics.ListReason), ("A watch's", metrics.WatchEnd)):
        passage = re.search(rf"^{opening} (.*?)^(A watch's|##)", page, re.M | re.S)[1]
        for reason in reasons:
            assert f"`{reason.value}`" in passage
