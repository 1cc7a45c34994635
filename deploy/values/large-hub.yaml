# Keeps a Hub with hundreds of servers from freezing: see docs/reference/large-clusters.md. That is
# the default of enable(c), so this is needed only beside route-hub-config.yaml, which lacks it.
hub:
  config:
    LargeHub:
      enabled: true
  extraConfig:
    zz-kubespawner-reflector: |
      import kubespawner_reflector

      kubespawner_reflector.enable(c)
