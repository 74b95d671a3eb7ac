"""Drawing from replay with goals chosen in hindsight, and learning from that."""

import numpy as np

from ding_like.config.checks.policy import hindsight_conflicts
from ding_like.config.tree import CompleteConfig
from ding_like.data import DequeBuffer
from ding_like.data.buffer.episodes import HindsightSampler
from ding_like.framework.context import OnlineRLContext
from ding_like.framework.middleware.arguments import PolicyOrView
from ding_like.framework.middleware.collector import RolloutCollector
from ding_like.framework.middleware.learner import OffPolicyLearner
from ding_like.framework.middleware.replay import offpolicy_data_fetcher
from ding_like.reward_model import HerRewardModel
from ding_like.utils.batch import Batch
from ding_like.utils.errors import ConfigError, PipelineError


class her_data_enhancer(offpolicy_data_fetcher):
    """`offpolicy_data_fetcher` with hindsight relabelling, for use before `trainer`.

    The batch has `her_replay_k` relabelled rows for each row that keeps its goal.
    """

    state = (*offpolicy_data_fetcher.state, "checked")

    def __init__(self, cfg: CompleteConfig, buffer_: DequeBuffer, her_reward_model: HerRewardModel) -> None:
        if not isinstance(her_reward_model, HerRewardModel):
            raise PipelineError(f"HER takes a HerRewardModel, but was given a {type(her_reward_model).__name__}.")
        if type(her_reward_model).estimate is not HerRewardModel.estimate:
            raise PipelineError(
                f"HER relabels whole batches, and would not call {type(her_reward_model).__name__}.estimate. Put your "
                "rule in an env's compute_reward, and pass that: HerRewardModel(cfg, env=...)."
            )
        if not isinstance(buffer_, DequeBuffer):
            raise PipelineError(f"HER takes one DequeBuffer, but was given a {type(buffer_).__name__}.")
        super().__init__(cfg, buffer_)
        if self.window is not None:
            raise ConfigError(f"HER does not support sequences, which {cfg.policy.type} learns from. Use dqn or sac.")
        for conflict in hindsight_conflicts(cfg.policy):
            raise ConfigError(conflict)
        self.her = her_reward_model
        settings, self.goals, self.checked = her_reward_model.settings, her_reward_model.goals, False
        if settings.episode_size and settings.sample_per_episode:
            self.sizes = [settings.episode_size * settings.sample_per_episode]
            self._require_capacity()
        self.relabelled = max(1, self.sizes[0] * settings.her_replay_k // (settings.her_replay_k + 1))
        self.sampler = HindsightSampler(buffer_, settings.her_strategy)

    def on_start(self, ctx: OnlineRLContext) -> None:
        if self.buffers[0].prioritised:
            raise PipelineError(
                "HER does not support priorities: a row's error changes with its goal. Remove PriorityExperienceReplay."
            )
        collectors = [stage for stage in ctx._run.stages if isinstance(stage, RolloutCollector)]
        if collectors and not ctx.env_step:  # Later, the envs have the columns that the run began with.
            shapes = self.goals.info_to_store()
            for collector in collectors if shapes else ():
                collector.env.add_extras(shapes)
                if not collector.env.closed:  # The env that was just stepped may be one of these.
                    collector.env.restart()

    def fetch(self, ctx: OnlineRLContext) -> list[Batch] | None:
        if (parts := super().fetch(ctx)) is None:
            return None
        rows = parts[0].arrays
        if not self.checked:
            self.goals.require_fit(rows["obs"])
            self.goals.check_goals_stay(rows)
        extra = self.goals.extra_rewards(rows, is_first=not self.checked)
        self.checked, count = True, self.relabelled
        # The rows were drawn independently, so the first are as good as any.
        self.goals.relabel(rows, self.sampler.outcomes(rows["index"][:count], self.noise))
        if self.goals.extra_reward == "drop":
            rows["reward"][count:] -= extra[count:]
        else:
            rows["reward"][:count] += extra[:count]
        if not self.ignore_done:
            rows["discount"] = ~rows["terminated"] * np.float32(self.gamma)
        return parts


class HERLearner(OffPolicyLearner):
    """`OffPolicyLearner` with hindsight relabelling. Use it in that learner's place, with a `HerRewardModel`."""

    def __init__(
        self, cfg: CompleteConfig, policy: PolicyOrView, buffer_: DequeBuffer, her_reward_model: HerRewardModel
    ) -> None:
        super().__init__(cfg, policy, buffer_)
        self.fetcher = fetcher = her_data_enhancer(cfg, buffer_, her_reward_model)
        if self.policy.bound:
            fetcher.goals.require_fit(self.policy.observations.empty(0))

    def on_start(self, ctx: OnlineRLContext) -> None:
        """Goals are replaced on the CPU, so the buffer gets no copy on a device."""
