"""Which executor a run uses. The choice never depends on the cache, so a seed gives one run, cold or warm."""

import logging
import math
from typing import Any

import torch

from ding_like.config.tree import CompleteConfig
from ding_like.executor.compiled import CompiledExecutor
from ding_like.executor.cuda_graph import CudaGraphExecutor
from ding_like.executor.eager import Executor

# This many eager calls of `act` and `update` take about a second: more than tracing does, and less than compiling.
WORTH_COMPILING = 1000


def choose_executor(cfg: CompleteConfig, device: torch.device, sample_steps: int = 1) -> Executor:
    """Return the executor that `cfg.runtime.executor` asks for. One of `n_sample` is `sample_steps` env steps."""
    asked, fits = cfg.runtime.executor, CudaGraphExecutor if device.type == "cuda" else CompiledExecutor
    if asked == "compiled" and fits is CudaGraphExecutor:
        return CudaGraphExecutor(fused=True)
    if asked not in ("auto", "eager", fits.name):
        logging.getLogger("ding_like").warning(
            "Running eagerly, because the %s executor does not work on %s. See policy.cuda and runtime.executor.",
            asked,
            device.type.upper(),
        )
        return Executor()
    if asked == "eager":
        return Executor()
    if asked == fits.name or fits is CudaGraphExecutor:  # Capturing takes next to no time.
        return fits()
    calls = _expected_calls(cfg, sample_steps)
    if calls == math.inf:  # It may be a script that stops after a few iterations.
        return CompiledExecutor(eager_calls=WORTH_COMPILING)
    return CompiledExecutor() if calls >= WORTH_COMPILING else Executor()


def _expected_calls(cfg: CompleteConfig, sample_steps: int) -> float:
    if "data" in cfg:  # An offline run only updates.
        most = cfg.max_train_iter or math.inf
        # The epochs may end it long before that, after a count that depends on the data.
        return math.inf if most >= WORTH_COMPILING and cfg.policy.learn.get("train_epoch") else most
    learn, samples = cfg.policy.learn, cfg.policy.collect.n_sample * sample_steps
    updates = learn.get("update_per_collect") or learn.get("epoch_per_collect", 1) * math.ceil(
        samples / learn.batch_size
    )
    collections = min((cfg.max_env_step or math.inf) / samples, (cfg.max_train_iter or math.inf) / updates)
    return collections * (updates + math.ceil(samples / cfg.env.collector_env_num))


def restore_executor(state: dict[str, Any], current: Executor) -> Executor:
    """Return the executor that a resumed run began with: another would round differently."""
    if (state["name"] == Executor.name and current.replaces_eager) or state == current.state_dict():
        return current  # In the second case it keeps its traces, as between two calls of an agent's `learn`.
    if state["name"] != current.name:
        logging.getLogger("ding_like").warning("The run keeps the %s executor that it began with.", state["name"])
        current = {kind.name: kind for kind in (Executor, CompiledExecutor, CudaGraphExecutor)}[state["name"]]()
    current.load_state_dict(state)
    return current
