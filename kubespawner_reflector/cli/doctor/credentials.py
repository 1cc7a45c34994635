"""Find the cluster as KubeSpawner does: this pod's service account, else a kubeconfig."""

from __future__ import annotations

import asyncio
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ...watch import kubeconfig_credentials, pod_credentials
from . import config_file
from .children import ending_children
from .hub_config import NAMESPACE_PATTERN, HubConfig
from .report import CannotCheck

POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")

# The library's messages quote whole entries, with their tokens. So we only recognise them.
_REASONS = {
    r"Expected object with name (\S+) in .*/(context|cluster)s list$": r"it has no \2 named \1",
    r"Expected key ([\w-]+) in ": r"it lacks the key \1",
    r"^File does not exists?: (.{1,200})$": r"it names \1, which does not exist",
    r"^exec: ": "its credential plugin failed. Run kubectl to see why",
}


@dataclass(frozen=True)
class Credentials:
    configuration: Any
    #: Where they come from, to follow "using".
    origin: str
    #: The pod's or the context's.
    namespace: str | None
    in_pod: bool = False

    @property
    def server(self) -> str:
        """The URL, without any user and password."""
        return re.sub(r"(^|//)[^/]*@", r"\1", self.configuration.host)


async def find(
    kubeconfig: str | None, context: str | None, hub: HubConfig, timeout: float
) -> Credentials:
    is_chosen = kubeconfig is not None or context is not None
    credentials = None if is_chosen else _from_pod()
    credentials = credentials or await _from_kubeconfig(kubeconfig, context, timeout)
    if not is_chosen:  # the command line outranks the config file
        for name in ("host", "ssl_ca_cert", "verify_ssl"):
            if (value := hub.spawner[f"k8s_api_{name}"]) not in (None, ""):
                setattr(credentials.configuration, name, value)
    if not re.match(r"https?://[^/:]", credentials.configuration.host, re.IGNORECASE):
        raise CannotCheck(f"Using {credentials.origin}, the server has no http(s) URL.")
    return credentials


def _from_pod() -> Credentials | None:
    if (configuration := pod_credentials()) is None:
        return None
    namespace = None
    with suppress(OSError):
        namespace = POD_NAMESPACE_FILE.read_text().strip()
    return Credentials(configuration, "this pod's service account", namespace, in_pod=True)


async def _from_kubeconfig(given: str | None, context: str | None, timeout: float) -> Credentials:
    paths = (os.environ.get("KUBECONFIG") or "~/.kube/config") if given is None else given
    if not any(config_file.exists(path) for path in paths.split(os.pathsep)):
        hint = " Name one with --kubeconfig, or run this in the Hub's pod." if given is None else ""
        raise CannotCheck(f"There is no kubeconfig at {paths or repr(paths)}.{hint}")
    try:
        with config_file.silenced():  # the library logs its exceptions
            async with ending_children():
                loading = kubeconfig_credentials(paths, context)
                configuration, chosen = await asyncio.wait_for(loading, timeout)
    except Exception as error:
        raise CannotCheck(f"Cannot use the kubeconfig {paths}: {_reason(error)}.") from None
    namespace = str(chosen.get("namespace") or "") or None
    if namespace and not re.fullmatch(NAMESPACE_PATTERN, namespace):
        raise CannotCheck(f"Cannot use the kubeconfig {paths}: its namespace is not a valid name.")
    return Credentials(configuration, f"context {chosen['name']}", namespace)


def _reason(error: Exception) -> str:
    if isinstance(error, asyncio.TimeoutError):
        return "its credential plugin gave no answer in time. Log in first, or raise --timeout"
    if isinstance(error, yaml.YAMLError):
        mark = getattr(error, "problem_mark", None)
        return "it is not valid YAML" + (f" (line {mark.line + 1})" if mark else "")
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    for pattern, reason in _REASONS.items():
        if match := re.search(pattern, str(error)):
            return match.expand(reason)
    return "it is empty or malformed"
