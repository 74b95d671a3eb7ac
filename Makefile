PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# Each test file stays on one worker, so that its fixtures are built once.
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: run test test-all lint bench results

run: $(VENV)/.installed  ## Train CartPole into a new folder under runs/, and score it.
	run=runs/cartpole_ppo_$$(date +%y%m%d_%H%M%S) && \
	$(BIN)/ding-like train cartpole_ppo exp_name=$$run && $(BIN)/ding-like eval $$run

test: $(VENV)/.installed-test
	$(PYTEST) -m "not slow"

test-all: $(VENV)/.installed-all lint
	$(PYTEST)

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed  ## Speed beside Stable-Baselines3, SBX and DI-engine. Run nothing else meanwhile.
	$(PIP) --editable ".[bench]"
	set -e; for name in speed time_to_solve scaling subprocess_envs; do $(BIN)/python benchmarks/$$name.py; done

results: $(VENV)/.installed-test  ## Returns of the tuned configs.
	$(PIP) --editable ".[minatar,mujoco]"
	$(BIN)/python benchmarks/learning.py

$(VENV)/.installed: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) torch
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(PIP) --editable ".[test,box2d,games,llm,offline,onnx,plot,ray,sweep,video,wandb]"
	touch $@

$(VENV)/.installed-all: $(VENV)/.installed-test
	$(PIP) --editable ".[atari,envpool,minatar,mujoco]"
	touch $@
