# Each target makes what it needs in a virtual environment. None needs root.
PYTHON ?= python3
VENV ?= .venv
ROS_VENV ?= .venv-ros
KILTED_VENV ?= $(ROS_VENV)-kilted
BIN := $(VENV)/bin
UNPACKED := $(VENV)/unpacked
PIP := $(BIN)/python -m pip --disable-pip-version-check
# uv installs ten times as fast as pip, but does not read pip's configuration. If it fails, as behind a mirror, pip takes over.
install = $(BIN)/uv pip install -q --python $(BIN)/python $(1) || $(PIP) install -q --no-compile $(1)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest
# Live tests mostly wait, so there are more workers than cores. A file stays in one worker, and shares its recordings.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(os.cpu_count() + 2, 12))')
PYTEST_IN_PARALLEL = $(PYTEST) -q -n $(WORKERS) --dist loadfile

# Compiling every installed module takes longer than installing it. Python compiles only the modules that get imported,
# and must be allowed to keep the result.
unexport PYTHONDONTWRITEBYTECODE

.DELETE_ON_ERROR:

.PHONY: demo setup test test-slow test-extras test-alone test-all lint docs fuzz bench
.PHONY: extras unpacked ros kilted windows arm mediamtx lab stand-in

demo: $(VENV)/.base
	$(BIN)/truelag demo --force

# The command alone, for the guides.
setup: $(VENV)/.base

# Each test belongs to one of the next four targets. With ARGS, `make test` is one plain run of pytest, on any tests.
ifdef ARGS
test: $(VENV)/.test
	$(PYTEST) $(ARGS)
else
test: $(VENV)/.compiled
	$(PYTEST_IN_PARALLEL) -m 'not (slow or extra or alone)'
endif

# Monte Carlo trials, long recordings, the guides, and other tests that take seconds of CPU each.
SLOW ?= slow
test-slow: $(VENV)/.compiled
	$(PYTEST_IN_PARALLEL) -m '($(SLOW)) and not (extra or alone)'

# Tests that need the simulators, ROS or a system program. Those whose program is missing are skipped, with the reason.
# Run `make windows`, `make arm` and `make mediamtx` first to include the tests that need those.
EXTRA ?= extra
test-extras test-alone: export TRUELAG_ROS_PYTHON ?= $(abspath $(ROS_VENV))/bin/python
test-extras: export TRUELAG_KILTED_PYTHON ?= $(abspath $(KILTED_VENV))/bin/python
test-extras test-alone bench: export PATH := $(PATH):$(abspath $(UNPACKED))/mediamtx/bin
test-extras: extras unpacked ros kilted $(VENV)/.compiled
	$(PYTEST_IN_PARALLEL) -m 'extra and ($(EXTRA)) and not alone'

test-alone: extras ros
	$(PYTEST) -q -m alone

test-all: test test-slow test-extras test-alone

lint: extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Brings the signatures in the reference of commands and of the API up to date.
docs: $(VENV)/.base
	$(BIN)/python docs/refresh.py

fuzz: $(VENV)/.test
	$(call install,atheris)
	$(BIN)/python fuzz/run.py $(ARGS)

BENCHMARKS ?= startup delay_line emulate link timesync loop threads gates detection findings evaluate lab chain scale bags dds_read motion ros dds_live video mjlab_cost prediction training legged
bench: extras ros mediamtx $(UNPACKED)/isaaclab-3.0.0
	@status=0; for name in $(BENCHMARKS); do \
		PYTHONPATH=$(UNPACKED)/isaaclab-3.0.0 $(BIN)/python benchmarks/$$name.py || status=1; echo; \
	done; exit $$status

# torch, the simulators, the browser's driver, the test oracles and the linters.
extras: $(VENV)/.extras

# Packages that cannot be installed beside the others. Their tests put them on the path of a child process.
unpacked: $(addprefix $(UNPACKED)/,isaaclab-2.3.2.post1 isaaclab-3.0.0 lerobot-0.6.1 newton python38 truelag-lcm)

# ROS 2 Jazzy's wheels, in an environment of their own, since they restart every Python that has them.
ros:
	@$(MAKE) --no-print-directory VENV=$(ROS_VENV) $(ROS_VENV)/.ros $(ROS_VENV)/.models

# ROS 2 Kilted, likewise.
kilted:
	@$(MAKE) --no-print-directory VENV=$(KILTED_VENV) $(KILTED_VENV)/.kilted

# Windows' Python, which runs under Wine. It needs Debian's wine and wine64, and micromamba.
windows: $(UNPACKED)/windows/python

# Debian's ARM64 Python. It needs qemu-user, and its tests need g++-aarch64-linux-gnu.
arm: $(UNPACKED)/arm/python

# The RTSP server of the video tests. It needs micromamba, and the tests need Debian's xvfb and ffmpeg.
mediamtx: $(UNPACKED)/mediamtx/bin/mediamtx

# The reference lab of docs/tutorial.md.
lab: ros
	@$(ROS_VENV)/bin/python examples/lab/start.py

# The stand-in for a Unitree robot, of docs/guide-unitree.md. ARGS=--help lists its options.
stand-in: ros
	@$(ROS_VENV)/bin/python examples/unitree/start.py $(ARGS)

# Debian and Ubuntu ship Python without ensurepip. There, the system's pip installs one into the environment, which
# then installs itself again to get its command.
$(VENV)/.venv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "truelag needs Python 3.10 or later: make PYTHON=python3.10")'
	@$(PYTHON) -m venv $(VENV) >/dev/null 2>&1 || { $(PYTHON) -m venv --clear --without-pip $(VENV) \
		&& $(PYTHON) -m pip install -q --ignore-installed --target "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')" pip \
		&& $(PIP) install -q --force-reinstall pip; } \
		|| { echo "This Python has neither venv's pip nor its own. Install python3-venv, or give another: make PYTHON=..."; exit 1; }
	@$(PIP) install -q uv
	@touch $@

$(VENV)/.base: pyproject.toml $(VENV)/.venv
	$(call install,$(PIP_ARGS) -e .)
	@touch $@

$(VENV)/.test: pyproject.toml $(VENV)/.venv
	$(call install,$(PIP_ARGS) -e '.[test]')
	@touch $@ $(VENV)/.base

# Compiles what the tests import, once and on two cores. Otherwise every worker would compile all of it.
# An import that fails here fails again in the tests, with its traceback.
$(VENV)/.compiled: $(VENV)/.test
	@$(BIN)/python -c 'import matplotlib.figure, pandas, scipy.signal' & $(PYTEST) --collect-only >/dev/null; wait
	@touch $@

# torch comes through pip, whose configuration may point to a build for the CPU alone.
$(VENV)/.extras: .ci/extras.txt .ci/extras-no-deps.txt $(VENV)/.test
	$(PIP) download -q --no-deps -d $(VENV)/wheels $$(grep '^torch==' .ci/extras.txt)
	$(call install,--find-links $(VENV)/wheels -r .ci/extras.txt)
	$(call install,--no-deps -r .ci/extras-no-deps.txt)
	@touch $@

$(VENV)/.ros: .ci/ros.txt .ci/extras.txt pyproject.toml $(VENV)/.venv
	$(call install,-r .ci/ros.txt -c .ci/extras.txt -e '.[video]')
	@touch $@

$(VENV)/.kilted: .ci/ros-kilted.txt pyproject.toml $(VENV)/.venv
	$(call install,-r .ci/ros-kilted.txt -e .)
	@touch $@

# The stand-in robot reads the models in mjlab's wheel, and never imports it.
$(VENV)/.models: .ci/extras.txt $(VENV)/.venv
	$(call install,--no-deps $$(grep '^mjlab==' .ci/extras.txt))
	@touch $@

# Isaac Lab's managers and buffers run without the simulator, so its wheels are unpacked with no dependencies.
$(UNPACKED)/isaaclab-%: | $(VENV)/.venv
	$(PIP) install -q --no-deps --no-compile --ignore-requires-python --target $@ isaaclab==$*

# Isaac Lab 3.0's Newton backend, which runs on a CPU without Isaac Sim.
$(UNPACKED)/newton: | $(VENV)/.venv
	$(call install,--no-deps --target $@ newton==1.6.1 newton-usd-schemas==0.6.0 usd-exchange==3.0.1 h5py==3.16.0)

# A release of LeRobot with the asynchronous client that ChunkLine models.
$(UNPACKED)/lerobot-%: | $(VENV)/.venv
	$(PIP) install -q --no-deps --no-compile --ignore-requires-python --target $@ lerobot==$*

# The example plug-in, which only its own tests should find.
$(UNPACKED)/truelag-lcm: $(addprefix examples/truelag-lcm/,pyproject.toml truelag_lcm.py) | $(VENV)/.venv
	rm -rf $@
	$(call install,--target $@ ./examples/truelag-lcm)

$(UNPACKED)/windows/python: .ci/windows.sh .ci/oldest.txt pyproject.toml | $(VENV)/.venv
	UV=$(abspath $(BIN))/uv .ci/windows.sh $(@D)

$(UNPACKED)/arm/python: .ci/arm.sh | $(VENV)/.venv
	.ci/arm.sh $(@D)

$(UNPACKED)/mediamtx/bin/mediamtx: | $(VENV)/.venv
	micromamba create -q -y -p $(abspath $(UNPACKED))/mediamtx -c conda-forge mediamtx

# The libraries of Isaac Gym's day, for Python 3.8.
$(UNPACKED)/python38: | $(VENV)/.venv
	export PIP_IGNORE_REQUIRES_PYTHON=1; $(call install,--no-deps --only-binary :all: --python-version 3.8 \
		--target $@ numpy==1.21.2 torch==1.10.2 typing_extensions==4.12.2)
