"""Prometheus's rule tester. conda-forge has no build of it, so it comes from apt if need be.

The package is only unpacked into the sandbox's cache, which needs no root.
"""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from .binaries import ProgramError, cache_dir

# Newer releases of Debian and Ubuntu have split it from the server.
PACKAGES = ("promtool", "prometheus")


def promtool() -> Path:
    if found := shutil.which("promtool"):
        return Path(found)
    cached = cache_dir() / "promtool"
    if not cached.exists():
        cached.parent.mkdir(parents=True, exist_ok=True)
        try:
            with TemporaryDirectory(dir=cached.parent) as scratch:
                _unpack(Path(scratch)).replace(cached)
        except (OSError, subprocess.CalledProcessError) as error:
            raise ProgramError(
                f"Could not get promtool with apt ({error}). Install it, and put it on your PATH."
            ) from error
    return cached


def _unpack(scratch: Path) -> Path:
    # With package lists of its own, apt works where the system's are missing or old.
    (scratch / "lists/partial").mkdir(parents=True)
    apt = ["apt-get", "-qq", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
    subprocess.run([*apt, "update"], check=True)
    for package in PACKAGES:
        if subprocess.run([*apt, "download", package], cwd=scratch).returncode == 0:
            subprocess.run(["dpkg-deb", "-x", *scratch.glob("*.deb"), scratch], check=True)
            break
    return scratch / "usr/bin/promtool"
