# Each target installs what it needs into .venv, and again when the dependencies change.

PYTHON = python3
# Passed on to the target's command: make run ARGS=--port=8080, make test ARGS=tests/schema
ARGS =

BIN = .venv/bin
DEPENDENCIES = pyproject.toml constraints.txt
# Byte-compiling every module is most of an install's time, so Python caches those that it imports.
INSTALL = $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE
ON_EVERY_CORE = --numprocesses=auto --dist=loadfile --no-loadscope-reorder
# The tests whose result can depend on the database or the storage.
STORE_TESTS = $(patsubst %,tests/service/%.py, \
	faults/test_kills faults/test_restarts faults/test_requests faults/test_outages \
	storage/test_database storage/test_migrate datasets/test_routes http/test_idempotency \
	models/test_aliases models/test_cache predictions/test_routes reports/test_routes \
	jobs/test_queue jobs/test_routes jobs/test_train jobs/test_predict jobs/test_evaluate \
	jobs/test_resample monitors/test_upkeep monitors/test_log monitors/test_report \
	models/test_promotion)

.PHONY: run test test-slow test-shared lint surface benchmark constraints
.NOTPARALLEL:

run: .venv/has-runtime
	$(BIN)/woodlot serve $(ARGS)

test: .venv/has-test
	$(BIN)/woodlot compile
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(ON_EVERY_CORE) -m 'not slow' $(ARGS)

# Kills, full disks, Dask clusters and made-up requests.
test-slow: .venv/has-test
	$(BIN)/woodlot compile
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest $(ON_EVERY_CORE) -m slow $(ARGS)

# Needs PostgreSQL and SeaweedFS, which it starts by itself.
test-shared: .venv/has-test
	$(BIN)/woodlot compile
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.shared_stores $(ON_EVERY_CORE) $(or $(ARGS),$(STORE_TESTS))

lint: .venv/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Records additions to the API and the public names. It refuses a breaking change.
surface: .venv/has-runtime
	$(BIN)/python -m tests.released.surface

benchmark: .venv/has-benchmark
	$(BIN)/python -m benchmarks $(ARGS)

# Keeps the pins that still fit. ARGS=--upgrade moves them all.
constraints: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras \
		--no-header --no-annotate --output-file constraints.txt $(ARGS) pyproject.toml

.venv/has-runtime: $(DEPENDENCIES) | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/has-%: $(DEPENDENCIES) | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@ .venv/has-runtime

# pip is the last thing that venv writes, so a half-made environment is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
		echo "Woodlot needs Python 3.11 or newer, and '$(PYTHON) -V' says: $$($(PYTHON) -V 2>&1)"; \
		echo "Name another interpreter, as in: make $(MAKECMDGOALS) PYTHON=python3.12"; \
		exit 1; } >&2
	$(PYTHON) -m venv .venv
