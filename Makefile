PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
TEST_EXTRAS := test,docs,box2d,games,llm,offline,onnx,plot,ray,sweep,video,wandb
MORE_EXTRAS := atari,compiler,envpool,minatar,mujoco
# Each worker takes a run of neighbouring tests, which share fixtures and imports. An idle one takes over another's rest.
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: run test test-all test-lowest lint docs bench results

run: $(VENV)/.installed  ## Train CartPole into a new folder under runs/, and score it.
	run=runs/cartpole_ppo_$$(date +%y%m%d_%H%M%S) && \
	$(BIN)/ding-like train cartpole_ppo exp_name=$$run && $(BIN)/ding-like eval $$run

test: $(VENV)/.installed-test
	$(BIN)/python $(PYTEST) -m "not slow"

test-all: $(VENV)/.installed-all lint docs
	$(BIN)/python $(PYTEST)

test-lowest: $(VENV)/.installed  ## All tests, on the lowest versions that setup.py allows.
	$(PIP) uv
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python $(VENV)/lowest
	$(BIN)/uv pip install --quiet --python $(VENV)/lowest --resolution lowest-direct --editable ".[$(TEST_EXTRAS),$(MORE_EXTRAS)]"
	$(VENV)/lowest/bin/python $(PYTEST)

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-test  ## The manual as a site, in build/site. A broken link fails it.
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build

bench: $(VENV)/.installed  ## Speed beside Stable-Baselines3, SBX, Rejax, RLtools and DI-engine. Run nothing else meanwhile.
	$(PIP) --editable ".[bench]"
	set -e; for name in speed time_to_solve executors startup scaling subprocess_envs; do $(BIN)/python benchmarks/$$name.py; done

results: $(VENV)/.installed-test  ## Returns of the tuned configs.
	$(PIP) --editable ".[minatar,mujoco]"
	$(BIN)/python benchmarks/learning.py

$(VENV)/.installed: setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(PIP) torch
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-test: $(VENV)/.installed
	$(PIP) --editable ".[$(TEST_EXTRAS)]"
	touch $@

$(VENV)/.installed-all: $(VENV)/.installed-test
	$(PIP) --editable ".[$(MORE_EXTRAS)]"
	touch $@
