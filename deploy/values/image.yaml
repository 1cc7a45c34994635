# The image built from deploy/Dockerfile. Alone, this still runs the stock KubeSpawner.
hub:
  image:
    name: registry.example.org/k8s-hub
    tag: 4.4.0-reflector
