"""The `doctor` and `install` commands, which share the reading of Helm values."""
