# Adds the plugin to whichever KubeSpawner class your config names. The chart runs the entries in
# the order of their keys, and "~" is the last character of ASCII.
hub:
  extraConfig:
    "~kubespawner-reflector": |
      import kubespawner_reflector

      kubespawner_reflector.enable(c)
