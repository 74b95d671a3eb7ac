"""The stages of an offline config's pipeline."""

import logging
import math
from collections.abc import Callable
from typing import Any

from ding_like.config.offline import names_an_env, simulator_section
from ding_like.data import Dataset, create_dataset
from ding_like.framework import middleware as stock
from ding_like.framework import task
from ding_like.policy import Policy
from ding_like.recipes.user_middleware import Stage
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import isolated_randomness

logger = logging.getLogger("ding_like")

Envs = Callable[..., Any]
"""Gives the manager of a role, from the config's env section or from the one that it is given."""


def open_data(cfg: Any) -> Dataset:
    if cfg.data.path is None:
        raise ConfigError(f"{cfg.policy.type} learns from logged data. Name the file with data.path=FILE.")
    return create_dataset(cfg)


def offline_stages(cfg: Any, policy: Policy, dataset: Dataset, envs: Envs) -> list[Stage]:
    fetcher = stock.offline_data_fetcher(cfg, dataset)
    generators: list[Any] = []
    if "simulator" in policy.data_spec.sources:
        generators.append(stock.simulator_rollouts(cfg, policy.collect_mode, envs("collector", _simulator(cfg))))
    elif "model" in policy.data_spec.sources:
        generators.append(stock.model_rollouts(cfg, policy.collect_mode, fetcher))
    method = _evaluation_method(cfg, dataset)
    if not names_an_env(cfg.env):
        fetcher.bind(policy)
    elif (method != "env" or not cfg.env.n_evaluator_episode) and not policy.bound:
        with isolated_randomness():
            policy.bind((env := envs("evaluator")).observation_space, env.action_space)
    updates = cfg.max_train_iter or math.inf
    if epochs := cfg.policy.learn.get("train_epoch"):
        updates = min(updates, math.ceil(epochs * len(fetcher.rows) / fetcher.batch_size))
    return [
        Stage("evaluator", _evaluator(method, cfg, policy, dataset, envs)),
        Stage("fetcher", fetcher),
        *(Stage("generator", generator) for generator in generators),
        Stage("learner", stock.trainer(cfg, policy.learn_mode)),
        Stage("termination", stock.termination_checker(max_train_iter=updates)),
        Stage("saver", stock.CkptSaver(policy, cfg.exp_name)),
        Stage("logger", stock.offline_logger()),
        Stage("result", stock.final_ctx_saver(cfg.exp_name)),
    ]


def _simulator(cfg: Any) -> Any:
    section = simulator_section(cfg.env, cfg.simulator)
    if not names_an_env(section):
        raise ConfigError("h2o also learns from a simulator. Name it with simulator.env_id=..., or use iql without.")
    if cfg.simulator is None:
        logger.warning(
            "The env is both the simulator and the judge of checkpoints. If it is only a simulator, name it under "
            "`simulator` instead."
        )
        return None
    return section


def _evaluation_method(cfg: Any, dataset: Dataset) -> str:
    method: str = cfg.ope.method
    if method == "env" and not names_an_env(cfg.env):
        raise ConfigError("ope.method is 'env', but the config names none. Set env.env_id, or another method.")
    if method != "auto":
        return method
    if names_an_env(cfg.env):
        return "env"
    if not dataset.has_rewards and not cfg.data.holdout:
        logger.warning("With no env and no rewards, nothing judges the checkpoints. Set data.holdout=0.1 for that.")
        return "none"
    return "fqe" if dataset.has_rewards else "holdout"


def _evaluator(method: str, cfg: Any, policy: Policy, dataset: Dataset, envs: Envs) -> Any:
    if method == "none" or (method == "env" and not cfg.env.n_evaluator_episode):
        return task.void()
    if method == "env":
        return stock.interaction_evaluator(cfg, policy.eval_mode, envs("evaluator"))
    return getattr(stock, f"{method}_evaluator")(cfg, policy.eval_mode, dataset)
