"""The install command's arguments, and the files that it writes."""

import argparse
import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from ...errors import ConfigError, ReflectorError
from ..values import Site, Values, add_chart_arguments, merge, read_site
from .checks import (
    own_image,
    require_new_enough_chart,
    require_usable_config,
    require_writable_folder,
)
from .manifests import LISTS, config_maps, helm_values, must_come_last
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
_FIRST = f"Give Helm {VALUES_FILE} BEFORE your own values, so that it replaces no list of yours."
_LAST = f"Give Helm {VALUES_FILE} AFTER your own values, since an empty key there would erase it."
_SEVERAL_DOCUMENTS = (
    "One of your values files has several documents, divided by ---. Helm 3 reads only the first, "
    "and Helm 4 reads all, so give each a file of its own."
)
_OWN_IMAGE = """\
Your values name the Hub image {image}. If you build that yourself, these
files are not needed: add the plugin to its requirements, and one entry to hub.extraConfig.
See "With your own Hub image" in docs/install.md.
"""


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
        default=[],
        type=Path,
        help="your Helm values, which are only read; repeat it as you do for Helm",
    )
    add_chart_arguments(parser)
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
    try:
        _install(arguments)
    except (ConfigError, ReflectorError, OSError) as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def _install(arguments: argparse.Namespace) -> None:
    values_file, wheels_file = (arguments.output_dir / name for name in (VALUES_FILE, WHEELS_FILE))
    if not (arguments.values or arguments.chart):
        raise ConfigError("Name your Helm values with -f FILE, as you do for Helm.")
    # The operator may well repeat all the arguments of their helm command.
    files = [file for file in arguments.values if file.name != VALUES_FILE]
    site = read_site(files, arguments.chart, arguments.under)
    if site.prefix and not arguments.chart:
        raise ConfigError(
            f"Your values are for a parent chart, with the Hub's at {site.prefix}hub. Name it with "
            "--chart FOLDER, so that no list in its own values.yaml is replaced."
        )
    if site.get("enabled") is False:
        raise ConfigError(f"{site.prefix}enabled is false, so these values deploy no Hub.")
    in_helm_3 = site._replace(documents=list(site.first_documents))
    for reading in (site, in_helm_3):
        require_new_enough_chart(reading)
        require_usable_config(reading)
        require_writable_folder(reading)
    if image := own_image(site):
        print(_OWN_IMAGE.format(image=image))

    wheels = plugin_wheel()
    with ThreadPoolExecutor() as pool:
        for more in pool.map(msgspec_wheels, sorted(set(arguments.python or PYTHONS))):
            wheels |= more
    objects = list(config_maps(wheels))
    values = helm_values(objects, site)
    is_last = _must_come_last_for_any_helm(values, site, in_helm_3)
    order = _LAST if is_last else _FIRST
    arguments.output_dir.mkdir(parents=True, exist_ok=True)
    wheels_file.write_text(_HEADER + yaml.safe_dump_all(objects, sort_keys=False))
    text = yaml.dump(values, None, _Dumper, sort_keys=False)
    values_file.write_text(f"{_HEADER}# {order}\n{text}")

    files.insert(len(files) if is_last else 0, values_file)
    chart = (
        _quote(arguments.chart) if arguments.chart else "jupyterhub/jupyterhub --version VERSION"
    )
    print(
        f"Wrote {wheels_file} and {values_file}.\n{order}\n\n"
        f"  kubectl apply --namespace NAMESPACE -f {_quote(wheels_file)}\n"
        f"  helm upgrade RELEASE {chart} --namespace NAMESPACE \\\n"
        f"    {' '.join(f'-f {_quote(file)}' for file in files)}"
    )


def _must_come_last_for_any_helm(ours: Values, site: Site, in_helm_3: Site) -> bool:
    if merge(*site.documents) == merge(*in_helm_3.documents):
        return must_come_last(ours, site)
    if any(site.get(f"hub.{key}") != in_helm_3.get(f"hub.{key}") for key in LISTS):
        raise ConfigError(f"{_SEVERAL_DOCUMENTS} That decides whether the Hub finds the plugin.")
    print(_SEVERAL_DOCUMENTS)
    return must_come_last(ours, site) or must_come_last(ours, in_helm_3)


def _quote(path: Path) -> str:
    return shlex.quote(str(path))


def _python(text: str) -> str:
    if not (match := re.fullmatch(r"(3\.[1-9]\d)(\.\d+)?", text.strip())):
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 3.12, from 3.10 on")
    return match[1]
