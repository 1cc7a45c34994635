import re
from importlib.metadata import requires
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_lower_bound_is_what_the_oldest_run_installs():
    def normal(requirement):
        return requirement.replace("_", "-").replace(">=", "==")

    declared = [r for r in requires("kubespawner-reflector") if "extra ==" not in r]
    pinned = re.findall(r"^\w.*", (ROOT / "tests/oldest.txt").read_text(), re.MULTILINE)
    assert set(map(normal, declared)) == set(map(normal, pinned))
