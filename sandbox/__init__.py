"""A real Kubernetes control plane and a real Hub on one Linux machine, without containers."""
