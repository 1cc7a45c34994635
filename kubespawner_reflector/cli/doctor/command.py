"""The doctor's arguments, and where its report goes."""

from __future__ import annotations

import argparse
import asyncio
import re
import sys

from ...errors import ConfigError
from ...options import Count, Seconds
from .examine import Request, examine
from .hub_config import NAMESPACE_PATTERN

SUMMARY = "check a cluster, and optionally a Hub's config"
DESCRIPTION = (
    "Check that a cluster suits kubespawner-reflector, and recommend settings. Changes nothing. "
    "Exits with 1 if it finds a problem."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument(
        "-n",
        "--namespace",
        type=_namespace,
        help="where user pods run (default: from --config, else this pod's or the context's)",
    )
    scope.add_argument(
        "-A", "--all-namespaces", action="store_true", help="check for a namespace per user"
    )
    add = parser.add_argument
    add(
        "-f",
        "--config",
        metavar="FILE",
        action="append",
        help="the Hub's config file, which is run, or Helm values (.yaml), which may be repeated",
    )
    add("--kubeconfig", metavar="FILE", help="default: this pod's account, else as for kubectl")
    add("--context", metavar="NAME", help="the kubeconfig's context to use")
    add(
        "--as",
        dest="impersonate",
        metavar="USER",
        type=_user,
        help="check someone else's rights, such as system:serviceaccount:NAMESPACE:hub",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=_timeout,
        default=5,
        help="how long to wait for each answer (default: %(default)s)",
    )
    add(
        "--watch-seconds",
        metavar="SECONDS",
        type=_lifetime,
        default=3,
        help="the lifetime of the test watches (default: %(default)s)",
    )
    add("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    request = Request(**{name: getattr(arguments, name) for name in Request.__annotations__})
    report = asyncio.run(examine(request))
    if arguments.json:
        print(report.as_json())
    else:
        print(report.as_text(), file=sys.stderr if report.error else sys.stdout)
    return 0 if report.is_ok else 1


def _namespace(text: str) -> str:
    if not re.fullmatch(NAMESPACE_PATTERN, text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a namespace's name")
    return text


def _user(text: str) -> str:
    # An empty name, as from an unset shell variable, would silently check one's own rights.
    if not (text.strip() and text.isprintable()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a user's name")
    return text


def _timeout(text: str) -> float:
    try:
        return Seconds(1, "", zero=False).read(text, "it")
    except ConfigError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _lifetime(text: str) -> int:
    try:
        return Count(1, "").read(text, "it")
    except ConfigError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
