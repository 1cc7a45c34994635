# A cluster with a real scheduler and kubelet, for `make e2e` and `pytest --existing-cluster`.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: reflector
networking:
  apiServerAddress: 127.0.0.1
nodes:
  - role: control-plane
    image: kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
  # The tests stop this one. Kubernetes evicts nothing from a lost node unless another is ready.
  - role: worker
    image: kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
