# Enables kubespawner-reflector for the KubeSpawner class that the config so far names.
import kubespawner_reflector

kubespawner_reflector.enable(c)  # noqa: F821
