# For a Hub with hundreds of servers or more, which JupyterHub's own update of their activity would
# freeze every minute. docs/large-clusters.md says what it does. The switch is read by enable(c).
hub:
  config:
    LargeHub:
      enabled: true
  extraConfig:
    zz-kubespawner-reflector: |
      import kubespawner_reflector

      kubespawner_reflector.enable(c)
