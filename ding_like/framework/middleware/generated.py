"""Rows from a simulator or a learned model, which H2O and DMIL learn from beside the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ding_like.config.tree import CompleteConfig
from ding_like.data import DequeBuffer
from ding_like.framework.context import OfflineRLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.middleware.arguments import EnvMiddleware, Envs, PolicyOrView, connect_env, policy_of
from ding_like.framework.middleware.offline import offline_data_fetcher
from ding_like.policy.offline.base import GENERATED
from ding_like.rollout import roll_out
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.streams import random_stream
from ding_like.utils.tree import Tree

_ROWS_AT_ONCE = 8192


class _Generator(Middleware):
    role = Role.LEARNER
    reads = ("train_data",)
    state: Sequence[str] = ("policy", "buffer", "rng")

    buffer: DequeBuffer

    def __init__(self, cfg: CompleteConfig, policy: PolicyOrView, source: str, algorithm: str) -> None:
        self.policy: Any = policy_of(self, policy, "collect_mode", cfg)
        if source not in self.policy.data_spec.sources:
            raise PipelineError(f"{type(self).__name__} is for {algorithm}, not for {type(self.policy).__name__}.")
        self.rng = random_stream(cfg.seed, "learner", "generated")

    def _attach(self, ctx: OfflineRLContext) -> None:
        batch, settings = Batch.of(ctx.train_data), self.policy.settings
        drawn = self.buffer.draw(len(batch), self.rng, 1, settings.discount_factor, settings.learn.ignore_done)
        batch.arrays[GENERATED], ctx.train_data = drawn.arrays, batch


class simulator_rollouts(_Generator, EnvMiddleware):
    """For H2O: plays the simulator `env` every `policy.rollout_sim_freq` updates, each time from new episodes.

    It adds as many of its rows to `ctx.train_data`, as the column `generated`.
    """

    state = (*_Generator.state, "env")

    def __init__(self, cfg: CompleteConfig, policy: PolicyOrView, env: Envs) -> None:
        super().__init__(cfg, policy, "simulator", "H2O")
        self.env = connect_env(self, cfg, self.policy, env, "collector")
        self.buffer = DequeBuffer(self.policy.settings.model_buffer_size)

    def on_start(self, ctx: OfflineRLContext) -> None:
        self.claim_env(ctx)

    def __call__(self, ctx: OfflineRLContext) -> None:
        if not len(self.buffer) or self.policy.update_count % self.policy.settings.rollout_sim_freq == 0:
            self._simulate()
        self._attach(ctx)

    def _act(self, obs: Tree) -> dict[str, Any]:
        action = self.policy.explore(obs)["action"]
        return {"chosen": action, "action": self.policy.simulator_actions(action)}

    def _simulate(self) -> None:
        env, settings = self.env, self.policy.settings
        if env.closed:
            env.launch()
        steps = -(-settings.rollout_sim_num // env.env_num)
        for start in range(0, steps, settings.max_traj_length):
            for index in np.flatnonzero(env.episode_steps):
                env.cut(int(index))
            batch = roll_out(env, self._act, min(settings.max_traj_length, steps - start), ("chosen",)).batch
            batch.arrays["action"] = batch.arrays.pop("chosen")
            self.buffer.push(batch)


class model_rollouts(_Generator):
    """For DMIL: continues the demonstrations of `fetcher`, an `offline_data_fetcher`, with the learned dynamics.

    Once those are pre-trained, it adds as many such rows to `ctx.train_data`, as the column `generated`.
    """

    def __init__(self, cfg: CompleteConfig, policy: PolicyOrView, fetcher: offline_data_fetcher) -> None:
        super().__init__(cfg, policy, "model", "DMIL")
        if not isinstance(fetcher, offline_data_fetcher):
            raise PipelineError(f"model_rollouts takes the offline_data_fetcher, not a {type(fetcher).__name__}.")
        self._fetcher = fetcher
        self.buffer = DequeBuffer(self.policy.settings.model_buffer_size or len(fetcher.rows))

    def __call__(self, ctx: OfflineRLContext) -> None:
        rows = self._fetcher.rows
        count = self.policy.rows_to_generate(len(rows), len(self.buffer), self.buffer.size)
        for start in range(0, count, _ROWS_AT_ONCE):
            shown = self._fetcher.feed.take(self.rng.choice(rows, min(_ROWS_AT_ONCE, count - start))).arrays
            self.buffer.push(Batch.wrap(self.policy.run_eagerly("imagine", shown["obs"], shown["action"])))
        if len(self.buffer):
            self._attach(ctx)
