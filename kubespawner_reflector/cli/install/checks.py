"""Refuse values with which the plugin would stop the Hub from starting."""

import re
from importlib.metadata import entry_points

from ... import enable
from ...errors import ConfigError
from ..chart_config import config_from_values
from ..values import Site
from .spawner_class import chosen_by

#: Its Hub image is the first with all that we require.
OLDEST_CHART = (3, 3)

_CHARTS_IMAGE = r"jupyterhub/k8s-hub(-slim)?$"  # On any registry or mirror.
_PUBLISHED_AT = ("quay.io/jupyterhub/", "docker.io/jupyterhub/", "jupyterhub/")
_TEMPORARY = {"/tmp", "/var/tmp", "/srv/jupyterhub"}
# These need not be installed here for us to know that they hold no KubeSpawner.
_OTHER_SPAWNERS = re.compile(
    r"(docker|batch|systemd|sudo|wrap|yarn|fargate|ssh)spawner\.|(docker|systemd|sudo)(-\w+)?$"
)


def own_image(site: Site) -> str | None:
    image = site.get("hub.image.name")
    return str(image) if image and not re.search(_CHARTS_IMAGE, str(image)) else None


def require_new_enough_chart(site: Site) -> None:
    tag, image = site.get("hub.image.tag"), site.get("hub.image.name")
    may_have_own_tags = image and not str(image).startswith(_PUBLISHED_AT)
    if own_image(site) or (tag and may_have_own_tags):
        return
    version = str(tag or site.version)
    # Of a range, the newest release that it allows. A checkout of the chart calls itself 0.0.1.
    match = re.fullmatch(r"([=v~^]*)(\d+)\.(\d+|[x*])(\.[\w.*+-]+)?", version.strip())
    if not match or version.startswith("0.0.1"):
        return
    is_any_minor = "^" in match[1] or not match[3].isdecimal()
    if (int(match[2]), OLDEST_CHART[1] if is_any_minor else int(match[3])) < OLDEST_CHART:
        what = f"{site.prefix}hub.image.tag" if tag else "The version of Zero to JupyterHub"
        raise ConfigError(
            f"{what} is {version}, whose Hub image is too old for the plugin. Upgrade to "
            f"{'.'.join(map(str, OLDEST_CHART))} or later first."
        )


def require_usable_config(site: Site) -> None:
    c, unjudged = config_from_values(site)
    # The chart runs its files, and then its extraConfig by key.
    paths = sorted(unjudged, key=lambda path: ("hub.extraConfig." in path, path))
    in_values = str(site.get("hub.config.JupyterHub.spawner_class") or "")
    named = chosen_by((unjudged[path] for path in paths), in_values).strip()
    if _OTHER_SPAWNERS.match(named):
        raise ConfigError(
            f"Your spawner_class is a {named!r}. The plugin needs KubeSpawner or a subclass."
        )
    short_names = {entry.name.lower() for entry in entry_points(group="jupyterhub.spawners")}
    c.JupyterHub.pop("spawner_class", None)
    if named.lower() in short_names or named.startswith(("jupyterhub.", "kubespawner.")):
        c.JupyterHub.spawner_class = named  # any other is only in the Hub's image
    enable(c)


def require_writable_folder(site: Site) -> None:
    """The Hub unpacks the plugin in a temporary folder, or else in the one that holds SQLite."""
    is_read_only = site.get("hub.containerSecurityContext.readOnlyRootFilesystem") is True
    has_sqlite_volume = site.get("hub.db.type") in (None, "sqlite-pvc")
    mounts = site.get("hub.extraVolumeMounts", list) or []
    paths = {str(mount.get("mountPath")).rstrip("/") for mount in mounts if isinstance(mount, dict)}
    has_own_folder = paths & _TEMPORARY or "TMPDIR" in str(site.get("hub.extraEnv"))
    if is_read_only and not (has_sqlite_volume or has_own_folder):
        raise ConfigError(
            "With readOnlyRootFilesystem, the Hub would have nowhere to unpack the plugin. Add "
            f"`{{name: tmp, emptyDir: {{}}}}` to {site.prefix}hub.extraVolumes, and "
            f"`{{name: tmp, mountPath: /tmp}}` to {site.prefix}hub.extraVolumeMounts."
        )
