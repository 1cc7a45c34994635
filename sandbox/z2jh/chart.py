"""Render the chart, and turn its Hub pod into config for a sandbox Hub."""

import base64
import subprocess
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import yaml

from ..binaries import DEFAULT_KUBERNETES, KUBERNETES, program
from ..objects import Object
from ..processes import clean_env
from .setups import HUB_NAMESPACE

ETC = "/usr/local/etc/jupyterhub"
# The culler calls a fixed port, and the init container is a privileged one that edits iptables.
SANDBOX_VALUES = "cull.enabled=false,singleuser.cloudMetadata.blockWithIptables=false"

# The chart binds all interfaces and names cluster services, so the sandbox's settings go on top.
CONFIG = """\
import copy
sandbox_settings = copy.deepcopy(c)
load_subconfig({file!r})
c.merge(sandbox_settings)
"""


def render(chart: Path, values_files: Iterable[Path], home: Path) -> list[Object]:
    command = [
        *(program("helm"), "template", "jupyterhub", chart),
        f"--namespace={HUB_NAMESPACE}",
        f"--kube-version={KUBERNETES[DEFAULT_KUBERNETES]}",
        *(f"--values={file}" for file in values_files),
        f"--set={SANDBOX_VALUES}",
    ]
    # With a home of its own, Helm finds no kubeconfig and leaves no cache behind.
    env = {**clean_env(), "HOME": str(home)}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"helm template failed: {result.stderr.strip()}")
    return [obj for obj in yaml.safe_load_all(result.stdout) if obj]


def find(rendered: list[Object], kind: str, name: str) -> Object:
    for obj in rendered:
        if (obj["kind"], obj["metadata"]["name"]) == (kind, name):
            return obj
    raise RuntimeError(f"The chart rendered no {kind} named {name}")


def hub_pod(rendered: list[Object]) -> Object:
    return find(rendered, "Deployment", "hub")["spec"]["template"]["spec"]


def hub_config(rendered: list[Object], directory: Path) -> str:
    """Write the pod's config files under `directory`. Return the Python that loads them."""
    for path, text in _mounted_files(rendered).items():
        if path.startswith(f"{ETC}/"):
            file = directory / Path(path).relative_to(ETC)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(_adapted(text, directory) if file.suffix == ".py" else text)
    return CONFIG.format(file=str(directory / "jupyterhub_config.py"))


def hub_env(rendered: list[Object]) -> dict[str, str]:
    """The variables that Kubernetes would set, and that the chart's config reads."""
    env = {"POD_NAMESPACE": HUB_NAMESPACE, "PYTHONUNBUFFERED": "1"}
    for name in ("hub", "proxy-api"):
        port = find(rendered, "Service", name)["spec"]["ports"][0]["port"]
        env[f"{name}_SERVICE_PORT".upper().replace("-", "_")] = str(port)
    return env


def _adapted(source: str, directory: Path) -> str:
    if not find_spec("pycurl"):  # The Hub's image has it, and we do not depend on it.
        source = source.replace(
            "curl_httpclient.CurlAsyncHTTPClient", "simple_httpclient.SimpleAsyncHTTPClient"
        )
    return source.replace(ETC, str(directory))


def _mounted_files(rendered: list[Object]) -> dict[str, str]:
    pod = hub_pod(rendered)
    volumes = {volume["name"]: _files_of(volume, rendered) for volume in pod["volumes"]}
    return {
        str(Path(mount["mountPath"], "" if "subPath" in mount else name)): text
        for mount in pod["containers"][0]["volumeMounts"]
        for name, text in volumes[mount["name"]].items()
        if mount.get("subPath", name) == name
    }


def _files_of(volume: Object, rendered: list[Object]) -> dict[str, str]:
    if "configMap" in volume:
        return find(rendered, "ConfigMap", volume["configMap"]["name"])["data"]
    if "secret" in volume:
        secret = find(rendered, "Secret", volume["secret"]["secretName"])
        decoded = {key: base64.b64decode(data).decode() for key, data in secret["data"].items()}
        return decoded | secret.get("stringData", {})
    return {}
