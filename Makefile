# Each target makes what it needs in a virtual environment. None needs root.
PYTHON ?= python3
VENV ?= .venv
ROS_VENV ?= .venv-ros
BIN := $(VENV)/bin
UNPACKED := $(VENV)/unpacked
PIP := $(BIN)/python -m pip --disable-pip-version-check
INSTALL ?= $(PIP) install -q
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest
# Live tests mostly wait, so there are more workers than cores. A file stays in one worker, and shares its recordings.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count() + 2, 12))')
PYTEST_IN_PARALLEL = $(PYTEST) -q -n $(WORKERS) --dist loadfile

# Compiling every installed module takes longer than installing it. For the large environments, Python compiles only
# the modules that get imported, and must be allowed to keep the result.
unexport PYTHONDONTWRITEBYTECODE

# Runs the tests that a marker expression selects: most in parallel, and then those marked `alone` one at a time.
# pytest exits with 5 if there are none of the second kind.
define run_tests
$(PYTEST_IN_PARALLEL) -m '$(1) and not alone'
$(PYTEST) -q -m '$(1) and alone' || [ $$? = 5 ]
endef

.PHONY: demo setup test test-quick test-extras lint docs fuzz bench extras unpacked ros lab

demo: $(VENV)/.base
	$(BIN)/truelag demo --force

# The command alone, for the guides.
setup: $(VENV)/.base

# The tests that need nothing more than the package. With ARGS, one plain run of pytest, which may select any test.
ifdef ARGS
test: $(VENV)/.test
	$(PYTEST) $(ARGS)
else
test: $(VENV)/.compiled
	$(call run_tests,not extra)
endif

# `make test` without its slow and serial tests.
test-quick: $(VENV)/.compiled
	$(PYTEST_IN_PARALLEL) -m 'not extra and not alone and not slow'

# The tests that `make test` leaves out. Those that need a missing system program are skipped, with the reason.
test-extras: export TRUELAG_ROS_PYTHON ?= $(abspath $(ROS_VENV))/bin/python
test-extras: extras unpacked ros $(VENV)/.compiled
	$(call run_tests,extra)

lint: extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Brings the signatures in the reference of commands and of the API up to date.
docs: $(VENV)/.base
	$(BIN)/python docs/refresh.py

fuzz: $(VENV)/.test
	$(INSTALL) atheris
	$(BIN)/python fuzz/run.py $(ARGS)

BENCHMARKS ?= startup delay_line emulate link timesync loop gates findings lab chain scale bags motion ros mjlab_cost prediction training
bench: extras ros $(UNPACKED)/isaaclab-3.0.0
	@status=0; for name in $(BENCHMARKS); do \
		PYTHONPATH=$(UNPACKED)/isaaclab-3.0.0 $(BIN)/python benchmarks/$$name.py || status=1; echo; \
	done; exit $$status

# torch, the simulators, the browser's driver, the test oracles and the linters.
extras: $(VENV)/.extras

# Packages that cannot be installed beside the others. Their tests put them on the path of a child process.
unpacked: $(addprefix $(UNPACKED)/,isaaclab-2.3.2.post1 isaaclab-3.0.0 python38)

# ROS 2 Jazzy's wheels, in an environment of their own, since they restart every Python that has them.
ros:
	@$(MAKE) --no-print-directory VENV=$(ROS_VENV) $(ROS_VENV)/.ros

# The reference lab of docs/tutorial.md.
lab: ros
	@$(ROS_VENV)/bin/python examples/lab/start.py

# Debian and Ubuntu ship Python without ensurepip. There, the system's pip installs one into the environment.
$(VENV)/.venv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "truelag needs Python 3.10 or later: make PYTHON=python3.10")'
	@$(PYTHON) -m venv $(VENV) >/dev/null 2>&1 || { $(PYTHON) -m venv --clear --without-pip $(VENV) \
		&& $(PYTHON) -m pip install -q --ignore-installed --target "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')" pip; } \
		|| { echo "This Python has neither venv's pip nor its own. Install python3-venv, or give another: make PYTHON=..."; exit 1; }
	@touch $@

$(VENV)/.base: pyproject.toml $(VENV)/.venv
	$(INSTALL) $(PIP_ARGS) -e .
	@touch $@

$(VENV)/.test: pyproject.toml $(VENV)/.venv
	$(INSTALL) --no-compile $(PIP_ARGS) -e '.[test]'
	@touch $@ $(VENV)/.base

# Compiles what the tests import, once and on two cores. Otherwise every worker would compile all of it.
# An import that fails here fails again in the tests, with its traceback.
$(VENV)/.compiled: $(VENV)/.test
	@$(BIN)/python -c 'import matplotlib.figure, pandas, scipy.signal' & $(PYTEST) --collect-only >/dev/null; wait
	@touch $@

$(VENV)/.extras: .ci/extras.txt $(VENV)/.test
	$(INSTALL) --no-compile -r .ci/extras.txt
	@touch $@

$(VENV)/.ros: .ci/ros.txt pyproject.toml $(VENV)/.venv
	$(INSTALL) --no-compile -r .ci/ros.txt -e .
	@touch $@

# Isaac Lab's managers and buffers run without the simulator, so its wheels are unpacked with no dependencies.
$(UNPACKED)/isaaclab-%: | $(VENV)/.venv
	$(PIP) install -q --no-deps --no-compile --ignore-requires-python --target $@ isaaclab==$*

# The libraries of Isaac Gym's day, for Python 3.8.
$(UNPACKED)/python38: | $(VENV)/.venv
	PIP_IGNORE_REQUIRES_PYTHON=1 $(INSTALL) --no-deps --no-compile --only-binary :all: --python-version 3.8 \
		--target $@ numpy==1.21.2 torch==1.10.2 typing_extensions==4.12.2
