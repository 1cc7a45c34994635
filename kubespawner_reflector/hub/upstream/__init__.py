"""What we rely on inside KubeSpawner and JupyterHub. Check it when either has a release."""
