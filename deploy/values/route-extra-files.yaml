# Adds the plugin to the KubeSpawner class that hub.config names, or else to KubeSpawner, and
# checks its options as the Hub starts. The chart runs hub.extraConfig later, so if that sets
# spawner_class, or you mount a volume as jupyterhub_config.d, use route-extra-config.yaml.
hub:
  extraFiles:
    kubespawner-reflector:
      mountPath: /usr/local/etc/jupyterhub/jupyterhub_config.d/kubespawner-reflector.py
      # The same as jupyterhub_config.d/kubespawner-reflector.py
      stringData: |
        import kubespawner_reflector

        kubespawner_reflector.enable(c)
