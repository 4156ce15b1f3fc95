# Each target installs what it needs: system packages as root or through sudo, the rest in .venv.

# The distribution's own, which the packages run on. It starts a third faster than one from pyenv.
PYTHON ?= /usr/bin/python3
VENV := .venv
BIN := $(VENV)/bin
PLAIN := build/plain-venv
PACKAGER := build/packager
LOWEST := build/lowest
RELEASE ?= 1
DIST ?= dist
# How many tests run side by side. The third fills the gaps when one of two waits. Many more would
# disturb each other, since each test's daemon samples every CPU.
WORKERS ?= 3
GUEST_TESTS ?= tests/guests
# What exercises each library: the store's codecs, ELF, capstone, pycxxfilt, the extras, rich, psutil
# and the compiled drain.
LOWEST_TESTS ?= \
	$(patsubst %,tests/unit/test_%.py,archive_formats descriptor_passing dimensions drain format helper \
		job_records packager perf_data released_store report store unwind_decoding unwinder) \
	$(patsubst %,tests/integration/test_%.py,annotate archive cluster demangle elf expansion libraries) \
	$(patsubst %,tests/system/test_%.py,filters scheduler)
NEED := packaging/install-dependencies
CACHED := packaging/with-ccache
# Guests, containers and other users cannot save bytecode, so would compile at every start.
BYTE_COMPILE := $(BIN)/python -m compileall -q core daemon analysis client tests benchmarks
NATIVE := client/launcher.c $(shell find core daemon -name '*.pyx' -o -name '*.pxd' -o -name '*.h')
# With the folders, whose dates tell of a file that was removed.
SOURCES := $(shell find core daemon analysis client -name __pycache__ -prune -o -print)
# Sampling whole CPUs takes root.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=CI)

.PHONY: build bpf demo lint check test test-lowest test-pythons test-guests fuzz bench deb rpm clean

build: $(VENV)/built

$(VENV)/built: pyproject.toml setup.py $(NATIVE)
	$(NEED) build
	test -x $(BIN)/pip || "$$($(NEED) --find-python $(PYTHON))" -m venv $(VENV)
	$(CACHED) $(BIN)/pip install --quiet --editable .
	@# Now, or sudo would make folders for bytecode that the clone's owner could not remove.
	@$(BYTE_COMPILE)
	touch $@

$(VENV)/tools: $(VENV)/built
	$(NEED) test
	$(CACHED) $(BIN)/pip install --quiet --editable '.[cluster,dev,packager,systemd]'
	touch $@

# The object is committed, so only a change to its sources calls for this.
bpf:
	$(NEED) test
	daemon/opcollect/bpf/compile

demo: build
	$(AS_ROOT) examples/demo $(BIN)/opctl

lint: $(VENV)/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

check: lint
	$(BIN)/pytest -n $(WORKERS) tests/unit $(PYTEST_ARGS)

test: lint
	$(NEED) test
	packaging/install-pythons 3.8 3.15
	@$(BYTE_COMPILE)
	$(AS_ROOT) $(BIN)/pytest -n $(WORKERS) $(PYTEST_ARGS)

$(LOWEST)/ready: $(VENV)/tools packaging/prepare-lowest packaging/lowest-versions $(SOURCES)
	$(CACHED) packaging/prepare-lowest $(BIN)/python $(LOWEST)
	touch $@

# With the lowest version that pyproject.toml allows of each library and build requirement.
test-lowest: $(LOWEST)/ready
	$(NEED) test
	$(AS_ROOT) $(LOWEST)/venv/bin/pytest -n $(WORKERS) $(LOWEST_TESTS) $(PYTEST_ARGS)

# Every CPython that is here or that conda-forge has. `make test` takes the oldest and the newest.
test-pythons: $(VENV)/tools
	$(NEED) test
	packaging/install-pythons 3.7 3.8 3.9 3.10 3.11 3.12 3.13 3.14 3.15 3.13t 3.14t 3.15t
	$(AS_ROOT) $(BIN)/pytest -n $(WORKERS) --dist load --all-pythons \
		tests/system/test_python.py tests/integration/test_python_layouts.py $(PYTEST_ARGS)

# Needs no root. What it fetches is cached in build/guests. An emulator keeps a whole core busy.
test-guests: WORKERS = 2
test-guests: $(VENV)/tools
	$(NEED) guests
	@$(BYTE_COMPILE)
	$(BIN)/pytest -n $(WORKERS) --dist loadgroup $(GUEST_TESTS) $(PYTEST_ARGS)

# For minutes, with the extensions under AddressSanitizer. `make test` has a quick seeded pass.
fuzz: $(VENV)/tools
	$(NEED) test
	$(NEED) fuzz
	$(CACHED) $(BIN)/pip install --quiet --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(FUZZ_ARGS)

# On a plain installation: an editable one slows every Python start, which would flatter ratios.
bench: build
	$(NEED) test
	test -x $(PLAIN)/bin/pip || $(BIN)/python -m venv $(PLAIN)
	$(NEED) bench
	packaging/install-pythons 3.8 3.15
	$(CACHED) $(PLAIN)/bin/pip install --quiet . playwright py-spy pytest "mkl; platform_machine == 'x86_64'"
	$(AS_ROOT) $(PLAIN)/bin/python -m benchmarks $(BENCH_ARGS)

$(PACKAGER)/ready: pyproject.toml setup.py packaging/prepare-packager $(SOURCES)
	$(NEED) build
	$(NEED) wheels
	$(CACHED) packaging/prepare-packager $(PACKAGER)
	touch $@

# For the distribution, and the architecture, of this machine.
deb rpm: $(PACKAGER)/ready
	$(NEED) $@
	PYTHONPATH=packaging $(PACKAGER)/venv/bin/python -m packager $@ \
		--wheels $(PACKAGER)/wheels --release '$(RELEASE)' --output '$(DIST)'

clean:
	rm -rf $(VENV) build dist .*_cache .hypothesis
	find core daemon analysis client -name '*.so' -delete -o -name '*.egg-info' -prune -exec rm -r {} +
