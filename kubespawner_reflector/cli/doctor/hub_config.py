"""Read a Hub's config file or Helm values, and find what they mean without creating a spawner."""

import argparse
import io
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from importlib.metadata import version
from pathlib import Path
from typing import Any

from traitlets import TraitError, TraitType
from traitlets.config import Config
from traitlets.config.loader import JSONFileConfigLoader, PyFileConfigLoader

from ... import ReflectorSpawner, __version__, enable
from ...errors import ConfigError, ReflectorError
from ...hub.config import resolve, setting
from ...hub.enable import named_spawner
from ..chart_config import API_OPTIONS, config_from_values
from ..install.manifests import LISTS, is_ours
from ..values import Site, read_site
from .report import Report

NAMESPACE_PATTERN = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"

_INSTALL = "On Zero to JupyterHub, `kubespawner-reflector install -f config.yaml` sets it up."
_VALUES_HINT = "To have it read as Helm values, end its name in .yaml."
_SPAWNER_OPTIONS = (
    *("namespace", "enable_user_namespaces", "events_enabled", "component_label"),
    *("storage_pvc_ensure", "delete_pvc", "services_enabled", *API_OPTIONS),
)
# These name what is wrong. Others, such as ValueError, may quote a value, which may be a secret.
_QUOTABLE = (ConfigError, ImportError, NameError, FileNotFoundError, PermissionError)


class HubConfig:
    def __init__(self, c: Config) -> None:
        """Raises ConfigError, with all the mistakes. An empty config gives the defaults."""
        spawner_class, mistakes = named_spawner(c), []
        self.has_plugin = issubclass(spawner_class, ReflectorSpawner)
        try:
            enable(c)
            spawner_class = c.JupyterHub.spawner_class
        except ConfigError as error:
            mistakes.append(str(error))
        self.spawner: dict[str, Any] = {}
        for name in _SPAWNER_OPTIONS:
            try:
                self.spawner[name] = _checked_setting(c, spawner_class, name)
            except ConfigError as error:
                mistakes.append(str(error))
        if not re.fullmatch(NAMESPACE_PATTERN, named := self.spawner.get("namespace") or "default"):
            mistakes.append(f"c.KubeSpawner.namespace must be a namespace's name, not {named!r}")
        if mistakes:
            raise ConfigError("\n".join(mistakes))

        resolved = resolve(c, spawner_class)
        watched = ("pods", "events") if self.spawner["events_enabled"] else ("pods",)
        self.kinds = {name: resolved.kinds[name] for name in watched}
        self.warnings = resolved.warnings
        self.internal_ssl = bool(c.JupyterHub.get("internal_ssl"))
        #: A site that chose this may well grant its rights by namespace too.
        self.watches_by_namespace = "namespace" in (k["watch_scope"] for k in self.kinds.values())


def _checked_setting(c: Config, spawner_class: Any, option: str) -> Any:
    trait: Any = getattr(spawner_class, option)
    value, is_fixed = setting(c, spawner_class, option), not isinstance(trait, TraitType)
    if is_fixed or value == trait.default():
        return value
    try:
        return None if value is None and trait.allow_none else trait.validate(None, value)
    except TraitError:
        raise ConfigError(f"c.KubeSpawner.{option} must be {trait.info()}") from None


def check_config(report: Report, arguments: argparse.Namespace) -> HubConfig:
    paths, chart = arguments.config, arguments.chart
    names = ", ".join([str(chart), *paths] if chart else paths)
    is_helm = bool(names) and all(path.lower().endswith((".yaml", ".yml")) for path in paths)
    if arguments.offline and not names:
        raise ReflectorError("With --offline, name the config to judge: -f FILE.")
    if (len(paths) > 1 or chart) and not is_helm:
        raise ReflectorError("Give --config either one config file, or Helm values (.yaml).")
    unjudged: dict[str, str] = {}
    with silenced():  # The chart's config prints as it loads, and `enable` logs the warnings.
        if is_helm:
            site = read_site(paths, chart, arguments.under)
            report.values_prefix = site.prefix
            _check_lists(report, site)
            c, unjudged = config_from_values(site)
        else:
            c = _from_file(paths[0]) if paths else Config()
        hub = HubConfig(c)

    others = f"KubeSpawner {version('jupyterhub-kubespawner')}, JupyterHub {version('jupyterhub')}"
    report.add("software", "ok", f"kubespawner-reflector {__version__}, {others}.")
    code = re.sub(r"#.*", "", "\n".join(unjudged.values()))
    is_enabled = hub.has_plugin or ("kubespawner_reflector" in code and "enable(c)" in code)
    report.install = None if is_enabled else _INSTALL
    if is_enabled:
        report.add("config", "ok", f"The plugin is enabled in {names}.", enabled=True)
    elif not names:
        report.add("config", "note", "No --config: assuming the default options.", enabled=None)
    elif is_helm:
        message = f"No sign of the plugin in {names}. Other values may enable it."
        report.add("config", "note", message, enabled=None)
    else:
        message = f"The plugin is not enabled in {names}. {_INSTALL} Elsewhere, call enable(c)."
        report.add("config", "warning", message, enabled=False)
    if unjudged:
        message = f"Not judged: {', '.join(unjudged)}. For those, run this in the Hub's pod."
        report.add("config values", "note", message, unjudged=list(unjudged))
    if report.values_prefix and not chart:
        report.add("config chart", "note", "Not read: the parent chart's own values. Add --chart.")
    for warning in hub.warnings:
        report.add("config option", "warning", warning)
    return hub


def _check_lists(report: Report, site: Site) -> None:
    """`install` saw to it that no list replaces another, but the values may have changed since."""
    layers = [Site(site.prefix, layer, []) for layer in (site.defaults, *site.documents)]
    for path in (f"hub.{key}" for key in LISTS):
        lists, final = [layer.get(path, list) or [] for layer in layers], site.get(path, list) or []
        others = [each for each in lists if each and not all(map(is_ours, each))]
        drops_theirs = others and final and all(map(is_ours, final))
        drops_ours = any(any(map(is_ours, each)) for each in lists) and not any(map(is_ours, final))
        if drops_theirs or drops_ours:
            message = f"Your {site.prefix}{path} and ours replace each other. Run `install` again."
            report.add("config lists", "problem", message)


def _from_file(name: str) -> Config:
    if not (path := Path(name).expanduser().absolute()).is_file():
        raise ReflectorError(f"There is no config file at {name}.")
    loader = JSONFileConfigLoader if path.suffix == ".json" else PyFileConfigLoader
    try:
        config = loader(str(path)).load_config()
    except (Exception, SystemExit) as error:
        raise ReflectorError(f"Cannot load {name}: {_describe(error, str(path))}") from None
    # traitlets would take `hub` or `jupyterhub` for an option, and ignore it.
    if any(key[:1].islower() and isinstance(value, dict) for key, value in config.items()):
        raise ReflectorError(f"{name} seems to hold Helm values. {_VALUES_HINT}")
    return config


def _describe(error: BaseException, path: str) -> str:
    what = type(error).__name__
    if isinstance(error, SyntaxError):
        where = f"line {error.lineno} of {Path(error.filename or path).name}"
        return f"{what} at {where}" + ("" if path.endswith(".py") else f". {_VALUES_HINT}")
    frames = traceback.extract_tb(error.__traceback__)
    if lines := [frame.lineno for frame in frames if frame.filename == path]:
        what += f" at line {lines[-1]}"
    if isinstance(error, KeyError) and frames[-1].filename in (os.__file__, "<frozen os>"):
        return f"{what}: the environment variable {error} is not set"
    return f"{what}: {error}" if isinstance(error, _QUOTABLE) else what


@contextmanager
def silenced() -> Iterator[None]:
    """Discard all output, also that of subprocesses, since it may hold secrets."""
    sys.stdout.flush()
    with ExitStack() as undo:
        null = undo.enter_context(Path(os.devnull).open("w"))
        for descriptor in (1, 2):
            saved = os.dup(descriptor)
            undo.callback(os.close, saved)
            undo.callback(os.dup2, saved, descriptor)
            os.dup2(null.fileno(), descriptor)
        # These never close, since a log handler may keep them.
        undo.enter_context(redirect_stdout(io.StringIO()))
        undo.enter_context(redirect_stderr(io.StringIO()))
        yield
