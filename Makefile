PYTHON ?= python3
BIN := .venv/bin
BENCH := .venv-bench/bin

.PHONY: demo test lint bench planted findings

demo: .venv/ready
	$(BIN)/headsmith find EleutherAI/pythia-70m

test: lint
	$(BIN)/pytest

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/ready
	$(BENCH)/python -m bench $(ONLY)

planted: .venv/ready
	$(BIN)/python -m bench.planted

findings: .venv/ready
	$(BIN)/python -m bench.findings

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# TransformerLens needs an older transformers, so both sides of the benchmark run on that one.
.venv-bench/ready: pyproject.toml bench/requirements.txt
	$(PYTHON) -m venv .venv-bench
	$(BENCH)/pip install --quiet --requirement bench/requirements.txt --editable .
	touch $@
