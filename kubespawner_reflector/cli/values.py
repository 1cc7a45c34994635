"""A site's Helm values, and where in them those of Zero to JupyterHub are."""

import argparse
import tarfile
from collections.abc import Iterable, Iterator
from functools import reduce
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from ..errors import ConfigError
from .helm_yaml import read_documents

Values = dict[str, Any]

# The chart's schema allows only these at its top level. Many other charts have the common ones.
_OWN_KEYS = {"hub", "proxy", "singleuser", "scheduling", "prePuller", "cull"}
_COMMON_KEYS = {
    *("ingress", "httpRoute", "rbac", "debug", "custom", "global", "enabled"),
    *("imagePullSecret", "imagePullSecrets", "nameOverride", "fullnameOverride"),
}
# Their values may be spread over files, parameters and objects in the cluster.
_VALUES_OF_KIND = {"HelmRelease": "spec.values", "Application": "spec.source.helm.valuesObject"}


class Site(NamedTuple):
    #: The keys above the chart's values, as in "binderhub.jupyterhub.", or "".
    prefix: str
    #: What the parent charts set.
    defaults: Values
    #: What the site gives Helm, in order.
    documents: list[Values]
    #: Only the first of each file, which is all that Helm 3 reads.
    first_documents: tuple[Values, ...] = ()
    #: Of Zero to JupyterHub, or a range, if a chart says so.
    version: str = ""

    def get(self, path: str, shape: type = object) -> Any:
        """The chart's value at a path such as "hub.config", or None."""
        return _lookup(merge(self.defaults, merge(*self.documents)), self.prefix + path, shape)


class _Chart(NamedTuple):
    name: str
    #: The version of each copy of Zero to JupyterHub in it, by its prefix.
    hubs: dict[str, str]
    defaults: Values


def add_chart_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--chart", metavar="FOLDER", type=Path, help="the parent chart, if you deploy one")
    add("--under", metavar="KEYS", help="with several hubs, which one: such as staging.jupyterhub")


def read_site(files: Iterable[str | Path], chart: Path | None, under: str | None) -> Site:
    by_file = [_read([file]) for file in files]
    documents = [document for each in by_file for document in each]
    values = merge(*documents)
    if chart:
        _, hubs, defaults = _read_chart(chart.expanduser())
        advice = f"If a dependency of {chart} includes it, run `helm dependency build` first."
    else:
        hubs, defaults = dict.fromkeys(_guess_prefixes(values), ""), {}
        advice = (
            f"Yours have the keys {', '.join(values)}. Under a parent chart, name it with --chart "
            "FOLDER. Otherwise use only the chart's keys, and among them `hub`, if only `hub: {}`."
        )
    prefixes = list(hubs)
    chosen = [prefix for prefix in prefixes if not under or prefix == f"{under.rstrip('.')}."]
    if len(chosen) != 1:
        if prefixes:
            places = ", ".join(prefix.rstrip(".") or "the top level" for prefix in prefixes)
            advice = f"They may be at: {places}. Choose with --under KEYS."
        raise ConfigError(f"Cannot tell where the values of Zero to JupyterHub are. {advice}")
    (prefix,) = chosen
    for path in sorted(f"{other}hub" for other in {"", *_guess_prefixes(values)} - set(prefixes)):
        is_used = prefix.startswith(f"{path}.") or _lookup(defaults, path)
        if _lookup(values, path) and not is_used:
            raise ConfigError(f"Helm would ignore your {path}. It belongs at {prefix}hub.")
    firsts = tuple(each[0] for each in by_file if each)
    return Site(prefix, defaults, documents, firsts, hubs[prefix])


def merge(*layers: Values) -> Values:
    """As in Helm, mappings merge. Anything else replaces the earlier value, even a list or null."""
    merged: Values = {}
    for key, value in (item for layer in layers for item in layer.items()):
        both_mappings = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_mappings else value
    return merged


def nest(prefix: str, values: Values) -> Values:
    return reduce(lambda inner, key: {key: inner}, reversed(prefix.split(".")[:-1]), values)


def _lookup(values: Values, path: str, shape: type = object) -> Any:
    parent, _, key = path.rpartition(".")
    value = (_lookup(values, parent, dict) or {} if parent else values).get(key)
    if value is not None and not isinstance(value, shape):
        meant = {dict: "a mapping", list: "a list", bool: "true or false"}[shape]
        raise ConfigError(f"In the Helm values, {path} must be {meant}.")
    return value


def _read(files: Iterable[str | Path]) -> list[Values]:
    return [_as_values(document, file) for file in files for document in read_documents(file)]


def _as_values(document: object, file: str | Path) -> Values:
    if not isinstance(document, dict):
        raise ConfigError(f"{file} does not hold Helm values, which have keys such as `hub:`.")
    if "apiVersion" in document and (kind := str(document.get("kind", ""))):
        raise ConfigError(
            f"{file} holds an object of kind {kind}, not Helm values. Save its "
            f"{_VALUES_OF_KIND.get(kind, 'values')} to a file, and give that after any other "
            "values that it names."
        )
    if "sops" in document:
        raise ConfigError(f"{file} is encrypted with SOPS. Give a decrypted copy.")
    return document


def _guess_prefixes(values: Values, prefix: str = "") -> Iterator[str]:
    foreign = [key for key in values if key not in _OWN_KEYS | _COMMON_KEYS]
    # The chart's guide begins with a file that has only comments.
    if not (values or prefix) or (values.keys() & _OWN_KEYS and not foreign):
        yield prefix
    for key in [*foreign, "hub"]:  # A parent chart may give it the alias "hub".
        if isinstance(values.get(key), dict):
            yield from _guess_prefixes(values[key], f"{prefix}{key}.")


def _unpack(path: Path, folder: str) -> Path:
    try:
        with tarfile.open(path) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # From Python 3.11.4.
            archive.extractall(folder)
        return next(Path(folder).iterdir())
    except (tarfile.TarError, EOFError, OSError, StopIteration):
        raise ConfigError(f"{path} is not a packed chart. Download it again.") from None


def _read_chart(path: Path) -> _Chart:
    if path.suffix == ".tgz":
        with TemporaryDirectory() as folder:
            return _read_chart(_unpack(path, folder))
    about = merge(*_read([path / "Chart.yaml", *path.glob("requirements.yaml")]))
    folders = [file.parent for file in path.glob("charts/*/Chart.yaml")]
    at_hand = {c.name: c for c in map(_read_chart, [*folders, *path.glob("charts/*.tgz")])}
    dependencies = about.get("dependencies") or [{"name": name} for name in at_hand]
    # A parent chart may well be called jupyterhub too.
    is_hub = about.get("name") == "jupyterhub" and not dependencies
    hubs = {"": str(about.get("version", ""))} if is_hub else {}
    layers = []
    for dependency in dependencies:
        if not (isinstance(dependency, dict) and "name" in dependency):
            raise ConfigError(f"Cannot read the dependencies of {path}: each needs a name.")
        name, prefix = dependency["name"], f"{dependency.get('alias') or dependency['name']}."
        asked_for = {"": str(dependency.get("version", ""))} if name == "jupyterhub" else {}
        chart = at_hand.get(name) or _Chart(name, asked_for, {})
        hubs |= {prefix + inner: version for inner, version in chart.hubs.items()}
        layers.append(nest(prefix, chart.defaults))
    return _Chart(about.get("name", ""), hubs, merge(*layers, *_read(path.glob("values.yaml"))))
