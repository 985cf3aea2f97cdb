# Every target needs only Python 3.11 or later, and sets up .venv itself.

PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal -q -ra
# The tests already take every core.
export OPENBLAS_NUM_THREADS = 1
# What runs under Wine beside the arena, four models and the tests of linking and threads.
KERNEL_TESTS ?= tests/ops tests/cpu

.PHONY: demo test test-slow test-arm test-windows lint check clean

# Draws a face mesh into face_mesh.png. `make demo PHOTO=me.jpg` uses your own photo.
demo: .venv/installed
	$(BIN)/python examples/face_mesh.py $(if $(PHOTO),"$(PHOTO)")

test: .venv/installed-test
	$(PYTEST) -m "not slow"

test-slow: .venv/installed-test .venv/installed-export
	$(PYTEST) -m slow

# On Debian or Ubuntu. It unpacks qemu, an arm64 Python and llvm-mca into the user's cache.
test-arm: .venv/installed-test .venv/installed-export
	$(BIN)/python scripts/inner_loops.py
	$(BIN)/python scripts/arm_python.py
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup -q -ra tests/arm/on_qemu.py tests/arm/exports.py

# On Debian or Ubuntu for x86-64, with micromamba. Wine and a Windows Python go into the user's cache.
test-windows: .venv/installed-test .venv/installed-export
	$(BIN)/python -m pytest -q -ra tests/windows/exports.py
	$(BIN)/python scripts/windows_python.py -m pytest -q -ra tests/windows/on_wine.py $(KERNEL_TESTS) \
		tests/llvm tests/runtime --ignore=tests/llvm/test_cache.py -k "not one_section"

lint: .venv/installed-test .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# All that CI runs.
check: test test-slow test-arm test-windows lint

clean:
	rm -rf .venv build dist

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"lanewise needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@ .venv/installed
