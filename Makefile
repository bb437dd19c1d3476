PYTHON ?= python3
BIN := .venv/bin
UV := $(shell uv --version >/dev/null 2>&1 && command -v uv || echo $(BIN)/uv)
# One worker more than two cores, since the browser and the processes under test spend much of their time waiting.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist worksteal

.PHONY: install demo test quick lint bench reference lock oldest

install: .venv/installed

.venv/installed: requirements.lock pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(UV) || $(BIN)/python -m pip install --quiet uv
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --requirement requirements.lock
	$(UV) pip install --quiet --python $(BIN)/python --no-deps --editable .
	$(BIN)/python -m compileall -q replay_pipeline
	@command -v faketime >/dev/null || (apt-get update -qq && apt-get install -y -qq faketime) >/dev/null 2>&1 \
		|| echo "For 'replay probe -- COMMAND', install faketime: sudo apt-get install faketime, or brew install libfaketime"
	touch $@

demo: install
	$(BIN)/replay demo

test: install
	$(PYTEST) $(ARGS)

quick: install
	$(PYTEST) -m "not slow" $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The demo and the tests on the lowest version that pyproject.toml allows of each direct dependency.
oldest: OLD := .venv/oldest
oldest: install
	$(UV) venv --quiet --clear --python 3.11 $(OLD)
	$(UV) pip install --python $(OLD) --compile-bytecode --resolution lowest-direct \
		--editable ".[databases,s3,dask,postgres-instance]"
	$(UV) pip install --quiet --python $(OLD) --constraint requirements.lock hatchling openpyxl playwright pytest-xdist
	cd $(OLD) && bin/replay demo
	$(subst $(BIN),$(OLD)/bin,$(PYTEST)) $(or $(ARGS),-m "not slow")

bench: install
	$(BIN)/python benchmarks/run.py $(ARGS)

reference: install
	$(BIN)/python -m replay_pipeline_tests.cli.reference

lock:
	$(UV) pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock
