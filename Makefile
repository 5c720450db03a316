# Every target sets up what it needs in $(VENV). For another interpreter:
#   make test PYTHON=python3.12 VENV=.venv-3.12
PYTHON ?= python3
VENV ?= .venv
OLDEST ?= .venv-oldest
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
# The tests start many interpreters, which are several times slower without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE
CORE := $(shell find guardcache/core -name '*.pyx' -o -name '*.pxd' -o -name '*.h')
STUBS := $(shell find guardcache/core -name '*.pyi')

.PHONY: build frameworks demo test test-all test-versions test-oldest test-language fuzz
.PHONY: sanitize soak lint bench bench-peers bench-bars clean

.NOTPARALLEL:

build: $(VENV)/.built

frameworks: build $(VENV)/.group-frameworks
	$(BIN)/python -c "import jax, numba, paddle, torch"

demo: build
	$(BIN)/python examples/demo.py

test: build
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile

test-all: frameworks test test-versions

test-versions: $(VENV)/.group-test
	$(BIN)/python .ci/matrix.py --others

# The oldest frameworks that pyproject.toml allows, in an environment of their own.
test-oldest:
	$(MAKE) VENV=$(OLDEST) $(OLDEST)/.group-oldest build
	$(OLDEST)/bin/python -m pytest -q tests/frameworks tests/backends

test-language: build
	$(BIN)/python -m tests.language

fuzz: build
	$(BIN)/python -m tests.fuzz schemas 0:1000000
	$(BIN)/python -m tests.fuzz saved 0:50000
	$(BIN)/python -m tests.fuzz profiles 0:20000
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz numpy 0:100000
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz handlers 0:20000
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz library 0:2000
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz loops 0:20000
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz numeric 0:10000
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m tests.fuzz native 0:2000

sanitize: $(VENV)/.group-test
	.ci/sanitize

soak: build
	GUARDCACHE_SOAK=1 $(BIN)/python -m pytest -q -rP tests/memory/test_flatness.py

lint: build $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(filter-out %.h,$(CORE)) tests/core/extension/*.pyx
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --allowlist .ci/stubtest-allowlist \
		$(subst /,.,$(basename $(STUBS)))

bench: build
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q bench --ignore bench/peers

bench-peers: build $(VENV)/.group-frameworks
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q bench

bench-bars: build $(VENV)/.group-frameworks
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q bench --bars

clean:
	rm -rf build .venv* *.egg-info $(shell find guardcache -name '*.so')

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q "pip>=25.1"
	touch $@

$(VENV)/.group-%: pyproject.toml $(VENV)/.created
	$(BIN)/python -m pip install -q --no-compile --group $*
	touch $@

$(VENV)/.built: setup.py $(CORE) $(VENV)/.group-test
	$(BIN)/python -m pip install -q --no-build-isolation --editable .
	touch $@
