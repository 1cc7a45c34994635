"""The install command's arguments, and the files that it writes."""

from __future__ import annotations

import argparse
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from ...errors import ConfigError, ReflectorError
from ..values import read_values
from .manifests import config_map, helm_values
from .wheels import msgspec_wheels, plugin_wheel

VALUES_FILE = "reflector-values.yaml"
WHEELS_FILE = "reflector-wheels.yaml"
#: From that of chart 3.3 to that of the chart's development version.
PYTHONS = ("3.11", "3.12", "3.13", "3.14")

SUMMARY = "write the files that install the plugin on Zero to JupyterHub"
DESCRIPTION = (
    f"Write {WHEELS_FILE} for kubectl and {VALUES_FILE} for Helm, which put the plugin on the "
    "chart's own Hub image. Downloads msgspec with pip. Touches no cluster."
)

_HEADER = "# Written by `kubespawner-reflector install`. Run that again rather than edit this.\n"
_ORDER = "# Give it to Helm BEFORE your own values, so that its lists never replace yours.\n"


class _Dumper(yaml.SafeDumper):
    """Writes code as blocks that people can review."""

    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-f",
        "--values",
        metavar="FILE",
        action="append",
        required=True,
        type=Path,
        help="your Helm values, which are only read; repeat it as you do for Helm",
    )
    parser.add_argument(
        "--python",
        metavar="VERSION",
        action="append",
        type=_python,
        help=f"the Hub image's Python (default: all of {', '.join(PYTHONS)})",
    )
    parser.add_argument(
        "-o",
        "--output-dir",
        metavar="FOLDER",
        type=Path,
        default=Path(),
        help="where to write the files (default: here)",
    )


def run(arguments: argparse.Namespace) -> int:
    values_file, wheels_file = (arguments.output_dir / name for name in (VALUES_FILE, WHEELS_FILE))
    # The operator may well repeat all the arguments of their helm command.
    site_files = [file for file in arguments.values if file.name != VALUES_FILE]
    try:
        site = read_values(site_files)
        pythons = sorted(set(arguments.python or PYTHONS))
        with ThreadPoolExecutor() as pool:
            wheels = [plugin_wheel(), *pool.map(msgspec_wheels, pythons)]
        config_maps = [config_map(files) for files in wheels]
        values = helm_values(config_maps, site)
        arguments.output_dir.mkdir(parents=True, exist_ok=True)
        wheels_file.write_text(_HEADER + yaml.safe_dump_all(config_maps, sort_keys=False))
        values_file.write_text(_HEADER + _ORDER + yaml.dump(values, None, _Dumper, sort_keys=False))
    except (ConfigError, ReflectorError, OSError) as error:
        print(error, file=sys.stderr)
        return 1

    # Without --server-side, kubectl copies each ConfigMap into an annotation that is too small.
    files = " ".join(f"-f {shlex.quote(str(file))}" for file in (values_file, *site_files))
    print(
        f"Wrote {wheels_file} and {values_file}. Next, with our values before yours:\n\n"
        f"  kubectl apply --server-side --namespace NAMESPACE -f {shlex.quote(str(wheels_file))}\n"
        f"  helm upgrade RELEASE jupyterhub/jupyterhub --version VERSION --namespace NAMESPACE \\\n"
        f"    {files}"
    )
    return 0


def _python(text: str) -> str:
    if not (match := re.fullmatch(r"(3\.[1-9]\d)(\.\d+)?", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 3.12, from 3.10 on")
    return match[1]
