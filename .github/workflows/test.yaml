name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  sandbox:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          # The oldest dependencies that we allow have no wheels for later Pythons.
          python-version: "3.11"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/kubespawner-reflector
          key: sandbox-${{ runner.os }}-${{ hashFiles('sandbox/binaries.py') }}
      - run: .ci/run
      - run: make test-chart test-oldest # The whole of each.
      - run: make test-upstream

  kind:
    runs-on: ubuntu-24.04 # It comes with Docker.
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: make .venv/has-test
      - uses: helm/kind-action@v1.14.0
        with:
          version: v0.31.0 # The node image in .ci/kind.yaml belongs to this release.
          config: .ci/kind.yaml
          cluster_name: reflector
          kubeconfig: ${{ runner.temp }}/kubeconfig
          wait: 5m
      # Without the "=", pytest takes the file for a test path and misses our conftest.py.
      - run: .venv/bin/pytest --existing-cluster="$RUNNER_TEMP/kubeconfig"
      - run: >-
          make e2e ARGS="--cluster=$RUNNER_TEMP/kubeconfig --node=reflector-worker
          --stop-node='docker exec reflector-worker systemctl stop kubelet'
          --start-node='docker exec reflector-worker systemctl start kubelet'
          --reboot-node='docker restart reflector-worker'"
