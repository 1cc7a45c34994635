"""Run a Hub's config file, without letting its output or its secrets into ours."""

from __future__ import annotations

import io
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

from traitlets.config import Config
from traitlets.config.loader import JSONFileConfigLoader, PyFileConfigLoader

from ...errors import ConfigError
from .report import CannotCheck

# These name what is wrong. Others, such as ValueError, may quote a value, which may be a secret.
_QUOTABLE = (ConfigError, ImportError, NameError, FileNotFoundError, PermissionError)
_VALUES_HINT = "To have it read as Helm values, end its name in .yaml."


def exists(name: str) -> bool:
    try:
        return bool(name) and Path(name).expanduser().exists()
    except (OSError, RuntimeError):  # a forbidden directory, or no home
        return False


def load(name: str) -> Config:
    if not (exists(name) and (path := Path(name).expanduser().absolute()).is_file()):
        raise CannotCheck(f"There is no config file at {name}.")
    loader = JSONFileConfigLoader if path.suffix == ".json" else PyFileConfigLoader
    try:
        with silenced():
            config = loader(str(path)).load_config()
    except (Exception, SystemExit) as error:
        raise CannotCheck(
            *f"Cannot load {name}: {_describe(error, str(path))}".split("\n")
        ) from None
    if "hub" in config:  # traitlets would take it for an option, and ignore it
        raise CannotCheck(f"{name} seems to hold Helm values. {_VALUES_HINT}")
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
    """Discard all output, also that of subprocesses. The z2jh chart's config prints as it loads."""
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
