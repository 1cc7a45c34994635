"""The examination, from start to end."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from importlib.metadata import version

from traitlets import TraitError
from traitlets.config import Config

from ... import __about__
from ...watch import AUTO_QPS, Cause, Failure, RequestFailed, Transport
from ..values import read_values
from . import config_file, credentials, helm_config, hub_config, rbac
from .credentials import Credentials
from .hub_config import HubConfig
from .probes import probe
from .recommend import INSTALL, helm_values
from .report import CannotCheck, Report, Status
from .rights import Rights
from .scope import Scope, account_namespace, place
from .server import Server
from .verdicts import report_findings


@dataclass(frozen=True)
class Request:
    """The command's arguments."""

    namespace: str | None
    all_namespaces: bool
    config: list[str] | None
    kubeconfig: str | None
    context: str | None
    impersonate: str | None
    timeout: float
    watch_seconds: int


async def examine(request: Request) -> Report:
    report = Report()
    try:
        hub = _check_config(report, request.config or [])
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
        report.abort(*error.args)
    except Exception as error:  # its text may quote a token
        report.abort(f"Cannot finish ({type(error).__name__}). Check the credentials and config.")
    return report


def _check_config(report: Report, paths: list[str]) -> HubConfig:
    names, helm = ", ".join(paths), None
    try:
        if paths and all(map(helm_config.is_values_file, paths)):
            helm = helm_config.read(read_values(paths))
        elif len(paths) > 1:
            raise CannotCheck("Give --config either one config file, or Helm values (.yaml).")
        c = helm.config if helm else config_file.load(paths[0]) if paths else Config()
        with config_file.silenced():  # `enable` logs the warnings, and may import a site's code
            hub = hub_config.read(c)
    except TraitError as error:
        raise CannotCheck(*(f"Bad config: {line}" for line in str(error).splitlines())) from None

    report.add(
        "software",
        "ok",
        f"kubespawner-reflector {__about__.version}, "
        f"KubeSpawner {version('jupyterhub-kubespawner')}, JupyterHub {version('jupyterhub')}.",
    )
    is_enabled = hub.has_plugin or bool(helm and helm.calls_enable)
    report.install = None if is_enabled else INSTALL
    if is_enabled:
        report.add("config", "ok", f"The plugin is enabled in {names}.", enabled=True)
    elif not paths:
        report.add("config", "note", "No --config: assuming the default options.", enabled=None)
    elif helm:
        message = f"No sign of the plugin in {names}. Other values may enable it."
        report.add("config", "note", message, enabled=None)
    else:
        message = f"The plugin is not enabled in {names}. {INSTALL} Elsewhere, call enable(c)."
        report.add("config", "warning", message, enabled=False)
    if helm and helm.unjudged:
        message = f"Not judged: {', '.join(helm.unjudged)}. For those, run this in the Hub's pod."
        report.add("config values", "note", message, unjudged=helm.unjudged)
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
    scope = _choose_scope(request, hub, found, username)
    _report_identity(report, request, found, username)
    await _check_scope(report, request, found, scope)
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
    report.helm_values = helm_values(probed, scope, has_fairness=has_fairness)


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


def _report_identity(
    report: Report, request: Request, found: Credentials, username: str | None
) -> None:
    message = f"The rights checked are those of {username or 'these credentials'}."
    account = f"--as system:serviceaccount:{request.namespace or 'NAMESPACE'}:hub"
    status: Status = "ok"
    if request.impersonate and not account_namespace(request.impersonate):
        status = "warning"
        message += f" That is a user's name. A service account's is given in full: {account}."
    elif not (found.in_pod or account_namespace(username)):
        status = "note"
        message += f" For the Hub's, add {account}."
    report.add("identity", status, message, username=username)


async def _check_scope(report: Report, request: Request, found: Credentials, scope: Scope) -> None:
    """A misspelt namespace passes every other check, or looks like missing rights."""
    # This asks without --as, since the operator may see namespaces where the Hub may not.
    server = Server(Transport(found.configuration), request.timeout)
    try:
        is_own = found.in_pod and scope.namespace == found.namespace
        exists = is_own or await server.has_namespace(scope.namespace)
    finally:
        await server.transport.close()

    facts = {"namespace": scope.namespace, "user_namespaces": scope.per_user, "exists": exists}
    where = "a namespace for each user" if scope.per_user else place(scope.namespace)
    if exists:
        report.add("scope", "ok", f"User pods run in {where}.", **facts)
    elif exists is None:
        message = f"User pods run in {where}. Cannot see whether {scope.namespace} exists."
        report.add("scope", "note", message, **facts)
    else:
        message = f"There is no {place(scope.namespace)}. Check its spelling before its rights."
        report.add("scope", "warning", message, **facts)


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
