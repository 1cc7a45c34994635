"""Stock KubeSpawner against the plugin, on a real API server. See docs/benchmarks.md."""
