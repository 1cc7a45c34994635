#!/usr/bin/env python3
"""Makes kubespawner-reflector importable in the Hub's pod, and is its command there.

`kubespawner-reflector install` copies this file into the Helm values. It cannot import the plugin
until it has unpacked the wheels, since msgspec's extension module does not load from a zip.
"""

import atexit
import platform
import runpy
import shutil
import sys
import tempfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

WHEELS = "/usr/local/share/kubespawner-reflector"


def load() -> None:
    if "kubespawner_reflector" in sys.modules:  # The doctor is running the Hub's config.
        return
    if find_spec("kubespawner_reflector"):
        raise failure("the Hub's image has a copy of its own. Drop that, or reflector-values.yaml.")
    if not Path(WHEELS).is_dir():
        raise failure(
            "your values replace our hub.extraVolumes and hub.extraVolumeMounts. "
            "Run `kubespawner-reflector install` again, and it says what to add to them."
        )
    try:
        directory = tempfile.mkdtemp(prefix="kubespawner-reflector-")
    except OSError:
        raise failure(
            "the Hub's container has no writable folder. Mount an emptyDir at /tmp."
        ) from None
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    for package in ("kubespawner_reflector", "msgspec"):
        if not find_spec(package):
            with ZipFile(wheel_of(package)) as wheel:
                wheel.extractall(directory)
    sys.path.append(directory)  # At the end, it shadows nothing.
    check_requirements()


def wheel_of(package: str) -> Path:
    supported = set(sys_tags())
    for path in sorted(Path(WHEELS).glob(f"{package}-*.whl")):
        if parse_wheel_filename(path.name)[3] & supported:
            return path
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    raise failure(
        f"no wheel of {package} fits the Hub's image, which has Python {python} on "
        f"{platform.machine()}. Run `kubespawner-reflector install` again with --python {python}. "
        "An image without glibc, or not for x86_64 or aarch64, needs the plugin built into it."
    )


def check_requirements() -> None:
    """Nothing here went through pip, which would have checked them."""
    for needed in map(Requirement, metadata.requires("kubespawner-reflector") or []):
        if needed.marker:  # It belongs to an extra.
            continue
        try:
            found = metadata.version(needed.name)
        except metadata.PackageNotFoundError:
            raise failure(f"it needs {needed}, which the Hub's image lacks.") from None
        if not needed.specifier.contains(found, prereleases=True):
            raise failure(f"it needs {needed}, but the Hub's image has {found}. Upgrade the chart.")


def failure(reason: str) -> SystemExit:
    return SystemExit(f"Cannot load kubespawner-reflector: {reason}")


if __name__ == "__main__":
    load()
    runpy.run_module("kubespawner_reflector", run_name="__main__")
