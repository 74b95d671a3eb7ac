"""Training a reward model, and putting its rewards into the data."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from ding_like.config.tree import CompleteConfig
from ding_like.data import DequeBuffer
from ding_like.data.buffer.episodes import windows
from ding_like.executor import choose_executor
from ding_like.framework.context import OnlineRLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.middleware.arguments import require_config
from ding_like.framework.middleware.replay import offpolicy_data_fetcher
from ding_like.framework.middleware.tracking import note_draw, pending_in
from ding_like.reward_model import HerRewardModel, RndRewardModel
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.objects import has_methods
from ding_like.utils.registry import POLICY_REGISTRY
from ding_like.utils.tree import tree_map

_PATIENCE = 100  # Iterations without any training of RND before that is taken for a mistake.


class RewardModel(Protocol):
    def estimate(self, batch: Batch, /) -> Batch | None:
        """Change the batch's rewards in place, or return a changed batch."""


class TrainableRewardModel(Protocol):
    def collect_data(self, batch: Batch, /) -> object: ...
    def train(self) -> object: ...


def require_estimator(reward_model: object) -> None:
    if isinstance(reward_model, HerRewardModel):
        raise PipelineError("A HerRewardModel needs whole episodes. Give it to HERLearner or her_data_enhancer.")
    if not has_methods(reward_model, "estimate"):
        raise PipelineError(f"A reward model needs estimate(batch), which {type(reward_model).__name__} lacks.")


def _require_training(reward_model: RewardModel, ctx: OnlineRLContext) -> None:
    if ctx.total_step >= _PATIENCE and isinstance(reward_model, RndRewardModel) and not reward_model.trainings:
        raise PipelineError(
            "RndRewardModel is never trained, so its bonus is noise. Put trainer(cfg, reward_model) after the "
            "collector."
        )


def _estimated(reward_model: RewardModel, data: Batch) -> Batch:
    changed = reward_model.estimate(data)
    return data if changed is None else changed


def estimate_draw(
    reward_model: RewardModel, ctx: OnlineRLContext, fetcher: offpolicy_data_fetcher, parts: list[Batch]
) -> None:
    """Put the model's rewards into the `ctx.train_data` that `fetcher` has just drawn as `parts`."""
    _require_training(reward_model, ctx)
    nstep, pairs = ctx.nstep or fetcher.nstep, list(zip(fetcher.buffers, parts, strict=True))

    def estimated(data: Batch, sources: list[tuple[DequeBuffer, Batch]]) -> Batch:
        # A subclass's own `estimate` is always called.
        if not isinstance(reward_model, RndRewardModel) or type(reward_model).estimate is not RndRewardModel.estimate:
            return _estimated(reward_model, data)
        if nstep == 1 or fetcher.window is not None:  # The rows of a sequence are single steps.
            return reward_model.estimate_windows(data, data.arrays["next_obs"], np.ones((len(data), 1), np.float32))
        window, *others = (windows(buffer, part.arrays["index"], nstep, fetcher.gamma) for buffer, part in sources)
        if others:
            window = tuple(
                tree_map(lambda *leaves: np.concatenate(leaves), *trees) for trees in zip(window, *others, strict=True)
            )
        return reward_model.estimate_windows(data, *window)

    if fetcher.names is None:
        ctx.train_data = estimated(ctx.train_data, pairs)
    else:
        ctx.train_data = {name: estimated(pair[1], [pair]) for name, pair in zip(fetcher.names, pairs, strict=True)}


class reward_trainer(Middleware):
    """What `trainer(cfg, reward_model)` gives: it trains the model on each collection, and leaves that in place.

    Its second half adds the model's `metrics`, if it has any, to the last output of the policy's learner.
    """

    role = Role.LEARNER
    reads = ("trajectories|episodes",)

    def __init__(self, cfg: CompleteConfig, reward_model: TrainableRewardModel) -> None:
        require_config(self, cfg)
        self.reward_model, self.max_env_step, self.collections = reward_model, cfg.max_env_step, 0
        self.state = ("collections", "reward_model") if has_methods(reward_model, "state_dict") else ("collections",)
        if isinstance(reward_model, RndRewardModel):
            device = reward_model.networks.device
            if device.type == "cpu" and cfg.runtime.executor != "cuda_graph":
                reward_model.executor = choose_executor(cfg, device)

    def __call__(self, ctx: OnlineRLContext) -> Iterator[None]:
        model, collected = self.reward_model, ctx.episodes if ctx.trajectories is None else ctx.trajectories
        if collected is None:
            raise PipelineError("trainer found nothing to train the reward model on. Put it right after the collector.")
        if isinstance(model, RndRewardModel):
            model.set_env_step(ctx.env_step, self.max_env_step)
        if len(batch := Batch.of(collected)):
            model.collect_data(batch)
            model.train()
            self.collections += 1
            if isinstance(model, RndRewardModel):
                every = model.settings.clear_buffer_per_iters
                if every and self.collections % every == 0:
                    model.clear_data()
        yield
        output = ctx.train_output
        if isinstance(last := output[-1] if isinstance(output, list) and output else output, dict):
            last.update(getattr(model, "metrics", ()))


class reward_estimator(Middleware):
    """Replaces the training data with the result of `reward_model.estimate`.

    For an on-policy algorithm, put it before `gae_estimator`, where it changes the rollout. With a replay buffer, put
    it after the fetcher. There it changes `ctx.train_data`, so the buffer keeps the env's rewards.

    For RND with n-step returns, use `OffPolicyLearner(..., reward_model=rnd)` instead.
    """

    role = Role.LEARNER

    def __init__(self, cfg: CompleteConfig, reward_model: RewardModel) -> None:
        require_config(self, cfg)
        require_estimator(reward_model)
        algorithm = POLICY_REGISTRY.resolve(cfg.policy.type)
        self.reward_model, self.on_policy = reward_model, algorithm.data_spec.on_policy
        self.reads = ("trajectories|episodes",) if self.on_policy else ("train_data",)
        self.state = ("reward_model",) if has_methods(reward_model, "state_dict") else ()
        draws_windows = cfg.policy.get("nstep", 1) > 1 and algorithm.replay_window(cfg.policy) is None
        if draws_windows and isinstance(reward_model, RndRewardModel):
            raise PipelineError(
                f"policy.nstep is {cfg.policy.nstep}, and reward_estimator cannot see the steps inside a window. Use "
                "OffPolicyLearner(cfg, policy.learn_mode, buffer_, reward_model=reward_model)."
            )

    def __call__(self, ctx: OnlineRLContext) -> None:
        model, drawn = self.reward_model, ctx.train_data
        _require_training(model, ctx)
        if not self.on_policy:
            if isinstance(drawn, Batch) and pending_in(ctx).drawn_rewards is None:  # The script drew it itself.
                note_draw(ctx, [drawn])
            if isinstance(drawn, dict):
                ctx.train_data = {name: _estimated(model, part) for name, part in drawn.items()}
            elif drawn is not None:
                ctx.train_data = _estimated(model, drawn)
        elif ctx.trajectories is not None:
            ctx.trajectories = _estimated(model, ctx.trajectories)
        elif ctx.episodes is not None:
            ctx.episodes = [_estimated(model, episode) for episode in ctx.episodes]
        else:
            raise PipelineError("reward_estimator found no rollout. Put it between the collector and gae_estimator.")
