"""The examination, from start to end."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from importlib.metadata import version

from traitlets import TraitError
from traitlets.config import Config

from .. import __about__
from ..watch import AUTO_QPS, Cause, Failure, RequestFailed, Transport
from . import config_file, credentials, hub_config, rbac
from .credentials import Credentials
from .hub_config import HubConfig
from .probes import probe
from .recommend import helm_values
from .report import CannotCheck, Report
from .rights import Rights
from .scope import Scope, account_namespace, place
from .server import Server
from .verdicts import report_findings


@dataclass(frozen=True)
class Request:
    """The command's arguments."""

    namespace: str | None
    all_namespaces: bool
    config: str | None
    kubeconfig: str | None
    context: str | None
    impersonate: str | None
    timeout: float
    watch_seconds: int


async def examine(request: Request) -> Report:
    report = Report()
    try:
        hub = _check_config(report, request.config)
        found = await credentials.find(request.kubeconfig, request.context, hub, request.timeout)
        headers = {"Impersonate-User": request.impersonate} if request.impersonate else {}
        server = Server(Transport(found.configuration, headers), request.timeout)
        try:
            await _check_cluster(report, request, hub, found, server)
        except RequestFailed as error:
            raise CannotCheck(_explain(error.failure, found)) from None
        finally:
            await server.transport.close()
    except CannotCheck as error:
        report.abort(str(error))
    except Exception as error:  # its text may quote a token
        report.abort(f"Cannot finish ({type(error).__name__}). Check the credentials and config.")
    return report


def _check_config(report: Report, path: str | None) -> HubConfig:
    c = Config() if path is None else config_file.load(path)
    try:
        with config_file.silenced():  # `enable` logs the warnings, and may import a site's code
            hub = hub_config.read(c)
    except TraitError as error:
        raise CannotCheck(f"Bad config in {path}: {error}" if path else str(error)) from None

    report.add(
        "software",
        "ok",
        f"kubespawner-reflector {__about__.version}, "
        f"KubeSpawner {version('jupyterhub-kubespawner')}, JupyterHub {version('jupyterhub')}.",
    )
    if path is None:
        report.add("config", "note", "No --config: assuming a stock Hub's defaults.", enabled=None)
    elif hub.has_plugin:
        report.add("config", "ok", f"The plugin is enabled in {path}.", enabled=True)
    else:
        report.add("config", "warning", f"The plugin is not enabled in {path}.", enabled=False)
    for warning in hub.warnings:
        report.add("config option", "warning", warning)
    return hub


async def _check_cluster(
    report: Report, request: Request, hub: HubConfig, found: Credentials, server: Server
) -> None:
    release = await server.version()
    report.add(
        "server",
        "ok",
        f"Kubernetes {release} at {found.server}, using {found.origin}.",
        version=release,
    )
    username = await server.username() or request.impersonate
    _report_identity(report, username, is_meant=found.in_pod or bool(request.impersonate))

    scope = _choose_scope(request, hub, found, username)
    await _check_scope(report, server, scope)
    rights = await Rights.ask(server, hub, scope)
    rights.report_to(report)
    report.rbac = rbac.manifests(rights.missing, username or "NAME-OF-THE-USER")
    has_fairness = server.transport.has_priority_and_fairness
    _report_fairness(report, has_fairness)

    probed = await asyncio.gather(
        *(
            probe(server, kind, places[0], scope.namespace, request.watch_seconds)
            for kind in hub.kinds
            if (places := rights.watch_places(kind))
        )
    )
    for findings in probed:
        report_findings(report, findings)
    report.helm_values = helm_values(
        probed, scope, has_plugin=hub.has_plugin, has_fairness=has_fairness
    )


def _choose_scope(
    request: Request, hub: HubConfig, found: Credentials, username: str | None
) -> Scope:
    # A Hub's pod is in the namespace of its service account.
    return Scope(
        request.namespace
        or hub.spawner["namespace"]
        or account_namespace(request.impersonate)
        or found.namespace
        or account_namespace(username)
        or "default",
        per_user=request.all_namespaces or bool(hub.spawner["enable_user_namespaces"]),
        is_named=request.namespace is not None,
    )


def _report_identity(report: Report, username: str | None, is_meant: bool) -> None:
    message = f"The rights checked are those of {username or 'these credentials'}."
    is_meant = is_meant or bool(account_namespace(username))
    if not is_meant:
        message += " For the Hub's, add --as system:serviceaccount:NAMESPACE:hub."
    report.add("identity", "ok" if is_meant else "note", message, username=username)


async def _check_scope(report: Report, server: Server, scope: Scope) -> None:
    facts = {"namespace": scope.namespace, "user_namespaces": scope.per_user}
    if await server.lacks_namespace(scope.namespace):
        report.add("scope", "warning", f"There is no {place(scope.namespace)} yet.", **facts)
    else:
        where = "a namespace for each user" if scope.per_user else place(scope.namespace)
        report.add("scope", "ok", f"User pods run in {where}.", **facts)


def _report_fairness(report: Report, is_on: bool) -> None:
    if is_on:
        report.add("fairness", "ok", "The server has Priority and Fairness.", enabled=True)
    else:
        message = f'No sign of Priority and Fairness, so qps "auto" means {AUTO_QPS:g} a second.'
        report.add("fairness", "note", message, enabled=False)


def _explain(failure: Failure, found: Credentials) -> str:
    if failure.cause is Cause.UNAUTHORIZED:
        return f"{found.server} rejects the credentials of {found.origin} ({failure.message})."
    verb = "reach" if failure.cause in (Cause.CONNECTION, Cause.TIMEOUT) else "query"
    return f"Cannot {verb} {found.server}, using {found.origin}: {failure.message}"
