PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed
# An editable install is never compiled, so the benchmarks have an environment of their own.
BENCH := .cache/bench
SOURCES = $(shell find src/treadle -type f -not -name '*.pyc')

.PHONY: test quick lint demo demo-spark bench protos

# Most of the slow tests wait for daemons, so more run at once than a small machine has cores.
test: $(READY)
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder --durations 15

quick: $(READY)
	$(BIN)/pytest --numprocesses 2 -m "not slow"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(READY)
	@PATH="$(CURDIR)/$(BIN):$$PATH" examples/demo.sh

demo-spark: $(READY)
	@PATH="$(CURDIR)/$(BIN):$$PATH" examples/demo-spark.sh

protos: $(READY)
	cd src/treadle/hadoop/protos && $(CURDIR)/$(BIN)/python -m grpc_tools.protoc -I. \
		--descriptor_set_out=descriptors.bin rpc.proto records.proto client.proto master.proto

bench: $(BENCH)/installed
	bench/peers/install
	@set -e; for script in bench/*.py; do echo "== $$script"; $(BENCH)/bin/python $$script; done

$(BENCH)/installed: requirements-dev.txt pyproject.toml setup.py $(SOURCES)
	test -x $(BENCH)/bin/pip || $(PYTHON) -m venv $(BENCH)
	rm -rf build
	$(BENCH)/bin/pip install --quiet --disable-pip-version-check --requirement requirements-dev.txt .
	touch $@

$(READY): requirements-dev.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --requirement requirements-dev.txt --editable .
	touch $@
