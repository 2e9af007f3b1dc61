# make train [ARGS="--env Acrobot-v1"] | make test [ARGS="-k replay"] | make lint
# make test-system (actors, ranks, clusters, notebooks) | make test-slow (long learning runs)
# make bench [ARGS=--quick]
# Each creates .venv and installs into it when needed. On a new .venv, BUILD=gpu takes Paddle's
# GPU build and PYTHON=... chooses the interpreter.

BUILD ?= cpu
CHECK_PYTHON := install/parl/supported_python.py
PYTHON ?= $(shell for python in python3 python3.12 python3.11 python3.10; do \
	$$python $(CHECK_PYTHON) 2>/dev/null && echo $$python && exit; done; echo python3)

VENV := .venv
RUN := $(VENV)/bin/python
PYTEST := $(RUN) -m pytest -n 2 --dist loadgroup
# A release whose reset() returns a bare observation and whose step() returns four values.
OLD_GYM := gym==0.23.1

.PHONY: train test test-system test-slow lint bench

train: $(VENV)/.installed
	$(RUN) train/dqn.py $(ARGS)

test: $(VENV)/.installed-dev $(VENV)/old-gym
	$(PYTEST) -m "not slow and not system" $(ARGS)

test-system: $(VENV)/.installed-dev
	$(PYTEST) -m "system and not slow" $(ARGS)

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -m slow $(ARGS)

bench: $(VENV)/.installed-bench $(if $(findstring --quick,$(ARGS)),,.peers/.installed)
	$(RUN) benchmarks/tables.py $(ARGS)

lint: $(VENV)/.installed-dev
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy -p parl_agents

$(VENV)/bin/pip:
	@$(PYTHON) $(CHECK_PYTHON)
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: requirements-$(BUILD).txt setup.py install/common.txt \
		install/parl/requirements.txt | $(VENV)/bin/pip
	$(RUN) -m pip install -r requirements-$(BUILD).txt
	@touch $@

$(VENV)/.installed-dev: requirements-dev.txt | $(VENV)/.installed
	$(RUN) -m pip install -r requirements-dev.txt
	@touch $@

$(VENV)/.installed-bench: | $(VENV)/.installed-dev
	$(RUN) -m pip install Box2D MinAtar
	@touch $@

.peers/.installed: benchmarks/requirements-peers.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install -r $<
	$(PYTHON) -m venv .peers/smax
	.peers/smax/bin/pip install jaxmarl
	@touch $@

$(VENV)/old-gym: | $(VENV)/.installed-dev
	$(RUN) -m pip install --no-deps --target $@ $(OLD_GYM)
