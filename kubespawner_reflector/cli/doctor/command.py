"""The doctor's arguments, and the order of its checks."""

import argparse
import asyncio
import re
import sys
from collections.abc import Callable
from typing import Any

from kubernetes_asyncio.client import ApiClient
from traitlets import TraitError

from ... import options
from ...errors import ConfigError, ReflectorError
from ..values import add_chart_arguments
from .cluster import Cluster
from .credentials import find_credentials
from .hub_config import NAMESPACE_PATTERN, HubConfig, check_config
from .report import Report
from .rights import check_rights, check_scope
from .trial import Trial

SUMMARY = "check a cluster, and optionally a Hub's config"
DESCRIPTION = (
    "Check that a cluster suits kubespawner-reflector, and recommend settings. Changes nothing. "
    "Exits with 1 if it finds a problem."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, add_scope = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add_scope(
        "-n",
        "--namespace",
        type=_matching(NAMESPACE_PATTERN, "a namespace's name"),
        help="where user pods run (default: from --config, else that of --as, this pod or the "
        "context)",
    )
    add_scope("-A", "--all-namespaces", action="store_true", help="check for a namespace per user")
    add(
        "-f",
        "--config",
        metavar="FILE",
        action="append",
        default=[],
        help="the Hub's config file, which is run, or Helm values (.yaml), which may be repeated",
    )
    add_chart_arguments(parser)
    add("--offline", action="store_true", help="judge the config alone, with no cluster")
    add(
        "--kubeconfig",
        metavar="FILE",
        help="overrides the config's k8s_api_* options, as does --context (default: this pod's "
        "account, else as for kubectl)",
    )
    add("--context", metavar="NAME", help="the kubeconfig's context to use")
    add(
        "--as",
        dest="impersonate",
        metavar="USER",
        # An empty name, as from an unset shell variable, would silently check one's own rights.
        type=_matching(r"\S.*", "a user's name"),
        help="impersonate someone to check their rights, such as "
        "system:serviceaccount:NAMESPACE:hub",
    )
    add(
        "--timeout",
        metavar="SECONDS",
        type=_read_as(options.seconds(1, "", zero=False)),
        default=5,
        help="how long to wait for each answer (default: %(default)s)",
    )
    add(
        "--watch-seconds",
        metavar="SECONDS",
        type=_read_as(options.count(1, "")),
        default=3,
        help="the lifetime of the test watches; 55, the plugin's own, finds a load balancer that "
        "drops idle connections (default: %(default)s)",
    )
    add("--json", action="store_true", help="print the report as JSON")


def run(arguments: argparse.Namespace) -> int:
    report = Report()
    try:
        hub = check_config(report, arguments)
        if not arguments.offline:
            asyncio.run(_check_cluster(report, arguments, hub))
    except TraitError as error:
        report.abort(re.sub(r"(?m)^", "Bad config: ", str(error)))
    except ReflectorError as error:
        report.abort(str(error))
    except Exception as error:  # Its text may quote a token.
        report.abort(f"Cannot finish ({type(error).__name__}). Check the credentials and config.")
    output = sys.stderr if report.error and not arguments.json else sys.stdout
    print(report.as_json() if arguments.json else report.as_text(), file=output)
    return 0 if report.is_ok else 1


async def _check_cluster(report: Report, arguments: argparse.Namespace, hub: HubConfig) -> None:
    credentials = await find_credentials(arguments, hub)
    async with ApiClient() as api:
        cluster = Cluster(api, credentials, arguments)
        await cluster.check_server(report)
        scope = await check_scope(report, cluster, hub, arguments)
        places = await check_rights(report, cluster, hub, scope)
        trials = [Trial(cluster, hub, scope, kind, place) for kind, place in places.items()]
        await asyncio.gather(*(trial.run(arguments.watch_seconds) for trial in trials))
    for trial in trials:
        trial.report_to(report)


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise argparse.ArgumentTypeError(f"{text!r} is not {what}")
        return text

    return read


def _read_as(option: options.Option[Any]) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            return option.read(text, "it")
        except ConfigError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return read
