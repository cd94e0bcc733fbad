PYTHON ?= python3
BIN := .venv/bin
# The gpu extra brings CUDA's libraries, which are of use only with an NVIDIA driver.
EXTRAS := dev$(shell nvidia-smi -L >/dev/null 2>&1 && echo ,gpu)

.PHONY: install demo lint test test-slow test-all constraints

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@

demo: install
	$(BIN)/sketchray demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Two processes, each with whole files, since a file's tests may share a cluster.
side_by_side = $(BIN)/pytest -m '$(1)' -n 2 --dist loadfile

test: install
	$(call side_by_side,not slow)

test-slow: install
	$(call side_by_side,slow and not alone)
	$(BIN)/pytest -m alone

test-all: test test-slow

# Pins what .venv holds. Upgrade there first, and run the tests.
constraints:
	$(BIN)/python -m pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt
