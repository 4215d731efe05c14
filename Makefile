# Every target sets up what it needs, given Python 3.11 or later, git and make.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
READY := .venv/.ready
INSTALL := @$(PYTHON) -m bootstrap
PYTEST := pytest -q -n 4 --dist worksteal

export PATH := $(PATH):$(CURDIR)/.servers/bin
# Otherwise each process that a target starts would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup servers demo fleet-demo lint smoke bench bench-core bench-setup horizon soak
.PHONY: test test-long test-both test-soak test-uvloop test-newest
.NOTPARALLEL:

setup: $(READY)

$(UV):
	$(PYTHON) -m bootstrap.uv

$(READY): pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --all-extras --python $(PYTHON)
	touch $@

# What the tests start. A test is skipped if its program could not be installed.
servers: $(READY)
	$(INSTALL) --optional bubblewrap postgresql pgbouncer minio chromium kubectl compose git-lfs
	$(INSTALL) --optional gvisor skopeo umoci mmdebstrap node
	-$(INSTALL).debian_image
	-$(INSTALL).sdk_extras
	-@$(BIN)/python -m bootstrap.embeddings

demo: $(READY)
	$(INSTALL) --optional bubblewrap
	$(BIN)/outlast demo

# Three workers on PostgreSQL and MinIO, and one is destroyed in the middle of a run.
fleet-demo: $(READY)
	$(INSTALL) postgresql minio
	@$(BIN)/python -m soak.fleet_demo

test: $(READY) servers
	$(BIN)/$(PYTEST) -m "not long and not soak"

test-long: $(READY) servers
	$(BIN)/$(PYTEST) -m "long and not soak"

# The two suites above, in one run.
test-both: $(READY) servers
	$(BIN)/$(PYTEST) -m "not soak"

test-soak: $(READY) servers
	$(BIN)/$(PYTEST) -m soak

# The core's quick tests again: on uvloop, and on the newest Python.
# They mostly wait, so more of them run at once. The simulation has no event loop.
CORE := -n 6 tests/state tests/runtime --ignore tests/runtime/upkeep
CORE += $(patsubst %,tests/crashes/test_%.py,branches busy_workers effects event_loop stopping waits)
CORE += -m "not long and not soak"
NEWEST_PYTHON := python3.15

test-uvloop: $(READY)
	$(INSTALL) --optional bubblewrap
	EVENT_LOOP=uvloop $(BIN)/$(PYTEST) $(CORE)

test-newest: | $(UV)
	$(INSTALL) --optional bubblewrap
	$(INSTALL) newest-python
	UV_PROJECT_ENVIRONMENT=.venv-newest $(UV) sync --quiet --locked --python $(NEWEST_PYTHON)
	.venv-newest/bin/$(PYTEST) $(CORE) tests/simulation/test_hard_programs.py

# The comparison with peers also needs cc and strace.
bench-setup: $(READY)
	$(INSTALL) bubblewrap postgresql minio chromium temporal gvisor skopeo umoci mmdebstrap
	$(INSTALL) --optional restic
	$(INSTALL).debian_image
	$(UV) sync --quiet --locked --inexact --all-extras --group bench
	@$(BIN)/python -m bootstrap.embeddings

bench-core: bench-setup
	$(BIN)/python -m benchmarks.core

bench: bench-core
	$(BIN)/python -m benchmarks.declaring
	$(BIN)/python -m benchmarks.peers
	$(BIN)/python -m benchmarks.takeover
	$(BIN)/python -m benchmarks.snapshots
	$(BIN)/python -m benchmarks.pause_and_fork
	$(BIN)/python -m benchmarks.sandbox
	$(BIN)/python -m benchmarks.sandbox_service
	$(BIN)/python -m benchmarks.long_runs
	$(BIN)/python -m benchmarks.labels
	$(BIN)/python -m benchmarks.drill
	$(BIN)/python -m benchmarks.fleet
	$(BIN)/python -m benchmarks.many_runs
	$(BIN)/python -m benchmarks.saver
	$(BIN)/python -m benchmarks.memory
	$(BIN)/python -m benchmarks.console

# Long engineering tasks, killed more and more often. QUICK=1 runs one; MODEL=NAME uses a real model.
horizon: $(READY)
	$(INSTALL) bubblewrap
	$(BIN)/python -m benchmarks.horizon $(if $(QUICK),--quick) $(if $(MODEL),--model '$(MODEL)')

# Every test, a million simulated faults, a long task under random stops, a fleet under chaos,
# then drills at every boundary. Power cuts and the chaos need root.
SEED ?= 0
CHAOS_SECONDS ?= 600
soak: test-both test-soak
	$(BIN)/python -m tests.simulation --faults 1000000 --seed $(SEED)
	$(BIN)/python -m soak --seed $(SEED)
	$(BIN)/python -m soak.chaos --seed $(SEED) --seconds $(CHAOS_SECONDS)
	EVERY_BOUNDARY=1 $(BIN)/pytest -v --timeout 3600 tests/drill/test_examples.py tests/drill/test_agent.py \
		tests/examples

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The agent on a real local model. Also needs micromamba and bubblewrap, and 1.3 GB in .smoke/.
smoke: $(READY) .smoke/llama/.ready .smoke/model.gguf
	rm -rf .smoke/run
	$(BIN)/python smoke/run.py .smoke/llama/bin/llama-server .smoke/model.gguf .smoke/run

.smoke/llama/.ready:
	@command -v micromamba >/dev/null || { \
		echo "make smoke gets llama.cpp with micromamba. Install that, then run it again." >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix "$(CURDIR)/$(@D)" \
		--override-channels --channel conda-forge 'llama.cpp>=9222[build=cpu*]'
	touch $@

.smoke/model.gguf: smoke/convert.py smoke/requirements.txt | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) .smoke/convert
	$(UV) pip install --quiet --python .smoke/convert --requirements smoke/requirements.txt
	.smoke/convert/bin/python smoke/convert.py $@
