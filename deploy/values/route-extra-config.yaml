# Adds the plugin to a spawner class that hub.extraConfig defines. The chart runs the entries in
# the order of their keys, so ours must sort last.
hub:
  extraConfig:
    zz-kubespawner-reflector: |
      import kubespawner_reflector

      kubespawner_reflector.enable(c)
