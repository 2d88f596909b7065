PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: setup demo test test-e2e test-slow lint docs reference constraints

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rescind needs Python 3.11 or later. Try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q domain algorithms backends reports service tasks flows web cli
	touch $@

demo: $(READY)
	$(BIN)/rescind demo

test: $(READY)
	$(PYTEST) --ignore tests/e2e --ignore tests/releases

# A missing browser or server program fails here, and does not skip.
test-e2e: $(READY)
	RESCIND_REQUIRE_PROGRAMS=1 $(PYTEST) -m "not slow" tests/e2e tests/releases

test-slow: $(READY)
	RESCIND_REQUIRE_PROGRAMS=1 $(PYTEST) -m slow tests/e2e

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

docs: $(READY)
	$(BIN)/mkdocs build --strict --site-dir build/site

reference: $(READY)
	$(BIN)/python infra/write_reference.py

# Records the installed versions as the tested ones.
constraints:
	$(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable --exclude pip --exclude setuptools > constraints.txt
