"""The install command, and what its files do in an image that lacks the plugin."""

import base64
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import yaml

from kubespawner_reflector.__main__ import main
from kubespawner_reflector.cli.install import command, loader, manifests, wheels
from kubespawner_reflector.cli.values import read_values
from sandbox.z2jh.setups import DEPLOY
from sandbox.z2jh.values import as_python

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
SECRET = "s3cret"


@pytest.fixture
def install(tmp_path, monkeypatch, capsys):
    """Runs the command on a config.yaml, with no download. Returns its complaint, if any."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "msgspec_wheels", lambda python: {f"{python}.whl": b""})

    def run(config, *arguments):
        content = yaml.safe_dump(config) if isinstance(config, dict) else config
        Path("config.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        code = main(["install", "-f", "config.yaml", *arguments])
        complaint = capsys.readouterr().err
        assert code == bool(complaint) and SECRET not in complaint
        return complaint

    return run


def written():
    return Path(command.VALUES_FILE).read_text(), Path(command.WHEELS_FILE).read_text()


def test_the_values_mount_every_config_map(install):
    assert not install({})
    values, config_maps = written()
    (volume,) = yaml.safe_load(values)["hub"]["extraVolumes"]
    names = [each["metadata"]["name"] for each in yaml.safe_load_all(config_maps)]
    assert [source["configMap"]["name"] for source in volume["projected"]["sources"]] == names
    assert len(set(names)) == 1 + len(command.PYTHONS)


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
    assert len(new - old) == len(old - new) == 1


@pytest.mark.parametrize("order", [1, -1], ids=["ours first", "ours last"])
def test_a_sites_own_lists_are_kept(install, order):
    own = {
        "initContainers": [{"name": "clone-templates"}],
        "extraEnv": {"PYTHONPATH": "/srv/site"},
        "extraVolumes": [{"name": "templates", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "templates", "mountPath": "/srv/templates"}],
    }
    parts = install({"hub": own}).split("\n\n")
    assert not Path(command.VALUES_FILE).exists()
    for key, advice, entry in (("extraVolumes", *parts[:2]), ("extraVolumeMounts", *parts[2:4])):
        assert f"hub.{key}," in advice
        own[key] += yaml.safe_load(entry)

    assert not install({"hub": own})
    hub = read_values([command.VALUES_FILE, "config.yaml"][::order])["hub"]
    assert {key: hub[key] for key in own} == own
    # The entry that they copied goes stale when the wheels change.
    assert "Replace its entry" in install({"hub": own}, "--python=3.12")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("hub:\n", "an empty hub,"),
        ("hub:\n  extraConfig:\n    # a: b\n", "an empty hub.extraConfig,"),
        ("hub:\n  extraVolumes: []\n", "an empty hub.extraVolumes,"),
        (f"hub:\n  extraVolumes: {SECRET}\n", "hub.extraVolumes must be a list"),
        (f"hub: {SECRET}\n", "hub must be a mapping"),
        (f"hub:\n\ttoken: {SECRET}\n", "not valid YAML (line 2)"),
        (f"c.Hub.token = '{SECRET}'\n", "does not hold Helm values"),
        (f"# café\ntoken: {SECRET}\n".encode("cp1252"), "Save it as plain UTF-8"),
    ],
)
def test_values_that_cannot_work(install, config, words):
    assert words in install(config)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_as_windows_saves_them(install, encoding):
    text = "# café\r\n---\r\nhub:\r\n  extraVolumes: [{name: a}]\r\n---\r\nhub: {}\r\n"
    assert "Your values set hub.extraVolumes," in install(text.encode(encoding))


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
        script = read_values([self.values_file])["hub"]["extraFiles"][manifests.NAME]["stringData"]
        (root / "command").write_text(script.replace(loader.WHEELS, str(self.wheels)))

    def configure(self, hub, *files):
        (self.root / "config.yaml").write_text(yaml.safe_dump({"hub": hub}))
        source = as_python(read_values([self.values_file, *files, self.root / "config.yaml"]))
        (self.root / "config.py").write_text(source.replace(manifests.COMMAND, "command"))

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
import sys
from importlib.metadata import entry_points
from traitlets.config.loader import PyFileConfigLoader
before = list(sys.path)
spawner_class = PyFileConfigLoader("config.py").load_config().JupyterHub.spawner_class
assert sys.path[:-1] == before
assert entry_points(group="jupyterhub.spawners")["kubespawner-reflector"].load()
print(spawner_class.__name__)
"""


@pytest.mark.slow
def test_the_plugin_loads_first_and_is_enabled_last(pod):
    code = {
        "00-first": "import kubespawner_reflector",
        "zzz-last": "c.JupyterHub.spawner_class = type('Last', (SiteSpawner,), {})",
    }
    pod.configure({"extraConfig": code}, DEPLOY / "values/example-site-spawner.yaml")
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
    _, printed = pod.python("command", "doctor", "--json", "-f=config.py", "--kubeconfig=none")
    assert "The plugin is enabled in config.py" in printed


def another_python(pod):
    for wheel in pod.wheels.glob("msgspec-*"):
        wheel.rename(wheel.with_name(wheel.name.replace("cp3", "cp4")))


def no_volume(pod):
    pod.wheels.rename(pod.root / "elsewhere")


def own_copy(pod):
    (pod.site / "kubespawner_reflector.py").touch()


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
    assert pod.python("command", "--version")[0] == 0


@pytest.mark.slow
def test_each_config_map_fits_and_has_both_architectures(output):
    plugin, msgspec = yaml.safe_load_all((output / command.WHEELS_FILE).read_text())
    assert [name.rpartition("_")[2] for name in msgspec["binaryData"]] == ["aarch64.whl", "64.whl"]
    for each in (plugin, msgspec):
        assert sum(map(len, each["binaryData"].values())) * 3 / 4 < 2**20
