# Each target sets up .venv itself. It needs Python 3.11 or later: make demo PYTHON=python3.12
PYTHON ?= python3
BIN := .venv/bin
# A pair of releases that is known to work together.
TORCH := torch==2.14.1 torchvision==0.29.1

.PHONY: install demo test lint bench wheels containers faults soak
install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/defend demo

test: install
	$(BIN)/pytest -n 2 --dist loadfile --ignore tests/containers

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

# All that the images install, for a build without a network. Their Python is 3.11.
wheels: install
	$(BIN)/pip download --quiet --dest docker/wheels --python-version 3.11 --only-binary :all: \
		$(TORCH) hatchling uv '.[server]'

# These run docker/compose.yaml on a Docker engine: see docs/containers.md.
containers: install
	.ci/containers test_testbed.py

faults: install
	.ci/containers test_faults.py

soak: install
	.ci/containers test_soak.py
