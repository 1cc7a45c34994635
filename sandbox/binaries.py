"""Pinned programs from conda-forge, downloaded on first use.

`python -m sandbox.binaries etcd kube-apiserver@1.29` fetches them ahead and prints their paths.
A variable such as SANDBOX_ETCD or SANDBOX_KUBE_APISERVER names a binary to use instead.
"""

import argparse
import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

DEFAULT_KUBERNETES = "1.34"
KUBERNETES = {
    "1.29": "1.29.4",
    "1.31": "1.31.4",
    "1.32": "1.32.3",
    "1.33": "1.33.4",
    "1.34": "1.34.3",
}
KUBERNETES_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
PACKAGES = {
    "actionlint": ("actionlint", "1.7.12"),
    "configurable-http-proxy": ("configurable-http-proxy", "5.2.0"),
    "etcd": ("etcd", "3.4.16"),
    "etcdctl": ("etcd", "3.4.16"),
    "helm": ("kubernetes-helm", "4.2.0"),
    "prometheus": ("prometheus", "2.34.0"),
}


class ProgramError(RuntimeError):
    """A program is unknown, or could not be installed."""


def cache_dir() -> Path:
    if override := os.environ.get("SANDBOX_CACHE"):
        return Path(override).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kubespawner-reflector")


def program(name: str, kubernetes: str = DEFAULT_KUBERNETES) -> Path:
    """Return the path of a program, installing it if need be."""
    variable = "SANDBOX_" + name.upper().replace("-", "_")
    if override := os.environ.get(variable):
        if found := shutil.which(override):
            return Path(found).absolute()
        raise ProgramError(f"{variable}={override} is not an executable file")

    package, version = _pin(name, kubernetes)
    prefix = cache_dir() / f"{package}-{version}"
    try:
        _ensure_installed(f"{package}=={version}", prefix)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = error if isinstance(error, OSError) else f"exit status {error.returncode}"
        raise ProgramError(
            f"Could not install {package} {version} from conda-forge into {prefix} ({cause}). "
            f"Check the network and that py-rattler is installed, or set {variable} to a binary."
        ) from error
    return prefix / "bin" / name


def _pin(name: str, kubernetes: str) -> tuple[str, str]:
    if name in PACKAGES:
        return PACKAGES[name]
    if name not in KUBERNETES_PROGRAMS:
        known = ", ".join([*KUBERNETES_PROGRAMS, *PACKAGES])
        raise ProgramError(f"Unknown program {name!r}: try {known}")
    if kubernetes not in KUBERNETES:
        raise ProgramError(f"Unknown Kubernetes {kubernetes!r}: try {', '.join(KUBERNETES)}")
    return "kubernetes-server", KUBERNETES[kubernetes]


def _ensure_installed(spec: str, prefix: Path) -> None:
    # Packages embed their prefix, so a marker must stand in for an atomic rename.
    complete = prefix / ".complete"
    if complete.exists():
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists():
            return
        shutil.rmtree(prefix, ignore_errors=True)
        print(f"Downloading {spec} from conda-forge into {prefix}", file=sys.stderr, flush=True)
        subprocess.run(
            [sys.executable, Path(__file__).with_name("install.py"), spec, prefix],
            check=True,
            pass_fds=[lock.fileno()],  # An installer that outlives us must keep others out.
        )
        complete.touch()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox.binaries", description=__doc__)
    parser.add_argument("names", nargs="+", metavar="NAME[@KUBERNETES]")
    for argument in parser.parse_args().names:
        name, _, kubernetes = argument.partition("@")
        try:
            print(program(name, kubernetes or DEFAULT_KUBERNETES), flush=True)
        except ProgramError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
