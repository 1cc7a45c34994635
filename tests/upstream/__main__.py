"""Run KubeSpawner's own tests of its spawner on the sandbox, with our class in its place."""

import argparse
import shutil
import subprocess
import sys

import kubespawner

from sandbox.processes import scratch_dir

parser = argparse.ArgumentParser(prog="python -m tests.upstream", description=__doc__)
parser.add_argument(
    "--repository",
    default="https://github.com/jupyterhub/kubespawner",
    help="a URL or a clone, with the tag of the installed release (default: %(default)s)",
)
arguments, for_pytest = parser.parse_known_args()

with scratch_dir("upstream") as folder:
    tag, clone = kubespawner.__version__, folder / "clone"
    git = ["git", "-c", "advice.detachedHead=false", "clone", "--quiet", "--branch", tag]
    if subprocess.run([*git, arguments.repository, clone]).returncode:
        sys.exit(f"Cannot get KubeSpawner {tag}. Name a clone of it with --repository.")
    # Alone, since their fixtures need a cluster with nodes and a registry.
    tests = shutil.move(clone / "tests/test_spawner.py", folder)
    fixtures = ["-p", "tests.conftest", "-p", "tests.upstream.fixtures"]
    command = [sys.executable, "-m", "pytest", "-c", "pyproject.toml", *fixtures, tests]
    sys.exit(subprocess.run([*command, *for_pytest]).returncode)
