# Each target makes what it needs in a virtual environment. None needs root.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
# An installed package has its bytecode. Under PYTHONDONTWRITEBYTECODE a clone has none, and commands start twice as slowly.
COMPILE := $(BIN)/python -m compileall -q truelag

.PHONY: demo setup test lint docs fuzz bench extras ros lab

demo: $(VENV)/.base
	$(BIN)/truelag demo --force

# The command alone, for the guides.
setup: $(VENV)/.base

test: $(VENV)/.test
	@$(COMPILE)
	$(BIN)/python -m pytest $(ARGS)

lint: extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Brings the signatures in the reference of commands and of the API up to date.
docs: $(VENV)/.base
	$(BIN)/python docs/refresh.py

fuzz: $(VENV)/.test
	$(PIP) install -q atheris
	$(BIN)/python fuzz/run.py $(ARGS)

BENCHMARKS ?= startup delay_line emulate link timesync loop gates findings lab chain scale bags motion ros mjlab_cost prediction training
bench: $(VENV)/.peers ros
	@$(COMPILE)
	@status=0; for name in $(BENCHMARKS); do \
		PYTHONPATH=$(VENV)/peers $(BIN)/python benchmarks/$$name.py || status=1; echo; \
	done; exit $$status

# torch, the simulators, the browser's driver and the linters. With them, `make test` skips less.
extras: $(VENV)/.extras

# ROS 2 Jazzy's wheels, in an environment of their own, since they restart every Python that has them.
ros: .ci/ros.txt
	$(MAKE) VENV=.venv-ros PIP_ARGS="-r .ci/ros.txt" .venv-ros/.base

# The reference lab of docs/tutorial.md.
lab: ros
	@.venv-ros/bin/python examples/lab/start.py

# Debian and Ubuntu ship Python without ensurepip. There, the system's pip installs one into the environment.
$(VENV)/.venv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "truelag needs Python 3.10 or later: make PYTHON=python3.10")'
	@$(PYTHON) -m venv $(VENV) >/dev/null 2>&1 || { $(PYTHON) -m venv --clear --without-pip $(VENV) \
		&& $(PYTHON) -m pip install -q --ignore-installed --target "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')" pip; } \
		|| { echo "This Python has neither venv's pip nor its own. Install python3-venv, or give another: make PYTHON=..."; exit 1; }
	@touch $@

$(VENV)/.base: pyproject.toml $(VENV)/.venv
	$(PIP) install -q $(PIP_ARGS) -e .
	@touch $@

$(VENV)/.test: pyproject.toml $(VENV)/.venv
	$(PIP) install -q $(PIP_ARGS) -e '.[test]'
	@touch $@ $(VENV)/.base

$(VENV)/.extras: .ci/extras.txt $(VENV)/.test
	$(PIP) install -q -r .ci/extras.txt
	@touch $@

# Isaac Lab's buffer runs without the simulator, so its wheel is unpacked with no dependencies.
$(VENV)/.peers: $(VENV)/.extras
	$(PIP) install -q --no-deps --upgrade --ignore-requires-python --target $(VENV)/peers isaaclab==3.0.0
	@touch $@
