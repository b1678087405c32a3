# Each target installs what it needs into a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest -q -n auto
# The TPU and GPU compilers have an environment of their own, which needs Python 3.12.
ACCELERATORS = VENV=.venv-accelerators PYTHON=python3.12
COMPILERS ?= tpu gpu
# On a GPU, leave memory for other test workers and for PyTorch.
export XLA_PYTHON_CLIENT_PREALLOCATE = false
# Without this, libtpu asks a cloud metadata server what machine it is on.
export TPU_SKIP_MDS_QUERY = 1
# The compiler frees and takes memory all the time, and glibc would give it back to Linux each time.
# Only the tests get this, since it would change what `benchmarks --page-faults` measures.
test hunt: export MALLOC_TOP_PAD_ = 100000000
test-%: export MALLOC_TOP_PAD_ = 100000000
NATIVE = jaxops/_kernels/methods/native
XLA_HEADERS = $$($(BIN)/python -c 'import jaxlib; print(*jaxlib.__path__)')/include

.PHONY: demo kernels test test-wide hunt test-kernels test-sweeps test-coming-defaults test-peers test-models test-notebooks
.PHONY: test-examples test-install test-gpu-compiler test-tpu-compiler
.PHONY: lint benchmark benchmark-accelerators notebooks docs

demo: $(VENV)/has-examples
	$(BIN)/python examples/train_digits.py

# Installing builds them. An edit to their source installs again.
kernels: $(VENV)/has-test

test: $(VENV)/has-test
	$(PYTEST) $(or $(TESTS),-m "not wide")

test-wide: $(VENV)/has-test
	$(PYTEST) -m wide

hunt: $(VENV)/has-hunt
	PYTHONPATH=tests $(BIN)/python -m hunt $(ARGS)

# A copy of the package is built with the sanitisers, and with a fast math that the build must undo,
# for each instruction set that this processor can run. Its source also goes through other compilers.
# To record a stack for each of XLA's own allocations would take most of the time, so an error shows
# only where it happened.
test-kernels: $(VENV)/has-test
	for compiler in clang++ aarch64-linux-gnu-g++; do \
	  $$compiler -std=c++17 -Wall -Wextra -Wno-psabi -Werror -isystem $(XLA_HEADERS) \
	    -c -o /dev/null $(NATIVE)/src/handler.cc || exit; \
	done
	set -e; home=$$(mktemp -d); trap 'rm -rf "$$home"' EXIT; \
	builds=$$($(BIN)/python -c 'from $(subst /,.,$(NATIVE)) import library; print(*library.builds())'); \
	cp -r jaxops tests conftest.py hatch_build.py pyproject.toml "$$home"; bin=$(abspath $(BIN)); cd "$$home"; \
	CXX=g++ CXXFLAGS="-O0 -ffast-math -Werror -fsanitize=address,undefined -fno-sanitize-recover=all" \
	  $$bin/python hatch_build.py $$builds; \
	export LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)"; \
	export ASAN_OPTIONS=detect_leaks=0:malloc_context_size=0; \
	$$bin/python -m pytest -q --capture=sys tests/test_native.py tests/test_long_series.py -k "not cpu and not gpu"

test-sweeps: $(VENV)/has-test
	$(PYTEST) tests/sweeps

# The sweep needs no Flax, so it takes the very newest JAX, even one that Flax cannot use yet.
test-coming-defaults: export JAX_REMAT3 = 1
test-coming-defaults: export JAX_CUSTOM_JVP3 = 1
test-coming-defaults: export JAXOPS_TEST_CELLS ?= 0
test-coming-defaults: $(VENV)/has-test
	$(PYTEST) tests/test_summary.py
	python3.12 -m venv .venv-newest
	.venv-newest/bin/pip install -q --upgrade jax pytest pytest-xdist hypothesis
	.venv-newest/bin/pytest -q -n auto tests/sweeps/test_transformations.py

test-examples: $(VENV)/has-test $(VENV)/has-examples
	$(BIN)/pytest -q tests/examples

test-peers: $(VENV)/has-test $(VENV)/has-porting
	$(PYTEST) tests/peers

test-models: $(VENV)/has-test $(VENV)/has-peers $(VENV)/has-models
	$(BIN)/pytest -q tests/models

test-notebooks: $(VENV)/has-notebooks
	$(BIN)/jupyter execute notebooks/*.ipynb

# Install SOURCE (by default a new wheel) outside the checkout, and run the README's examples.
# The wheel has the compiled kernels, and one that is built without a compiler still works.
test-install:
	set -e; home=$$(mktemp -d); trap 'rm -rf "$$home"' EXIT; \
	$(PYTHON) -m venv "$$home/env"; \
	CXXFLAGS=-Werror "$$home/env/bin/pip" wheel -q --no-deps -w "$$home" $(or $(SOURCE),.); \
	"$$home/env/bin/pip" install -q "$$home"/jaxops-*.whl; \
	ls "$$home"/env/lib/*/site-packages/jaxops/py.typed; \
	(cd "$$home"; env/bin/python -m doctest "$(CURDIR)/README.md"; \
	  env/bin/python -c 'import jaxops; assert jaxops.has_native_kernels()'); \
	CXX=no-compiler "$$home/env/bin/pip" install -q --no-deps --force-reinstall --no-cache-dir $(or $(SOURCE),.); \
	cd "$$home"; env/bin/python -c \
	  'import jaxops; assert not jaxops.has_native_kernels() and jaxops.reduce_var([1, 3] * 32) == 1'

test-gpu-compiler test-tpu-compiler: test-%-compiler:
	$(MAKE) $(ACCELERATORS) .venv-accelerators/has-$*-compiler
	JAX_PLATFORMS=cpu .venv-accelerators/bin/pytest -q tests/accelerators -k $*

lint: $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/clang-format --dry-run --Werror $(NATIVE)/src/*
	$(BIN)/clang-tidy --quiet $(NATIVE)/src/handler.cc -- -std=c++17 -isystem $(XLA_HEADERS)

benchmark: $(VENV)/has-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

benchmark-accelerators:
	$(MAKE) $(ACCELERATORS) $(COMPILERS:%=.venv-accelerators/has-%-compiler)
	.venv-accelerators/bin/python -m benchmarks.accelerators --targets $(COMPILERS) $(ARGS)

notebooks: $(VENV)/has-notebooks
	$(BIN)/jupyter lab notebooks

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml $(wildcard $(NATIVE)/src/*) | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
