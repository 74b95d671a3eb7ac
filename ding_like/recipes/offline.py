"""Learning from logged data, with a simulator or a learned model where the algorithm uses one."""

import logging
import math
from contextlib import ExitStack, closing

from ding_like.config.kinds.offline import names_an_env, simulator_section
from ding_like.config.tree import CompleteConfig, ConfigTree
from ding_like.data import Dataset, create_dataset
from ding_like.envs import VecEnv
from ding_like.framework import OfflineRLContext, VoidMiddleware
from ding_like.framework import middleware as mw
from ding_like.framework.declarations import AnyMiddleware
from ding_like.framework.middleware.best import require_only_the_score
from ding_like.policy import Policy
from ding_like.recipes.base import Recipe, UserParts
from ding_like.recipes.pipeline import Pipeline, Stage
from ding_like.recipes.placeholders import with_some_data, with_some_simulator
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import isolated_randomness

logger = logging.getLogger("ding_like")


class OfflineRecipe(Recipe):
    title = "An offline run"
    supports = Recipe.supports | {"ray"}

    def __init__(self, cfg: CompleteConfig, dataset: Dataset | None = None) -> None:
        super().__init__(cfg)
        self._dataset = dataset

    def prepare(self) -> None:
        super().prepare()
        if self._dataset is None:
            if self.cfg.data.path is None:
                raise ConfigError(f"{self.cfg.policy.type} learns from logged data. Name the file with data.path=FILE.")
            self._dataset = create_dataset(self.cfg)

    def context(self) -> OfflineRLContext:
        return OfflineRLContext()

    def build(self, given: UserParts, cleanup: ExitStack) -> Pipeline:
        cfg, policy, dataset = self.cfg, self.build_policy(given), self._dataset
        assert dataset is not None
        fetcher = mw.offline_data_fetcher(cfg, dataset)
        generators = []
        if "simulator" in policy.data_spec.sources:
            simulator = self._open_simulator(given, cleanup)
            generators.append(Stage("generator", mw.simulator_rollouts(cfg, policy.collect_mode, simulator)))
        elif "model" in policy.data_spec.sources:
            generators.append(Stage("generator", mw.model_rollouts(cfg, policy.collect_mode, fetcher)))
        has_env = given.envs is not None or names_an_env(cfg.env)
        method = self._evaluation_method(dataset, has_env)
        if method not in ("env", "none") and not (cfg.middleware or given.middleware):  # Those may add measures.
            require_only_the_score(policy.settings.eval.best)
        if not has_env:
            fetcher.bind(policy)
        elif method != "env" and not policy.bound:
            with isolated_randomness():
                envs = self.open_envs("evaluator", given, cleanup)
                policy.bind(envs.observation_space, envs.action_space)
        updates = cfg.max_train_iter or math.inf
        if epochs := cfg.policy.learn.get("train_epoch"):
            updates = min(updates, math.ceil(epochs * len(fetcher.rows) / fetcher.batch_size))
        stages = [
            Stage("evaluator", self._evaluator(method, policy, dataset, given, cleanup)),
            Stage("fetcher", fetcher),
            *generators,
            Stage("learner", mw.trainer(cfg, policy.learn_mode)),
            Stage("termination", mw.termination_checker(max_train_iter=updates)),
            Stage("saver", mw.CkptSaver(policy, cfg.exp_name)),
            Stage("logger", mw.offline_logger()),
            Stage("result", mw.final_ctx_saver(cfg.exp_name)),
        ]
        return Pipeline(stages, policy, dataset=dataset, buffer=None, buffer_=None)

    def describe(self) -> list[str]:
        cfg, notes = self.cfg, []
        if cfg.data.path is None:
            notes.append("The config still needs data.path. This is the pipeline for data with rewards.")
        with isolated_randomness(cfg.seed):
            uses_simulator = "simulator" in self.policy_class.data_spec.sources
            if uses_simulator and not names_an_env(simulator_section(cfg.env, cfg.simulator)):
                notes.append("The config still needs simulator.env_id.")
                cfg = with_some_simulator(cfg)
            complete = type(self)(*with_some_data(cfg, self.policy_class)) if notes else self
        return [*notes, *Recipe.describe(complete)]

    def _open_simulator(self, given: UserParts, cleanup: ExitStack) -> VecEnv:
        section = simulator_section(self.cfg.env, self.cfg.simulator)
        if not names_an_env(section) and (given.envs is None or self.cfg.simulator is not None):
            raise ConfigError(
                "h2o also learns from a simulator. Name it with simulator.env_id=..., or use iql without."
            )
        if self.cfg.simulator is not None:
            return cleanup.enter_context(closing(self.create_envs(ConfigTree(section), "collector")))
        logger.warning(
            "The env is used both as the simulator and for evaluation. If it is only a simulator, name it under "
            "`simulator` instead."
        )
        return self.open_envs("collector", given, cleanup)

    def _evaluation_method(self, dataset: Dataset, has_env: bool) -> str:
        """Return `ope.method`, with "auto" decided, and "none" for an env that is to play no episodes."""
        cfg, method = self.cfg, self.cfg.ope.method
        if method in ("auto", "env") and has_env:
            return "env" if cfg.env.n_evaluator_episode else "none"
        if method == "env":
            raise ConfigError("ope.method is 'env', but the config names none. Set env.env_id, or another method.")
        if method != "auto":
            return method
        if not dataset.has_rewards and not cfg.data.holdout:
            logger.warning("With no env and no rewards, checkpoints get no score. Set data.holdout=0.1 to score them.")
            return "none"
        return "fqe" if dataset.has_rewards else "holdout"

    def _evaluator(
        self, method: str, policy: Policy, dataset: Dataset, given: UserParts, cleanup: ExitStack
    ) -> AnyMiddleware:
        if method == "none":
            return VoidMiddleware()
        if method == "env":
            return mw.interaction_evaluator(self.cfg, policy.eval_mode, self.open_envs("evaluator", given, cleanup))
        return getattr(mw, f"{method}_evaluator")(self.cfg, policy.eval_mode, dataset)
