"""The only package that uses the private names of KubeSpawner."""
