"""Stock KubeSpawner against the plugin, on a real API server: docs/reference/benchmarks.md."""
