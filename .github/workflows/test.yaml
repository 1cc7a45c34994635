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
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          # The oldest dependencies that we allow have no wheels for later Pythons.
          python-version: "3.11"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/kubespawner-reflector
          key: sandbox-${{ runner.os }}-${{ hashFiles('sandbox/binaries.py') }}
      - run: .ci/run

  kind:
    runs-on: ubuntu-24.04 # It comes with Docker and kind.
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make .venv/has-test
      - name: Create the cluster
        run: kind create cluster --config .ci/kind.yaml --kubeconfig "$RUNNER_TEMP/kubeconfig" --wait 5m
      - name: Pull KubeSpawner's default image, so that no test waits for it
        run: |
          image=$(.venv/bin/python -c 'import kubespawner; print(kubespawner.KubeSpawner.image.default())')
          docker exec reflector-control-plane crictl pull "$image"
      # Without the "=", pytest takes the file for a test path and misses our conftest.py.
      - run: .venv/bin/pytest --existing-cluster="$RUNNER_TEMP/kubeconfig"
