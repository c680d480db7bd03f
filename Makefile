PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# A free-threaded Python has no stable ABI, and names the extension after itself.
SUFFIX := $(shell $(PYTHON) -c 'from sysconfig import get_config_var as v; print(v("EXT_SUFFIX") if v("Py_GIL_DISABLED") else ".abi3.so")')
EXTENSION := perfev/_native/_ffi$(SUFFIX)
NATIVE := $(wildcard perfev/_native/*.[ch] perfev/_native/agent/*.[ch]) perfev/_build.py setup.py
# The default mode adds an import hook, which triples the time that each Python takes to start.
EDITABLE := --config-settings editable_mode=compat --editable

.PHONY: demo test lint bench docs pictures stress fuzz test-vm test-dist test-release kernel-source dev clean

demo: $(EXTENSION)
	$(BIN)/python examples/page_map.py

# Hundreds of tests start a Python, which must neither compile perfev anew nor have NumPy start threads that spin.
test: dev
	$(BIN)/python -m compileall -q perfev tests/support
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CC) -std=gnu11 -O2 -Wall -Wextra -Werror -D_GNU_SOURCE -DPy_LIMITED_API=0x030A0000 -shared -fPIC -o /dev/null \
		-I"$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" perfev/_native/*.c perfev/_native/agent/*.c

bench: dev
	$(BIN)/python -m benchmarks $(ARGS)

docs: dev
	$(BIN)/sphinx-build -q -W --keep-going -b html docs build/docs

pictures: dev
	$(BIN)/python docs/pictures/make.py

stress: dev
	PERFEV_STRESS=1 $(BIN)/python -m pytest --timeout=1800 -rP tests/stress $(ARGS)

fuzz: dev
	$(BIN)/python -m pip install --quiet atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

test-dist: dev
	$(BIN)/python -m pip install --quiet abi3audit auditwheel build patchelf
	$(BIN)/python -m tests.dist $(ARGS)

test-release: dev
	$(BIN)/python -m pytest tests/release $(ARGS)

test-vm: dev
	$(BIN)/python -m tests.vm $(ARGS)

kernel-source: dev
	$(BIN)/python -c 'from tests.vm.simpmu import kernel; print(kernel.source())'

dev: $(VENV)/dev-installed $(EXTENSION)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet "setuptools>=77" $(EDITABLE) .
	touch $@

$(VENV)/dev-installed: $(VENV)/installed
	$(BIN)/python -m pip install --quiet $(EDITABLE) ".[dev]"
	touch $@

$(EXTENSION): $(NATIVE) | $(VENV)/installed
	$(BIN)/python setup.py --quiet build_ext --inplace --force

clean:
	rm -rf $(VENV) build dist *.egg-info perfev/_native/*.so
