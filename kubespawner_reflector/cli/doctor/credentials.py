"""Find the cluster as KubeSpawner does: this pod's service account, else a kubeconfig."""

import argparse
import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from kubernetes_asyncio import client, config

from ...errors import ReflectorError
from .hub_config import NAMESPACE_PATTERN, HubConfig, silenced

POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
IN_POD = "this pod's service account"

# The library's messages quote whole entries, with their tokens. So we only recognise them.
_REASONS = {
    r"Expected object with name (\S+) in .*/(context|cluster)s list$": r"it has no \2 named \1",
    r"Expected key ([\w-]+) in ": r"it lacks the key \1",
    r"^File does not exists?: (.{1,200})$": r"it names \1, which does not exist",
    r"^exec: ": "its credential plugin failed. Run kubectl to see why",
}


class Credentials(NamedTuple):
    #: Where they come from, to follow "using".
    origin: str
    #: The pod's or the context's.
    namespace: str
    #: The URL, without any user and password.
    server: str


async def find_credentials(arguments: argparse.Namespace, hub: HubConfig) -> Credentials:
    """They become the default of kubernetes_asyncio, where reflectors look for them."""
    configuration = client.Configuration(host="")  # The default host would be localhost.
    configuration.client_side_validation = False  # We read few fields, and need no others.
    is_chosen = arguments.kubeconfig is not None or arguments.context is not None
    if not is_chosen and POD_NAMESPACE_FILE.exists() and "KUBERNETES_SERVICE_HOST" in os.environ:
        config.load_incluster_config(configuration)
        origin, namespace = IN_POD, POD_NAMESPACE_FILE.read_text().strip()
    else:
        origin, namespace = await _load_kubeconfig(configuration, arguments)
    for name in ("host", "ssl_ca_cert", "verify_ssl"):
        if not is_chosen and (value := hub.spawner[f"k8s_api_{name}"]) not in (None, ""):
            setattr(configuration, name, value)
    if not re.match(r"https?://[^/:]", configuration.host, re.IGNORECASE):
        raise ReflectorError(f"Using {origin}, the server has no http(s) URL.")
    client.Configuration.set_default(configuration)
    return Credentials(origin, namespace, re.sub(r"//[^/]*@", "//", configuration.host))


async def _load_kubeconfig(configuration: Any, arguments: argparse.Namespace) -> tuple[str, str]:
    default = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = default if arguments.kubeconfig is None else arguments.kubeconfig
    if not any(path and Path(path).expanduser().exists() for path in paths.split(os.pathsep)):
        hint = "Name one with --kubeconfig, or run this in the Hub's pod."
        raise ReflectorError(f"There is no kubeconfig at {paths!r}. {hint}")
    try:
        async with _ending_children():
            with silenced():  # The library logs its exceptions.
                loading = config.load_kube_config(
                    paths, arguments.context, configuration, persist_config=False
                )
                loader = await asyncio.wait_for(loading, arguments.timeout)
        has_plugin = "exec" in (loader._user or ())  # noqa: SLF001  There is no public way to tell.
        if has_plugin and not (configuration.api_key or configuration.cert_file):
            raise config.ConfigException("exec: failed")  # Older releases go on without a token.
    except Exception as error:
        raise ReflectorError(f"Cannot use the kubeconfig {paths}: {_reason(error)}.") from None
    namespace = str(loader.current_context["context"].get("namespace") or "")
    if namespace and not re.fullmatch(NAMESPACE_PATTERN, namespace):
        raise ReflectorError(f"In the kubeconfig {paths}, the namespace is not a valid name.")
    return f"context {loader.current_context['name']}", namespace


@asynccontextmanager
async def _ending_children() -> AsyncIterator[None]:
    """The library leaves a credential plugin running when it is cancelled. Our loop starts it."""
    loop: Any = asyncio.get_running_loop()
    start, children = loop.subprocess_exec, []

    async def start_and_note(*args: Any, **kwargs: Any) -> Any:
        child, protocol = await start(*args, **kwargs)
        children.append(child)
        return child, protocol

    loop.subprocess_exec = start_and_note
    try:
        yield
    finally:
        del loop.subprocess_exec
        for child in children:
            child.close()
            await asyncio.sleep(0.1)  # asyncio complains of a child that outlives its loop.


def _reason(error: Exception) -> str:
    if isinstance(error, asyncio.TimeoutError):
        return "its credential plugin gave no answer in time. Log in first, or raise --timeout"
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"it is not valid YAML (line {error.problem_mark.line + 1})"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    for pattern, reason in _REASONS.items():
        if match := re.search(pattern, str(error)):
            return match.expand(reason)
    return "it is empty or malformed"
