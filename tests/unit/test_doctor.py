"""What the doctor says when it cannot get as far as the cluster."""

import json
import socket
import sys

import psutil
import pytest
import yaml
from kubernetes_asyncio.client import ApiClient, Configuration

from kubespawner_reflector.__main__ import main
from kubespawner_reflector.cli.values import nest

from .charts import make_parent

SECRET = "s3cret"


@pytest.fixture
def server():
    """A URL that refuses connections, on a port that nobody else can take meanwhile."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def no_requests(monkeypatch):
    monkeypatch.setattr(ApiClient, "request", lambda *a, **k: pytest.fail("a request was made"))


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setattr(Configuration, "_default", None)  # The doctor sets it.
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    return tmp_path / "kubeconfig"


@pytest.fixture
def complaint(kubeconfig, capfd):
    def run(*arguments, lines=1):
        assert main(["doctor", *arguments]) == 1
        out, err = capfd.readouterr()
        assert out == "" and err.count("\n") == lines and SECRET not in err
        return err

    return run


def test_a_misplaced_option_is_reported_without_a_cluster(complaint, tmp_path):
    (values := tmp_path / "values.yaml").write_text("hub: {config: {KubeSpawner: {qps: 5}}}")
    warning, error = complaint("-f", str(values), lines=2).splitlines()
    assert "c.KubeSpawner.qps has no effect" in warning and "There is no kubeconfig" in error


def content(server="https://unused.invalid", user=None, cluster=None, context=None):
    context = {"cluster": "c", "user": "u", **(context or {})}
    return yaml.safe_dump(
        {
            "current-context": "x",
            "contexts": [{"name": "x", "context": context}],
            "clusters": [{"name": "c", "cluster": cluster or {"server": server}}],
            "users": [{"name": "u", "user": {"token": SECRET, **(user or {})}}],
        }
    )


def plugin(*command):
    version = "client.authentication.k8s.io/v1"
    run = {"apiVersion": version, "command": command[0], "args": list(command[1:])}
    return {"token": "", "exec": run}


BAD_KUBECONFIGS = {
    "There is no kubeconfig": None,
    "empty or malformed": "",
    "not valid YAML (line 2)": f"users:\n- token: {SECRET}: x\n",
    "no http(s) URL": content(cluster={"insecure-skip-tls-verify": True}),
    "no cluster named other": content(context={"cluster": "other"}),
    "namespace is not a valid name": content(context={"namespace": "../x"}),
    "gone.crt, which does not exist": content(user={"client-certificate": "gone.crt"}),
    "lacks the key user": content().replace("  user:\n", "  usr:\n"),
    "credential plugin failed": content(user=plugin(sys.executable, "-c", f"exit('{SECRET}')")),
}


@pytest.mark.parametrize("words", BAD_KUBECONFIGS)
def test_a_bad_kubeconfig(complaint, kubeconfig, no_requests, words):
    if (text := BAD_KUBECONFIGS[words]) is not None:
        kubeconfig.write_text(text)
    assert words in complaint()


def test_an_unknown_context(complaint, kubeconfig, no_requests):
    kubeconfig.write_text(content())
    assert "no context named prod" in complaint("--context=prod")


def test_a_credential_plugin_that_is_missing(complaint, kubeconfig, no_requests):
    kubeconfig.write_text(content(user=plugin("./no-such-plugin")))
    line = complaint()
    # Older releases of kubernetes_asyncio keep the cause to themselves.
    assert "no-such-plugin: No such file" in line or "credential plugin failed" in line


def test_a_credential_plugin_that_hangs(complaint, kubeconfig, no_requests):
    code, before = "import time; time.sleep(20)", set(psutil.Process().children())
    kubeconfig.write_text(content(user=plugin(sys.executable, "-c", code)))
    assert "no answer in time" in complaint("--timeout=0.3")
    assert set(psutil.Process().children()) <= before


def test_an_unreachable_cluster(complaint, kubeconfig, server):
    kubeconfig.write_text(content(server))
    assert f"Cannot reach {server}" in complaint()


def test_a_password_in_the_url_is_not_printed(complaint, kubeconfig, server):
    text = content(server.replace("//", f"//ada:{SECRET}@"), user={"token": ""})
    kubeconfig.write_text(text)
    assert f"Cannot reach {server}" in complaint()


def test_a_token_that_cannot_be_sent(complaint, kubeconfig, server):
    kubeconfig.write_text(content(server.replace("//", "//a:b@")))  # two kinds of credentials
    assert "Check the credentials" in complaint()


BAD_CONFIGS = {
    "SyntaxError at line 2": f"\nc.X.token = '{SECRET}",
    "ValueError at line 1": f"print('{SECRET}'); int('{SECRET}')",
    "SystemExit at line 1": f"import sys; print('{SECRET}', file=sys.stderr); sys.exit(1)",
    "No module named 'no_such_module'": "import no_such_module",
    "variable 'NO_SUCH_VARIABLE' is not set": "import os; os.environ['NO_SUCH_VARIABLE']",
    "Did you mean watch_scope?": "c.ResumingReflector.watch_scop = 'cluster'",
    "qps must be": "from kubespawner_reflector import *; c.PodReflector.qps = 'x'; enable(c)",
    "must be KubeSpawner or a subclass": "c.JupyterHub.spawner_class = 'simple'",
    "events_enabled must be a boolean": "c.KubeSpawner.events_enabled = 'no'",
    "namespace must be a namespace's name": "c.KubeSpawner.namespace = 'a/b'",
}


@pytest.mark.parametrize("words", BAD_CONFIGS)
def test_a_broken_config_file(complaint, tmp_path, no_requests, words):
    (path := tmp_path / "config.py").write_text(BAD_CONFIGS[words])
    assert words in complaint("-f", str(path))


ENABLE = "import kubespawner_reflector; kubespawner_reflector.enable(c)"
MISTAKES = {"qps": "fast", "timeoutSeconds": 120, "nothing_like_it": 1, "nor_this_one": 1}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.py", f"c.ResumingReflector.update({MISTAKES})"),
        ("config.py", f"c.ResumingReflector.update({MISTAKES}); {ENABLE}"),
        ("values.yaml", yaml.safe_dump({"hub": {"config": {"ResumingReflector": MISTAKES}}})),
    ],
)
def test_all_mistakes_are_reported_at_once(complaint, tmp_path, no_requests, name, text):
    (tmp_path / name).write_text(text)
    lines = complaint("-f", str(tmp_path / name), lines=len(MISTAKES))
    assert all(f"c.ResumingReflector.{option} " in lines for option in MISTAKES)


def test_the_spawners_mistakes_are_reported_with_ours(complaint, tmp_path, no_requests):
    text = "c.PodReflector.qps = 'x'; c.KubeSpawner.update({'namespace': '/', 'delete_pvc': 'x'})"
    (path := tmp_path / "config.py").write_text(text)
    complaint("-f", str(path), lines=3)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("values.yaml", f"hub:\n  token: {SECRET}: x", "values.yaml is not valid YAML (line 2)"),
        ("VALUES.YML", "hub: {config: {kubeSpawner: {}}}", "kubeSpawner must be a class's name"),
        ("values.yaml", f"hub: {{config: {{Hub: {SECRET}}}}}", "hub.config.Hub must be a mapping"),
        ("values.yaml", "singleuser: {events: 'no'}", "events must be true or false"),
        ("values.yaml.txt", "hub:\n  config: {}", "end its name in .yaml"),
        ("values.json", '{"hub": {"config": {}}}', "end its name in .yaml"),
        ("values.json", '{"jupyterhub": {"hub": {}}}', "end its name in .yaml"),
        ("values.yaml", "hub: {config: {KubeSpawner: {PodReflector: {qps: x}}}}", "qps must be"),
    ],
)
def test_broken_helm_values(complaint, tmp_path, no_requests, name, text, words):
    (tmp_path / name).write_text(text)
    assert words in complaint("-f", str(tmp_path / name))


@pytest.fixture
def offline(kubeconfig, tmp_path, monkeypatch, capfd, no_requests):
    """Returns the JSON report on some layers of values."""
    monkeypatch.chdir(tmp_path)

    def run(*layers, flags=()):
        for number, values in enumerate(layers):
            (tmp_path / f"{number}.yaml").write_text(yaml.safe_dump(values))
        files = [f"-f={number}.yaml" for number in range(len(layers))]
        code = main(["doctor", "--offline", "--json", *files, *flags])
        report = json.loads(capfd.readouterr().out)
        assert code == (0 if report["ok"] else 1)
        return report

    return run


def options(**values):
    return {"hub": {"config": {"ResumingReflector": values}}}


@pytest.mark.parametrize("prefix", ["", "jupyterhub.", "binderhub.jupyterhub.", "lab."])
def test_offline_judges_the_config_alone_at_any_depth(offline, prefix):
    good, bad = nest(prefix, options(qps=5)), nest(prefix, options(qps="fast"))
    assert offline(bad, good)["ok"]
    assert "c.ResumingReflector.qps must be" in offline(good, bad)["error"]


def test_offline_judges_a_config_file(offline, tmp_path):
    (tmp_path / "config.py").write_text(ENABLE)
    assert offline(flags=["-f=config.py"])["checks"][1]["enabled"]


def test_a_parent_charts_own_values_are_judged_or_said_not_to_be(offline, tmp_path):
    make_parent(tmp_path / "chart", {"jupyterhub": options(qps="fast")})
    values = {"jupyterhub": options(burst=5)}
    assert "--chart" in offline(values)["checks"][-1]["message"]
    assert "qps must be" in offline(values, flags=["--chart=chart"])["error"]
    assert "qps must be" in offline(flags=["--chart=chart"])["error"]


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([], "name the config to judge"),
        ([{"jupyterhub": {"config": {}}}], "Cannot tell where"),
        ([{"a": options(), "b": options()}], "Choose with --under"),
        ([{"hub": options()}], "Choose with --under"),
        ([options(), {"jupyterhub": options()}], "belongs at jupyterhub.hub"),
        ([{"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease"}], "HelmRelease"),
    ],
)
def test_it_never_passes_what_it_did_not_read(offline, layers, words):
    assert words in offline(*layers)["error"]


OURS, THEIRS = {"name": "kubespawner-reflector"}, {"name": "templates"}


@pytest.mark.parametrize(
    ("lists", "is_ok"),
    [
        ([[OURS], [THEIRS]], False),
        ([[THEIRS], [OURS]], False),
        ([[OURS], []], False),
        ([[], [OURS]], True),
        ([[THEIRS], [THEIRS, OURS]], True),
        ([[THEIRS], []], True),
    ],
)
def test_lists_that_have_come_to_replace_each_other(offline, lists, is_ok):
    assert offline(*({"hub": {"extraVolumes": each}} for each in lists))["ok"] is is_ok


def test_values_and_a_config_file_do_not_mix(complaint, no_requests):
    assert "either one config file, or Helm values" in complaint("-f=a.yaml", "-f=b.py")


def test_a_failure_is_json_too(kubeconfig, tmp_path, capfd):
    assert main(["doctor", "--json", "-f", str(tmp_path / "gone.py")]) == 1
    report = json.loads(capfd.readouterr().out)
    assert not report["ok"] and "no config file" in report["error"]


@pytest.mark.parametrize(
    "arguments", ["-n=a/b", "-n=a -A", "--as=", "--timeout=0", "--watch-seconds=0.5"]
)
def test_bad_arguments(kubeconfig, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(["doctor", *arguments.split()])
