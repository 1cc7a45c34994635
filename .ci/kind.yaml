# A cluster with a real scheduler and kubelet, for `pytest --existing-cluster=KUBECONFIG`.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: reflector
networking:
  apiServerAddress: 127.0.0.1
nodes:
  - role: control-plane
