"""The install command, and what its files do in an image that lacks the plugin."""

import base64
import io
import json
import random
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path
from zipfile import ZipFile

import pytest
import yaml

from kubespawner_reflector.__main__ import main
from kubespawner_reflector.cli.install import command, loader, manifests, wheels
from sandbox.z2jh.setups import DEPLOY
from sandbox.z2jh.values import CONFIG_DIR, as_python, read_values

from .charts import helm, make_chart, make_hub_chart, make_parent, rendered_values

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
SECRET = "s3cret"


@pytest.fixture
def install(tmp_path, monkeypatch, capsys):
    """Runs the command on a config.yaml, with no download. Returns its complaint, if any."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "msgspec_wheels", lambda python: {f"{python}.whl": b"x"})

    def run(config, *arguments):
        content = yaml.safe_dump(config) if isinstance(config, dict) else config
        Path("config.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        code = main(["install", "-f", "config.yaml", *arguments])
        run.printed, complaint = capsys.readouterr()
        assert code == bool(complaint) and SECRET not in complaint
        return complaint

    return run


def helm_files(install):
    """The values files in the helm command that it printed."""
    words = shlex.split(install.printed.partition("helm upgrade")[2])
    return [words[i + 1] for i, word in enumerate(words) if word == "-f"]


def has_plugin(values):
    hub = values["hub"]
    return (
        "enable(c)" in hub["extraConfig"][f"~{manifests.NAME}"]
        and len([key for key in hub["extraFiles"] if key.startswith(manifests.NAME)]) == 2
        and all(any(map(manifests.is_ours, hub[key])) for key in manifests.LISTS)
    )


def entries_asked_for(complaint):
    _, volumes, _, mounts, _ = complaint.split("\n\n")
    return {"extraVolumes": yaml.safe_load(volumes), "extraVolumeMounts": yaml.safe_load(mounts)}


def written():
    return Path(command.VALUES_FILE).read_text(), Path(command.WHEELS_FILE).read_text()


def test_the_values_mount_every_config_map(install):
    assert not install({})
    values, config_maps = written()
    (volume,) = yaml.safe_load(values)["hub"]["extraVolumes"]
    names = [each["metadata"]["name"] for each in yaml.safe_load_all(config_maps)]
    assert [source["configMap"]["name"] for source in volume["projected"]["sources"]] == names
    assert len(set(names)) == len(names) > len(command.PYTHONS)


def test_only_new_code_gets_a_new_config_map(install, monkeypatch):
    install({})
    first = written()
    assert not install({}, "-f", command.VALUES_FILE)
    assert written() == first

    monkeypatch.setattr(wheels.__about__, "version", "99")
    install({})
    old, new = (
        {each["metadata"]["name"] for each in yaml.safe_load_all(files[1])}
        for files in (first, written())
    )
    assert new != old and len(new & old) == len(command.PYTHONS)


OWN_LISTS = {
    "extraVolumes": [{"name": "templates", "emptyDir": {}}],
    "extraVolumeMounts": [{"name": "templates", "mountPath": "/srv/templates"}],
}


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "ours last"])
def test_a_sites_own_lists_are_kept(install, tmp_path, order):
    entries = entries_asked_for(install({"hub": OWN_LISTS}))
    assert not Path(command.VALUES_FILE).exists()
    own = {key: OWN_LISTS[key] + entries[key] for key in entries}

    assert not install({"hub": own})
    values = rendered_values(make_hub_chart(tmp_path / "chart"), *helm_files(install)[::order])
    assert has_plugin(values) and {key: values["hub"][key] for key in own} == own
    # The entry that they copied goes stale when the wheels change.
    assert "Replace its entry" in install({"hub": own}, "--python=3.12")


@pytest.mark.parametrize(
    ("config", "place"),
    [
        ("# Nothing yet.\n", 0),
        ("hub:\n  extraConfig: {}\nsingleuser:\n  events: n\n", 0),
        ("hub:\n", 1),
        ("hub:\n  extraConfig:\n    # a: b\n", 1),
        ("hub:\n  extraVolumes: []\n", 1),
        ("hub: {extraFiles: }\n---\nhub: {extraFiles: {a: {}}}\n", 1),
    ],
)
def test_ours_come_first_unless_an_empty_key_would_erase_them(install, tmp_path, config, place):
    assert not install(config)
    assert helm_files(install).index(command.VALUES_FILE) == place
    assert ("BEFORE", "AFTER")[place] in written()[0]
    assert has_plugin(rendered_values(make_hub_chart(tmp_path / "chart"), *helm_files(install)))


def plain(folder):
    return make_parent(folder), "jupyterhub"


def of_the_same_name(folder):
    return make_parent(folder, name="jupyterhub"), "jupyterhub"


def aliased(folder):
    return make_parent(folder, alias="hub"), "hub"


def with_requirements_file(folder):
    make_parent(folder)
    (folder / "Chart.yaml").write_text("{apiVersion: v1, name: site, version: 1.0.0}")
    requirements = "dependencies: [{name: jupyterhub, version: 4.4.0, alias: lab}]"
    (folder / "requirements.yaml").write_text(requirements)
    return folder, "lab"


def packed(folder, values=None):
    make_chart(folder, "site", dependencies=[{"name": "binderhub"}])
    middle = make_parent(folder.with_name("binderhub"), values, name="binderhub")
    assert not helm("package", middle, "-d", folder / "charts", home=folder.parent).returncode
    return folder, "binderhub.jupyterhub"


@pytest.mark.parametrize("make", [plain, of_the_same_name, aliased, with_requirements_file, packed])
def test_ours_reach_the_hub_under_a_parent_chart(install, tmp_path, make):
    chart, keys = make(tmp_path / "my chart")
    config = {"hub": {"baseUrl": "/lab"}}
    for key in reversed(keys.split(".")):
        config = {key: config}

    assert re.search("--chart FOLDER|--under KEYS", install(config))
    assert not Path(command.VALUES_FILE).exists()
    for layered in ({}, config):
        assert not install(layered, "--chart", str(chart))
        values = rendered_values(chart, *helm_files(install))
        assert has_plugin(values)
    assert values["hub"]["baseUrl"] == "/lab"


@pytest.mark.parametrize("depth", [1, 2])
def test_a_parent_charts_own_lists_are_kept(install, tmp_path, depth):
    defaults = {"jupyterhub": {"hub": OWN_LISTS}}
    chart = (make_parent if depth == 1 else lambda *a: packed(*a)[0])(tmp_path / "chart", defaults)
    complaint = install({}, "--chart=chart")
    assert "Your chart sets" in complaint
    own = {key: OWN_LISTS[key] + entry for key, entry in entries_asked_for(complaint).items()}

    config = {"jupyterhub": {"hub": own}}
    assert not install(config if depth == 1 else {"binderhub": config}, "--chart=chart")
    values = rendered_values(chart, *helm_files(install))
    assert has_plugin(values) and {key: values["hub"][key] for key in own} == own


def test_dependencies_that_are_not_downloaded(install, tmp_path):
    make_chart(tmp_path / "near", "site", dependencies=[{"name": "jupyterhub"}, {"name": "nfs"}])
    make_chart(tmp_path / "far", "site", dependencies=[{"name": "binderhub"}])
    assert "helm dependency build" in install({}, "--chart=far")
    assert not install({}, "--chart=near")
    assert has_plugin(yaml.safe_load(written()[0])["jupyterhub"])


def test_it_asks_which_of_two_hubs(install, tmp_path):
    hubs = [{"name": "jupyterhub", "alias": alias} for alias in ("staging", "prod")]
    make_chart(tmp_path / "chart", "site", dependencies=hubs)
    for choice in ((), ("--under=prd",)):
        assert "staging, prod. Choose with --under" in install({}, "--chart=chart", *choice)
    assert not install({}, "--chart=chart", "--under=prod")
    assert list(yaml.safe_load(written()[0])) == ["prod"]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"hub": {"baseUrl": "/"}}, "belongs at jupyterhub.hub"),
        ({"jupyterHub": {"hub": {"baseUrl": "/"}}}, "ignore your jupyterHub.hub"),
        ({"jupyterhub": {"enabled": False}}, "deploy no Hub"),
    ],
)
def test_values_that_a_parent_chart_would_not_use(install, tmp_path, config, words):
    make_parent(tmp_path / "chart")
    assert words in install(config, "--chart=chart")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("gone", None, "Cannot read gone/Chart.yaml"),
        ("cut.tgz", "no archive", "cut.tgz is not a packed chart"),
        ("odd/Chart.yaml", "{name: a, dependencies: [jupyterhub]}", "each needs a name"),
    ],
)
def test_a_chart_that_cannot_be_read(install, name, content, words):
    if content:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    assert words in install({}, "--chart", name.partition("/")[0])


@pytest.mark.parametrize(
    ("image", "is_own"), [("example.org/our-hub", True), ("mirror/jupyterhub/k8s-hub-slim", False)]
)
def test_a_site_with_its_own_image_hears_of_the_shorter_route(install, image, is_own):
    assert not install({"hub": {"image": {"name": image}}})
    assert ("With your own Hub image" in install.printed) is is_own


READ_ONLY = {
    "containerSecurityContext": {"readOnlyRootFilesystem": True},
    "db": {"type": "postgres"},
}
SETS = "c.JupyterHub.spawner_class = "


def with_class(named, **extra_config):
    return {
        "hub": {"config": {"JupyterHub": {"spawner_class": named}}, "extraConfig": extra_config}
    }


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (with_class("simple"), "must be KubeSpawner or a subclass"),
        (with_class("jupyterhub.spawner.LocalProcessSpawner"), "must be KubeSpawner"),
        (with_class("dockerspawner.DockerSpawner"), "needs KubeSpawner"),
        (with_class("kubespawner.KubeSpawnr"), "cannot be imported"),
        (
            with_class("kubespawner.KubeSpawner", a="c.JupyterHub.spawner_class = 'simple'"),
            "must be",
        ),
        (with_class(None, a=f"from jupyterhub.spawner import Spawner\n{SETS}Spawner"), "must be"),
        (with_class(None, a="from dockerspawner import DockerSpawner as D", b=f"{SETS}D"), "needs"),
        (with_class(None, a=f"class A(dockerspawner.DockerSpawner): ...\n{SETS}A"), "needs"),
        ({"hub": {"config": {"ResumingReflector": {"qps": "fast"}}}}, "qps must be"),
        ({"hub": READ_ONLY}, "emptyDir"),
        ({"hub": {"image": {"tag": "3.2.1"}}}, "hub.image.tag is 3.2.1"),
        ("hub: {extraVolumes: [{name: a}]}\n---\nhub: {extraVolumes: []}", "Helm 3 reads only"),
    ],
)
def test_values_that_would_stop_the_hub_are_refused(install, config, words):
    assert words in install(config)
    assert not Path(command.VALUES_FILE).exists()


@pytest.mark.parametrize(
    "config",
    [
        with_class("kubespawner.KubeSpawner"),
        with_class("our_package.OurSpawner"),
        {"hub": READ_ONLY | {"db": {"type": "sqlite-pvc"}}},
        with_class("simple", a=f"from kubespawner import KubeSpawner\n{SETS}KubeSpawner"),
        with_class(None, a=f"from jupyterhub.spawner import Spawner as S\nS = pick()\n{SETS}S"),
        with_class("simple", a=f"if on_kubernetes:\n    {SETS}Ours"),
        with_class("simple", a=f"{SETS}{{{{ .Values.spawner }}}}"),
        with_class("simple", a="class Ours(KubeSpawner): ...\nc.JupyterHub.spawner_class = Ours"),
        with_class("kubespawner-reflector", a="# c.JupyterHub.spawner_class = 'simple'"),
        {"hub": {"config": {"JupyterHub": {"proxy_class": "traefik_file"}}}},
        {"hub": {"image": {"name": "example.org/our-hub", "tag": "1.0.0"}}},
        {"hub": {"image": {"name": "example.org/jupyterhub/k8s-hub", "tag": "1.4.0"}}},
    ],
)
def test_values_that_may_work_are_accepted(install, config):
    assert not install(config)


@pytest.mark.parametrize(
    ("version", "is_too_old"),
    [
        *((version, True) for version in ("3.2.1", "2.0.0", "~3.1.0", "^2.0.0", "2.x")),
        *((version, False) for version in ("3.3.0", "^3.0.0", "3.x", ">=2.0.0", "4.0.0-beta.1")),
    ],
)
def test_a_chart_that_is_too_old(install, tmp_path, version, is_too_old):
    make_chart(
        tmp_path / "chart", "site", dependencies=[{"name": "jupyterhub", "version": version}]
    )
    assert ("too old" in install({}, "--chart=chart")) is is_too_old


def test_the_version_of_the_chart_at_hand_counts(install, tmp_path):
    make_chart(tmp_path / "chart", "jupyterhub", version="3.1.0")
    assert "is 3.1.0" in install({}, "--chart=chart")


def test_several_documents_are_mentioned_only_if_helms_differ(install):
    assert not install("---\nhub: {}\n---\n") and "Helm 3" not in install.printed
    assert not install("hub: {}\n---\ncull: {enabled: false}") and "Helm 3" in install.printed
    assert not install("---\n# prod\n---\nhub: {baseUrl: /a}") and "Helm 3" in install.printed


def test_nothing_is_mounted_in_the_sites_config_folder(install):
    assert not install({})
    assert CONFIG_DIR.rstrip("/") not in written()[0]


def test_a_large_wheel_is_cut_into_objects_that_plain_kubectl_applies():
    name, content = "a" * 120 + ".whl", random.Random(0).randbytes(2**20)
    parts = {}
    for each in manifests.config_maps({name: content}):
        each["metadata"]["namespace"] = "n" * 63
        assert len(json.dumps(each)) < 2**18 - 4096  # With room for a GitOps tool's annotations.
        parts |= each["binaryData"]
    assert b"".join(base64.b64decode(parts[key]) for key in sorted(parts)) == content


def test_the_plugins_wheel_has_every_file_of_the_package(tmp_path, monkeypatch):
    package = tmp_path / "kubespawner_reflector"
    for name in ("__init__.py", "templates/page.html", "__pycache__/__init__.pyc"):
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).touch()
    monkeypatch.setattr(wheels, "_PACKAGE", package)
    (wheel,) = wheels.plugin_wheel().values()
    names = [name for name in ZipFile(io.BytesIO(wheel)).namelist() if ".dist-info" not in name]
    assert names == [f"{package.name}/__init__.py", f"{package.name}/templates/page.html"]


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("jupyterhub: {ingress: {}}\nnfs: {}\n", "Cannot tell where"),
        ("ingress: {enabled: true}\nglobal: {}\n", "Cannot tell where"),
        ("{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease}", "HelmRelease, not Helm"),
        ("hub: {}\n---\n{apiVersion: argoproj.io/v1alpha1, kind: Application}", "valuesObject"),
        ("hub: {}\nsops: {version: 3.9.0}\n", "encrypted with SOPS"),
        (f"hub:\n  extraVolumes: {SECRET}\n", "hub.extraVolumes must be a list"),
        (f"hub: {SECRET}\n", "hub must be a mapping"),
        (f"hub:\n\ttoken: {SECRET}\n", "not valid YAML (line 2)"),
        (f"c.Hub.token = '{SECRET}'\n", "does not hold Helm values"),
        (f"# café\ntoken: {SECRET}\n".encode("cp1252"), "Save it as plain UTF-8"),
    ],
)
def test_values_that_cannot_work(install, config, words):
    assert words in install(config)


def test_a_missing_values_file(install):
    assert "Cannot read gone.yaml: No such file" in install({}, "-f", "gone.yaml")


def test_a_failed_download(install, monkeypatch):
    monkeypatch.setattr(command, "msgspec_wheels", wheels.msgspec_wheels)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert "Cannot download msgspec for Python 3.99" in install({}, "--python=3.99.1")


class Pod:
    """The files that the chart mounts, and a Python that has neither the plugin nor msgspec."""

    def __init__(self, root, output):
        self.root, self.site, self.wheels = root, root / "site-packages", root / "wheels"
        self.values_file = output / command.VALUES_FILE
        for folder in (self.site, self.wheels, root / "tmp"):
            folder.mkdir()
        for package in Path(sysconfig.get_path("purelib")).iterdir():
            if not package.name.startswith(("kubespawner_reflector", "msgspec")):
                (self.site / package.name).symlink_to(package)
        for each in yaml.safe_load_all((output / command.WHEELS_FILE).read_text()):
            for name, data in each["binaryData"].items():
                (self.wheels / name).write_bytes(base64.b64decode(data))
        files = read_values([self.values_file])["hub"]["extraFiles"].values()
        (root / "etc").mkdir()
        for file in files:
            text = file["stringData"].replace(loader.WHEELS, str(self.wheels))
            path = file["mountPath"].replace(manifests.ETC, "etc").removeprefix("/usr/local/bin/")
            (root / path).write_text(text.replace(manifests.ETC, str(root / "etc")))

    def configure(self, hub, *files):
        (self.root / "config.yaml").write_text(yaml.safe_dump({"hub": hub}))
        source = as_python(read_values([self.values_file, *files, self.root / "config.yaml"]))
        # As the chart's config begins.
        (self.root / "config.py").write_text(f"import sys; sys.path.insert(0, 'etc')\n{source}")

    def python(self, *arguments):
        env = {"PYTHONPATH": str(self.site), "TMPDIR": str(self.root / "tmp")}
        done = subprocess.run(
            [sys.executable, "-S", *arguments],
            cwd=self.root,
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return done.returncode, done.stdout


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    (folder / "config.yaml").touch()
    assert main(["install", f"-f={folder}/config.yaml", f"-o={folder}", f"--python={PYTHON}"]) == 0
    return folder


@pytest.fixture
def pod(tmp_path, output):
    return Pod(tmp_path, output)


LOAD_CONFIG = """
from importlib.metadata import entry_points
from traitlets.config.loader import PyFileConfigLoader
spawner_class = PyFileConfigLoader("config.py").load_config().JupyterHub.spawner_class
assert entry_points(group="jupyterhub.spawners")["kubespawner-reflector"].load()
print(spawner_class.__name__)
"""


@pytest.mark.slow
def test_the_plugin_loads_first_and_is_enabled_last(pod):
    first = {"mountPath": f"{CONFIG_DIR}0.py", "stringData": "import kubespawner_reflector.errors"}
    last = {"zzz-last": "c.JupyterHub.spawner_class = type('Last', (SiteSpawner,), {})"}
    pod.configure(
        {"extraFiles": {"first": first}, "extraConfig": last},
        DEPLOY / "values/example-site-spawner.yaml",
    )
    status, printed = pod.python("-c", LOAD_CONFIG)
    assert (status, printed.splitlines()[-1]) == (0, "LastWithReflector")
    assert not list((pod.root / "tmp").iterdir())


@pytest.mark.slow
def test_a_wrong_option_stops_the_hub(pod):
    pod.configure({"config": {"ResumingReflector": {"timeoutSeconds": 120}}})
    status, log = pod.python("-m", "jupyterhub", "-f", "config.py", "--ip=127.0.0.1")
    assert status == 1 and "Did you mean timeout_seconds?" in log


@pytest.mark.slow
def test_the_doctor_runs_the_hubs_config_in_the_pod(pod):
    pod.configure({})
    _, printed = pod.python(manifests.NAME, "doctor", "--json", "-f=config.py", "--kubeconfig=none")
    assert "The plugin is enabled in config.py" in printed


def another_python(pod):
    for wheel in pod.wheels.glob("msgspec-*"):
        wheel.rename(wheel.with_name(wheel.name.replace("cp3", "cp4")))


def no_volume(pod):
    pod.wheels.rename(pod.root / "elsewhere")


def own_copy(pod):
    (info := pod.site / "kubespawner_reflector-0.1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: kubespawner-reflector\nVersion: 0.1.0\n")


def old_aiohttp(pod):
    next(pod.site.glob("aiohttp-*.dist-info")).unlink()
    (info := pod.site / "aiohttp-3.8.5.dist-info").mkdir()
    (info / "METADATA").write_text("Name: aiohttp\nVersion: 3.8.5\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "words"),
    [
        (another_python, f"again with --python {PYTHON}."),
        (no_volume, "your values replace our hub.extraVolumes"),
        (own_copy, "has a copy of its own"),
        (old_aiohttp, "the Hub's image has 3.8.5"),
    ],
)
def test_a_pod_that_cannot_load_the_plugin_says_why(pod, change, words):
    change(pod)
    pod.configure({})
    status, printed = pod.python("-c", LOAD_CONFIG)
    assert status == 1 and words in printed and "Traceback" not in printed


@pytest.mark.slow
def test_the_images_own_msgspec_is_used(pod):
    another_python(pod)  # Ours would not load.
    for package in Path(sysconfig.get_path("purelib")).glob("msgspec*"):
        (pod.site / package.name).symlink_to(package)
    assert pod.python(manifests.NAME, "--version")[0] == 0


@pytest.mark.slow
def test_both_architectures_are_downloaded(pod):
    names = {part.stem.rpartition("_")[2] for part in pod.wheels.glob("msgspec-*")}
    assert names == {"aarch64.whl", "64.whl"}
