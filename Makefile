# Every target sets up what it needs in .venv. All that it takes is Python 3.11 or later.
PYTHON ?= python3
EXTRAS ?= dev
BIN := .venv/bin
PIP := $(BIN)/python -m pip install -qq --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test check docs serve-docs bench kills failovers soak fuzz conformance local-model coding-agents schema

demo: .venv/base
	@$(BIN)/sayso demo

test: .venv/dev
	$(BIN)/python -m pytest --numprocesses auto --quiet

check: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin --cache-dir .mypy_cache/darwin
	$(BIN)/lint-imports

docs: .venv/docs
	$(BIN)/python docs/gather.py
	$(BIN)/zensical build --clean --strict

serve-docs: docs
	$(BIN)/zensical serve

bench: .venv/dev
	$(BIN)/python -m benchmarks $(if $(WRITE),--write) $(ONLY)

kills soak fuzz conformance local-model coding-agents: .venv/dev
	$(BIN)/python -m benchmarks.$(subst -,_,$@)

failovers: .venv/dev
	$(BIN)/python -m benchmarks.fleet

schema: .venv/dev
	$(BIN)/python -m tests.drafting.make_schema

.venv/base: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/docs: .venv/base
	$(PIP) --editable '.[docs]'
	touch $@

.venv/dev: .venv/base
	$(PIP) --editable '.[$(EXTRAS)]'
	touch $@
