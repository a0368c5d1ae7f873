PYTHON ?= python3
BIN := .venv/bin
BENCH := .venv-bench/bin

.PHONY: demo test lint browser bench planted findings families

demo: .venv/ready
	$(BIN)/headsmith find EleutherAI/pythia-70m --save demo/pythia-70m.json --html demo/pythia-70m.html --force

test: lint browser
	$(BIN)/pytest

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The page is tested in the Chromium and Firefox on PATH. With none, take the system's.
browser: .venv/ready
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
	  || { [ "$$(id -u)" = 0 ] && command -v apt-get && apt-get update -qq && apt-get install -y -qq chromium; } \
	  || $(BIN)/playwright install chromium
	@command -v firefox || command -v firefox-esr \
	  || { [ "$$(id -u)" = 0 ] && command -v apt-get && apt-get update -qq && apt-get install -y -qq firefox-esr; } \
	  || { echo "The tests need Firefox on PATH."; exit 1; }

bench: .venv-bench/ready
	$(BENCH)/python -m bench $(ONLY)

planted: .venv/ready
	$(BIN)/python -m bench.planted 1000 100

families: .venv/ready
	$(BIN)/python tests/every_family.py

findings: .venv/ready
	$(BIN)/python -m bench.findings

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Both sides of the benchmark run on the transformers that TransformerLens allows.
.venv-bench/ready: pyproject.toml bench/requirements.txt
	$(PYTHON) -m venv .venv-bench
	$(BENCH)/pip install --quiet --requirement bench/requirements.txt --editable .
	touch $@
