# Each target installs what it needs into a local virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# On a GPU, leave memory for other test workers and for PyTorch.
export XLA_PYTHON_CLIENT_PREALLOCATE = false

.PHONY: demo test test-peers test-models test-notebooks test-install lint benchmark notebooks docs

demo: $(VENV)/has-examples
	$(BIN)/python examples/train_digits.py

test: $(VENV)/has-test
	$(BIN)/pytest -q -n auto

test-peers: $(VENV)/has-test $(VENV)/has-benchmarks
	$(BIN)/pytest -q -n auto tests/peers/*.py

test-models: $(VENV)/has-test $(VENV)/has-peers $(VENV)/has-models
	$(BIN)/pytest -q tests/models/*.py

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

lint: $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark: $(VENV)/has-benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

notebooks: $(VENV)/has-notebooks
	$(BIN)/jupyter lab notebooks

docs: $(VENV)/has-docs
	$(BIN)/mkdocs build --strict

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
