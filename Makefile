PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
ARGS ?=
# Tests differ a hundredfold in length, so a worker that runs out takes over others' tests.
PARALLEL := -n 3 --dist worksteal

.PHONY: demo test lint test-oldest test-chart test-upstream chaos e2e recordings bench dist clean

demo: $(VENV)/has-demo
	$(BIN)/python -m sandbox.demo $(ARGS)

test: lint $(VENV)/has-test
	$(BIN)/python -m sandbox.binaries kube-apiserver kube-apiserver@1.29 etcd configurable-http-proxy helm
	$(BIN)/pytest $(PARALLEL) $(ARGS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	"$$($(BIN)/python -m sandbox.binaries actionlint | tail -n 1)" .github/workflows/*.yaml

# With the lowest version that we allow of each dependency, or with those of the chart's Hub image.
test-oldest test-chart: test-%: .venv-%/ready
	.venv-$*/bin/pytest $(PARALLEL) -m "not slow" $(ARGS)

# KubeSpawner's own tests of its spawner. Its sdist has none, so they come from its repository.
test-upstream: $(VENV)/has-test
	$(BIN)/python -m tests.upstream $(ARGS)

chaos: $(VENV)/has-test
	$(BIN)/pytest tests/cluster/test_chaos.py tests/cluster/test_hub_chaos.py -s --timeout=0 --chaos-seconds=600 $(ARGS)

# These two need a cluster with real nodes: ARGS=--cluster=KUBECONFIG
e2e: $(VENV)/has-test
	$(BIN)/pytest tests/e2e -v -rs $(ARGS)

recordings: $(VENV)/has-test
	$(BIN)/python -m sandbox.real_nodes.record $(ARGS)

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

dist: $(VENV)/has-dist
	rm -rf dist
	$(BIN)/python -m build
	$(BIN)/twine check --strict dist/*

clean:
	rm -rf $(VENV) .venv-oldest .venv-chart dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml kubespawner_reflector/__about__.py | $(BIN)/pip
	$(BIN)/pip install --editable '.[$*]'
	touch $@

.venv-oldest/ready .venv-chart/ready: .venv-%/ready: pyproject.toml tests/%.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --editable '.[test]' --constraint tests/$*.txt
	touch $@
