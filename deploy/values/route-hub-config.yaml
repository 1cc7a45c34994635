# Enables the plugin on a Hub that has no spawner class of its own. It begins only with the first
# spawner, so prefer route-extra-config.yaml: see docs/reference/configuration.md.
hub:
  config:
    JupyterHub:
      spawner_class: kubespawner-reflector
