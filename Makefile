PYTHON ?= python3
BIN := .venv/bin
UV := $(shell uv --version >/dev/null 2>&1 && command -v uv || echo $(BIN)/uv)
# Four workers on two cores, since the browser and the processes under test spend much of their time waiting.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 4 --dist loadgroup --no-loadscope-reorder

# Tests publish with these releases and rerun with the locked ones.
OTHER_DUCKDB := 2.0.0
OTHER_PANDAS := 2.3.3

.PHONY: install bytecode demo test quick lint bench reference lock oldest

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

.venv/wheels: | .venv/installed
	$(UV) tool run --quiet --python $(BIN)/python pip download --quiet --no-deps --only-binary :all: --dest $@.new \
		duckdb==$(OTHER_DUCKDB) pandas==$(OTHER_PANDAS)
	mv $@.new $@

.venv/duckdb-$(OTHER_DUCKDB): | .venv/wheels
	$(UV) pip install --quiet --python $(BIN)/python --no-deps --target $@.new .venv/wheels/duckdb-*.whl
	mv $@.new $@

# dbt has an environment of its own, so that its pins never meet ours.
.venv/dbt/installed: requirements-dbt.lock | .venv/installed
	$(UV) venv --quiet --clear --python $(BIN)/python .venv/dbt
	$(UV) pip install --quiet --python .venv/dbt --compile-bytecode --requirement requirements-dbt.lock
	touch $@

# With PYTHONDONTWRITEBYTECODE set, every process under test would compile each edited file again.
bytecode: install .venv/dbt/installed .venv/wheels .venv/duckdb-$(OTHER_DUCKDB)
	@$(BIN)/python -m compileall -q replay_pipeline

demo: install
	$(BIN)/replay demo

test: bytecode
	$(PYTEST) $(ARGS)

quick: bytecode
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
		--editable ".[alerts,databases,delta,s3,dask,postgres-instance]"
	$(UV) pip install --quiet --python $(OLD) --constraint requirements.lock hatchling openpyxl playwright pytest-xdist xlwt
	cd $(OLD) && bin/replay demo
	$(subst $(BIN),$(OLD)/bin,$(PYTEST)) $(or $(ARGS),-m "not slow")

bench: install
	$(BIN)/python benchmarks/run.py $(ARGS)

reference: install
	$(BIN)/python -m replay_pipeline_tests.cli.reference

lock:
	$(UV) pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file requirements.lock
	# A dependency of dbt-core 1.12 downloads a program while it installs.
	printf 'dbt-core>=1.11,<1.12\ndbt-duckdb\n' | $(UV) pip compile --quiet --universal --python-version 3.11 \
		--no-header --no-annotate - --output-file requirements-dbt.lock
