"""What a site installs from a release works outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

# Each of its builds fetches its tools from the package index.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

ROOT = Path(__file__).parents[2]
PACKAGE = "kubespawner_reflector"

USE_THAT_COPY = """
from importlib.metadata import distribution
assert kubespawner_reflector.__file__.startswith({site!r})
assert distribution("kubespawner-reflector").version == kubespawner_reflector.__version__
c.JupyterHub.spawner_class = "kubespawner-reflector"
"""


def python(*arguments, cwd):
    result = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def files_of(package):
    files = (path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(package) for path in files}


def test_a_hub_spawns_with_each_form_of_the_release(tmp_path, make_hub, kubelet, monkeypatch):
    place = {"SERVER_URL": "https://example.org", "REPOSITORY": "a/b", "SHA": "c"}
    for name, value in place.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    python("-m", "build", "--outdir", tmp_path / "dist", ROOT, cwd=tmp_path)
    (wheel,), (sdist,) = (tmp_path.glob(f"dist/*{suffix}") for suffix in (".whl", ".tar.gz"))

    for form, source in {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}.items():
        site = tmp_path / f"{form}-site"
        python("-m", "pip", "install", "--no-deps", "--target", site, source, cwd=tmp_path)
        installed = {path.name for path in site.iterdir() if not path.suffix}
        assert installed == {"bin", PACKAGE}
        assert (site / "bin/kubespawner-reflector").exists()
        (about,) = site.glob("*.dist-info/METADATA")
        links = re.findall(r"\]\((.*?)\)", about.read_text())
        assert links and all(link.startswith("https://") for link in links)
        if form != "git":  # That has only what is committed.
            assert files_of(site / PACKAGE) == files_of(ROOT / PACKAGE)

        monkeypatch.setenv("PYTHONPATH", str(site))
        hub = make_hub(USE_THAT_COPY.format(site=str(site)), name=form)
        hub.begin(form)
        hub.wait_ready(form)
        hub.stop()
