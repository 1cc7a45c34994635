import re
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

USE_IT = """
from importlib.metadata import Distribution
import kubespawner_reflector as plugin
print(plugin.__file__)
(installed,) = Distribution.discover(name="kubespawner-reflector", path=["."])
(spawner,) = installed.entry_points.select(group="jupyterhub.spawners")
assert (spawner.name, spawner.load()) == ("kubespawner-reflector", plugin.ReflectorSpawner)
"""


def python(*arguments, cwd):
    result = subprocess.run([sys.executable, *arguments], cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_works_outside_the_checkout(tmp_path, route):
    source, site = ROOT.as_uri().replace("file:", "git+file:"), tmp_path / "site"
    if route == "wheel":
        python("-m", "pip", "wheel", "--no-deps", ROOT, cwd=tmp_path)
        (source,) = tmp_path.glob("*.whl")
    python("-m", "pip", "install", "--no-deps", "--target", site, source, cwd=tmp_path)

    assert python("-c", USE_IT, cwd=site).startswith(str(site))
    assert "doctor" in python("-m", "kubespawner_reflector", "--help", cwd=site)
    assert (site / "kubespawner_reflector/py.typed").exists()
    assert (site / "bin/kubespawner-reflector").exists()
    assert {p.name for p in site.iterdir() if not p.suffix} == {"bin", "kubespawner_reflector"}


def test_every_lower_bound_is_what_the_oldest_run_installs():
    def normal(requirement):
        return requirement.replace("_", "-").replace(">=", "==")

    declared = [r for r in requires("kubespawner-reflector") if "extra ==" not in r]
    pinned = re.findall(r"^\w.*", (ROOT / "tests/oldest.txt").read_text(), re.MULTILINE)
    assert set(map(normal, declared)) == set(map(normal, pinned))
