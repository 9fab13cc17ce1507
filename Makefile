# Every target sets up what it needs in .venv. Only Python 3.11 or later is assumed.
PYTHON ?= python3
VENV ?= .venv
A ?= v8.6
B ?= v9.1

BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.lock
export ORT_DISABLE_TELEMETRY := 1
export A B CASES

.PHONY: compare nightly bytecode test test-all lint bench lock setup clean

# CASES is one path, spaces and all, or else several names, globs or paths. FLAGS goes to sdkdiff as it is.
compare: $(VENV)/.installed
	@set -f --; if [ -e "$$CASES" ]; then set -- --cases "$$CASES"; \
	else for item in $$CASES; do set -- "$$@" --cases "$$item"; done; fi; \
	$(BIN)/sdkdiff compare "$$A" "$$B" "$$@" $(FLAGS)

nightly: $(VENV)/.installed-dev
	$(BIN)/tox run -- $(FLAGS)

# With PYTHONDONTWRITEBYTECODE, every process of every test would compile the files edited since the install.
bytecode: $(VENV)/.installed-dev
	@$(BIN)/python -m compileall -q harness

test: bytecode
	$(BIN)/pytest --numprocesses auto --dist worksteal -m "not slow" $(FLAGS)

test-all: bytecode
	$(BIN)/pytest --numprocesses auto --dist worksteal $(FLAGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(FLAGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock

setup: $(VENV)/.installed

clean:
	rm -rf $(VENV) .tox .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sdkdiff needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Setting up $(VENV) ..."
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock uv

$(VENV)/.installed: pyproject.toml requirements.lock | $(BIN)/uv
	@$(INSTALL) --editable .
	@$(BIN)/python -m compileall -q harness
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	@$(INSTALL) --editable '.[dev]'
	@touch $@
