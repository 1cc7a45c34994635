"""Which files of deploy/ go together."""

from dataclasses import dataclass
from pathlib import Path

import yaml

from ..objects import Object

DEPLOY = Path(__file__).parents[2] / "deploy"
# The names that those files assume.
HUB_NAMESPACE = "jupyterhub"
HUB_ACCOUNT = "hub"


@dataclass(frozen=True)
class Setup:
    values: tuple[str, ...]
    rbac: str = "single-namespace"
    #: The kinds that have one watch for the whole cluster.
    cluster_wide: tuple[str, ...] = ()

    @property
    def values_files(self) -> list[Path]:
        return [DEPLOY / "values" / f"{name}.yaml" for name in ("image", *self.values)]

    @property
    def has_user_namespaces(self) -> bool:
        return "user-namespaces" in self.values

    @property
    def needs_prepared_namespaces(self) -> bool:
        return self.rbac in ("namespace-scope", "mixed-scope")


_USER_NAMESPACES = ("route-hub-config", "user-namespaces")
SETUPS = {
    "hub-config": Setup(("route-hub-config",)),
    "extra-files": Setup(("route-extra-files",)),
    "extra-config": Setup(
        ("example-site-spawner", "route-extra-config", "fail-early", "large-hub")
    ),
    "cluster-scope": Setup(_USER_NAMESPACES, "cluster-scope", ("pods", "events")),
    "namespace-scope": Setup((*_USER_NAMESPACES, "namespace-scope"), "namespace-scope"),
    "mixed-scope": Setup((*_USER_NAMESPACES, "mixed-scope"), "mixed-scope", ("pods",)),
}


def manifests(name: str, hub_namespace: str = HUB_NAMESPACE) -> list[Object]:
    """The objects in deploy/NAME.yaml, for a Hub in any namespace."""
    text = (DEPLOY / f"{name}.yaml").read_text()
    text = text.replace(f"namespace: {HUB_NAMESPACE}\n", f"namespace: {hub_namespace}\n")
    return list(yaml.safe_load_all(text))
