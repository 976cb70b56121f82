# Each target sets up what it needs in .venv. It takes Python 3.11 or later and a C++17 compiler.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
NATIVE := $(shell find core/native -type f)
CUDA := $(wildcard core/src/wherry/cuda/_kernels/*.cuh tests/gpu/emulation/*.h)
CORE_INPUTS := $(NATIVE) $(wildcard core/src/wherry/_formulas/*.py) core/CMakeLists.txt core/pyproject.toml

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test test-all lint format clean

install: .venv/.core .venv/.distributed .venv/.suites .venv/.components .venv/.platform
	@$(BIN)/python -m compileall -q core/src distributed/src suites/src components/src platform/src

demo: install
	$(BIN)/wherry finetune text-classification --model sentence-transformers/all-MiniLM-L6-v2 \
		--train examples/tickets/train.csv --eval examples/tickets/test.csv \
		--epochs 8 --batch-size 16 --lr 3e-4 --output runs/demo
	$(BIN)/wherry predict runs/demo --input examples/tickets/new.jsonl

test: install .venv/.group-test .venv/.group-kernels
	$(BIN)/pytest
	WHERRY_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -m gpu --emulate-gpu -n logical

# Also takes iproute2, PostgreSQL, Chromium and the right to make namespaces; .ci/run installs them.
test-all: test
	$(BIN)/python -m tests.loopback $(BIN)/pytest -m system

lint: install .venv/.group-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(CUDA)
	$(BIN)/lint-imports --no-logo

format: .venv/.group-lint
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format --quiet
	@$(BIN)/clang-format -i $(NATIVE) $(CUDA)

clean:
	rm -rf .venv build

.SECONDARY:

.venv/.pip:
	$(PYTHON) -m venv .venv
	$(PIP) "pip>=25.1"
	@touch $@

.venv/.group-%: pyproject.toml .venv/.pip
	$(PIP) --group $*
	@touch $@

.venv/.core: $(CORE_INPUTS) .venv/.group-build
	@echo "Building the C++ core; the first time takes a minute or two."
	$(PIP) --no-build-isolation --editable core -Cbuild-dir=../build/core -Ccmake.define.WHERRY_EMULATE=ON
	@touch $@

.venv/.distributed: distributed/pyproject.toml | .venv/.core
	$(PIP) --no-build-isolation --editable distributed
	@touch $@

.venv/.suites: suites/pyproject.toml | .venv/.distributed
	$(PIP) --no-build-isolation --editable suites
	@touch $@

.venv/.components: components/pyproject.toml | .venv/.suites
	$(PIP) --no-build-isolation --editable components
	@touch $@

.venv/.platform: platform/pyproject.toml | .venv/.components
	$(PIP) --no-build-isolation --editable platform
	@touch $@
