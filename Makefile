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

.PHONY: demo test test-sweeps test-coming-defaults test-peers test-models test-notebooks
.PHONY: test-examples test-install test-gpu-compiler test-tpu-compiler
.PHONY: lint benchmark benchmark-accelerators notebooks docs

demo: $(VENV)/has-examples
	$(BIN)/python examples/train_digits.py

test: $(VENV)/has-test
	$(PYTEST) $(TESTS)

test-sweeps: $(VENV)/has-test
	$(PYTEST) tests/sweeps

# The sweep needs no Flax, so it takes the very newest JAX, even one that Flax cannot use yet.
test-coming-defaults: export JAX_REMAT3 = 1
test-coming-defaults: export JAX_CUSTOM_JVP3 = 1
test-coming-defaults: export JAXOPS_TEST_CELLS = few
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
test-install:
	set -e; home=$$(mktemp -d); trap 'rm -rf "$$home"' EXIT; \
	$(PYTHON) -m venv "$$home/env"; \
	"$$home/env/bin/pip" wheel -q --no-deps -w "$$home" $(or $(SOURCE),.); \
	"$$home/env/bin/pip" install -q "$$home"/jaxops-*.whl; \
	ls "$$home"/env/lib/*/site-packages/jaxops/py.typed; \
	cd "$$home"; env/bin/python -m doctest "$(CURDIR)/README.md"

test-gpu-compiler test-tpu-compiler: test-%-compiler:
	$(MAKE) $(ACCELERATORS) .venv-accelerators/has-$*-compiler
	JAX_PLATFORMS=cpu .venv-accelerators/bin/pytest -q tests/accelerators -k $*

lint: $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pyright --pythonpath $(BIN)/python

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

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
