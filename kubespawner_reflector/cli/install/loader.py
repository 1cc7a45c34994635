"""Stands in for the package in the Hub's pod, and becomes it on the first import.

`kubespawner-reflector install` has the chart mount this file beside jupyterhub_config.py, whose
folder is on the path. It unpacks the wheels, since msgspec's extension does not load from a zip.
"""

import atexit
import io
import platform
import shutil
import sys
import tempfile
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZipFile

from packaging.requirements import Requirement
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename

WHEELS = "/usr/local/share/kubespawner-reflector"


def load() -> None:
    if any(metadata.distributions(name="kubespawner-reflector")):
        raise failure("the Hub's image has a copy of its own. Drop that, or reflector-values.yaml.")
    if not Path(WHEELS).is_dir():
        raise failure(
            "your values replace our hub.extraVolumes and hub.extraVolumeMounts. "
            "Run `kubespawner-reflector install` again, and it says what to do."
        )
    try:
        directory = tempfile.mkdtemp(prefix="kubespawner-reflector-")
    except OSError:
        raise failure("the Hub has no writable folder. Mount an emptyDir at /tmp.") from None
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    unpack("kubespawner_reflector", directory)
    if not find_spec("msgspec"):
        unpack("msgspec", directory)
    sys.path.insert(0, directory)  # Ahead of this file. It holds nothing that the image has.
    check_requirements()
    del sys.modules[__name__]
    import_module(__name__)


def unpack(package: str, directory: str) -> None:
    for first in sorted(Path(WHEELS).glob(f"{package}-*.whl.00")):
        if parse_wheel_filename(first.stem)[3] & set(sys_tags()):
            parts = sorted(Path(WHEELS).glob(f"{first.stem}.*"))
            ZipFile(io.BytesIO(b"".join(map(Path.read_bytes, parts)))).extractall(directory)
            return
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


if __name__ == "kubespawner_reflector":
    load()
