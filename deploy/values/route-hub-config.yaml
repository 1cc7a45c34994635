# Enables the plugin on a Hub that has no spawner class of its own.
hub:
  config:
    JupyterHub:
      spawner_class: kubespawner-reflector
