"""The Hub's config, as far as Helm values show it."""

import re
from importlib.util import find_spec

from traitlets.config import Config

from ..errors import ConfigError
from .values import Site

ETC = "/usr/local/etc/jupyterhub"
API_OPTIONS = ("k8s_api_host", "k8s_api_ssl_ca_cert", "k8s_api_verify_ssl")
_CONFIG_DIR = f"{ETC}/jupyterhub_config.d"
_CLASS_OPTIONS = ("spawner_class", "pod_reflector_class", "event_reflector_class")


def config_from_values(site: Site) -> tuple[Config, dict[str, str]]:
    """What the chart makes of them, and by path the values that mean something only in its pod."""
    c, unjudged = Config(), {}
    c.KubeSpawner.events_enabled = site.get("singleuser.events", bool) is not False
    storage = site.get("singleuser.storage.type") or "dynamic"
    c.KubeSpawner.storage_pvc_ensure = storage == "dynamic"
    for section in site.get("hub.config", dict) or {}:
        if not re.fullmatch(r"[A-Z]\w*", section):
            raise ConfigError(f"hub.config.{section} must be a class's name, as KubeSpawner is.")
        for option, value in (site.get(f"hub.config.{section}", dict) or {}).items():
            module = option in _CLASS_OPTIONS and re.match(r"(\w+)\.", str(value))
            if option in API_OPTIONS or (module and not find_spec(module[1])):
                unjudged[f"hub.config.{section}.{option}"] = ""
            else:
                c[section].update({option: value})  # As the chart does, so sections can nest.
    for key, code in (site.get("hub.extraConfig", dict) or {}).items():
        unjudged[f"hub.extraConfig.{key}"] = str(code)
    for key, file in (site.get("hub.extraFiles", dict) or {}).items():
        if isinstance(file, dict) and str(file.get("mountPath")).startswith(_CONFIG_DIR):
            unjudged[f"hub.extraFiles.{key}"] = str(file.get("stringData"))
    if site.get("hub.existingSecret"):
        unjudged["hub.existingSecret"] = ""
    for mount in site.get("hub.extraVolumeMounts", list) or []:
        if isinstance(mount, dict) and str(mount.get("mountPath")).startswith(_CONFIG_DIR):
            unjudged["hub.extraVolumeMounts"] = ""
    return c, {site.prefix + path: code for path, code in unjudged.items()}
