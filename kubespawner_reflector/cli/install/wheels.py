"""The wheels that the chart's Hub image lacks: the plugin's own, and msgspec's."""

import io
import subprocess
import sys
from importlib.metadata import distribution, version
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from ... import __about__
from ...errors import ReflectorError

#: The content of each file, by its name.
Files = dict[str, bytes]

#: The chart publishes its images for these.
ARCHITECTURES = ("x86_64", "aarch64")

_PACKAGE = Path(__file__).parents[2]


def plugin_wheel() -> Files:
    """Pack the running copy for the loader. The same code gives the same bytes."""
    name = f"kubespawner_reflector-{__about__.version}"
    installed = distribution("kubespawner-reflector")
    files = {
        path.relative_to(_PACKAGE.parent).as_posix(): path.read_bytes()
        for path in _PACKAGE.rglob("*")
        if path.is_file() and path.parent.name != "__pycache__"
    }
    for file in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{name}.dist-info/{file}"] = (installed.read_text(file) or "").encode()

    wheel = io.BytesIO()
    with ZipFile(wheel, "w") as archive:
        for path, content in sorted(files.items()):
            archive.writestr(ZipInfo(path), content, ZIP_DEFLATED)  # ZipInfo's date is fixed.
    return {f"{name}-py3-none-any.whl": wheel.getvalue()}


def msgspec_wheels(python: str) -> Files:
    """Download them for one version of Python, from wherever pip is set to look."""
    # With a ceiling, a new release of msgspec does not change what a second run writes.
    requirement = f"msgspec<={version('msgspec')}"
    with TemporaryDirectory() as directory:
        for architecture in ARCHITECTURES:
            command = [
                *(sys.executable, "-m", "pip", "download", requirement, "--dest", directory),
                *("--no-deps", "--only-binary=:all:", "--no-input", "--disable-pip-version-check"),
                f"--python-version={python}",
                f"--platform=manylinux2014_{architecture}",
                f"--platform=manylinux_2_28_{architecture}",
            ]
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if done.returncode:
                reason = "\n".join(done.stderr.splitlines()[-3:])
                raise ReflectorError(
                    f"Cannot download msgspec for Python {python} on {architecture}. Check that "
                    "pip reaches its index, or name only your Hub's Python with --python.\n"
                    + reason
                )
        return {path.name: path.read_bytes() for path in sorted(Path(directory).iterdir())}
