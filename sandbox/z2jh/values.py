"""What the chart makes of `hub.config`, `hub.extraFiles` and `hub.extraConfig`, without it."""

from pathlib import Path

from kubespawner_reflector.cli.values import merge, read_site

from ..objects import Object

CONFIG_DIR = "/usr/local/etc/jupyterhub/jupyterhub_config.d/"


def read_values(files: list[Path]) -> Object:
    return merge(*read_site(files, None, None).documents)


def as_python(values: Object) -> str:
    """Lines for a jupyterhub_config.py, in the order in which the chart applies them."""
    hub = values["hub"]
    files = {file["mountPath"]: file["stringData"] for file in hub.get("extraFiles", {}).values()}
    return "\n".join(
        [
            'c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"',
            *(f"c.{name}.update({options!r})" for name, options in hub.get("config", {}).items()),
            *(files[p] for p in sorted(files) if p.startswith(CONFIG_DIR) and p.endswith(".py")),
            *(source for _, source in sorted(hub.get("extraConfig", {}).items())),
            "",
        ]
    )
