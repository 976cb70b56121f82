# Each target sets up what it needs in .venv. It takes Python 3.11 or later and a C++17 compiler.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
LAYERS := core distributed suites components platform
NATIVE := $(shell find core/native -type f)
CUDA := $(wildcard core/src/wherry/cuda/_kernels/*.cuh tests/gpu/emulation/*.h)
CORE_INPUTS := $(NATIVE) $(wildcard core/src/wherry/_formulas/*.py) core/CMakeLists.txt core/pyproject.toml

export PATH := $(CURDIR)/$(BIN):$(PATH)

# The sanitizers run on one set of kernels, the best that most machines have.
KERNELS ?= $(if $(filter x86_64,$(shell uname -m)),avx2,neon)
runtime = $(shell $(CXX) -print-file-name=lib$(1).so) $(shell $(CXX) -print-file-name=libstdc++.so)
ADDRESS = LD_PRELOAD="$(call runtime,asan)" ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_allocation_size_mb=1024 \
	UBSAN_OPTIONS=print_stacktrace=1 PYTHONMALLOC=malloc build/sanitize-address/bin/python
THREAD = TSAN_OPTIONS=halt_on_error=1 setarch -R env LD_PRELOAD="$(call runtime,tsan)" build/sanitize-thread/bin/python

.PHONY: install demo test test-all sanitize sanitize-address sanitize-thread dist lint format clean

install: .venv/.core .venv/.distributed .venv/.suites .venv/.components .venv/.platform
	@$(BIN)/python -m compileall -q $(LAYERS:=/src)

demo: install
	$(BIN)/wherry finetune text-classification --model sentence-transformers/all-MiniLM-L6-v2 \
		--train examples/tickets/train.csv --eval examples/tickets/test.csv \
		--epochs 8 --batch-size 16 --lr 3e-4 --output runs/demo
	$(BIN)/wherry predict runs/demo --input examples/tickets/new.jsonl

test: install .venv/.group-test .venv/.group-kernels
	$(BIN)/pytest -n logical --maxprocesses 4
	WHERRY_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -m gpu --emulate-gpu -n logical

# Also takes iproute2, PostgreSQL, Chromium and the right to make namespaces; .ci/run installs them.
test-all: test
	$(BIN)/python -m tests.loopback $(BIN)/pytest -m system

# Takes GCC. PYTEST_ADDOPTS="-k NAME" chooses tests.
sanitize: sanitize-address sanitize-thread

sanitize-address: build/sanitize-address/.core
	$(ADDRESS) -m pytest tests/core --capture=sys -m "not gpu and not unsanitized"

sanitize-thread: build/sanitize-thread/.core
	$(THREAD) -m pytest tests/core/test_threads.py --capture=sys --noconftest

# For each layer a source package, and a wheel that is built from it.
dist: .venv/.pip
	$(PIP) build
	rm -rf dist
	set -e; for layer in $(LAYERS); do $(BIN)/python -m build --outdir dist $$layer; done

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
	rm -rf .venv build dist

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

# An environment with a core of its own, and everything else from .venv.
build/sanitize-address/.core: CHECKS = address,undefined
build/sanitize-thread/.core: CHECKS = thread
build/%/.core: $(CORE_INPUTS) | .venv/.group-build .venv/.core .venv/.group-test
	$(BIN)/python -m venv --without-pip $(@D)
	realpath .venv/lib/*/site-packages > $$(echo $(@D)/lib/*/site-packages)/outer.pth
	$(@D)/bin/python -m pip install --quiet --no-build-isolation --no-deps --ignore-installed --editable core \
		-Cbuild-dir=../$(@D)/cmake -Ccmake.define.WHERRY_SANITIZE=$(CHECKS) -Ccmake.define.WHERRY_KERNELS=$(KERNELS)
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
