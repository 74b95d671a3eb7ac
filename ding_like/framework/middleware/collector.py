"""Collectors: they step the envs with the exploring policy."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ding_like.config.tree import CompleteConfig
from ding_like.envs import VecEnv
from ding_like.envs.core.measures import column_of
from ding_like.envs.core.step import Episode
from ding_like.framework.context import OnlineRLContext, defer_tensors
from ding_like.framework.middleware.advantage import gae_estimator
from ding_like.framework.middleware.arguments import (
    EnvMiddleware,
    Envs,
    PolicyOrView,
    connect_env,
    policy_of,
    steps_per_sample,
)
from ding_like.framework.middleware.collecting import (
    COUNTER_KEYS,
    IDS_PER_MANAGER,
    Collection,
    Collector,
    episode_record,
)
from ding_like.policy.acting import Explorer
from ding_like.policy.base import Policy
from ding_like.policy.memory import Memory
from ding_like.rollout import roll_out
from ding_like.rollout.fused import FusedRollout, can_fuse
from ding_like.rollout.losses import truncate_abandoned
from ding_like.utils.batch import Batch
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import is_stock
from ding_like.utils.router import router
from ding_like.utils.streams import derive_seed, random_stream
from ding_like.utils.tree import Columns, Tree, copy_arrays

_LAST_STEP = ("obs", "action", "inference_output")
logger = logging.getLogger("ding_like")


def warms_up_at_random(policy: Policy, cfg: CompleteConfig) -> bool:
    needs_own_actions = policy.data_spec.on_policy or "logp" in policy.data_spec.recorded
    return not (needs_own_actions or cfg.policy.get("transition_with_policy_data"))


def reseed_env(env: VecEnv, seed: int) -> None:
    if env.dynamic_seed:  # Else the script has chosen one episode for each env.
        env.seed(seed)


def _record_of(episode: Episode, env_step: int) -> dict[str, Any]:
    return episode_record(env_step, episode.return_, episode.length, episode.measures, episode.info)


class RolloutCollector(EnvMiddleware, Collector):
    """Steps the envs of one manager with one policy."""

    policy: Policy
    state: Sequence[str] = ("policy", "env", "warm_up_noise")

    def __init__(
        self, cfg: CompleteConfig, policy: PolicyOrView, env: Envs, random_collect_size: int | None = None
    ) -> None:
        self.policy = policy_of(self, policy, "collect_mode", cfg)
        router.adopt(cfg)  # A script need not call ding_init.
        self._is_seeded_by_script = isinstance(env, VecEnv) and env.seeded
        self.env = connect_env(self, cfg, self.policy, env, "collector")
        self.fused: FusedRollout | None = None
        self._explorer = Explorer(self.policy, self.env.env_num)
        self.reads = ("collect_kwargs",) if self.policy.epsilon_greedy else ()
        self.warm_up, self.has_own_warm_up = int(random_collect_size or 0), random_collect_size is not None
        self.warm_up_noise = random_stream(cfg.seed, "collector", "warm_up")
        self.warms_up_at_random = warms_up_at_random(self.policy, cfg)
        # From `cfg`, as a script may give each collector of one policy its own.
        self.n_sample = cfg.policy.collect.n_sample * steps_per_sample(self.policy)
        self.n_episode = cfg.policy.collect.n_episode
        self.memory: Memory | None = None
        if self.policy.state_size:
            self.memory, self.state = Memory(self.policy.state_size, range(self.env.env_num)), (*self.state, "memory")
        self.max_env_step, self.first_id = cfg.max_env_step or math.inf, 0
        self._seed, self._is_remote, self._adds_columns = cfg.seed, False, True

    def work_among(self, rank: int, collectors: int) -> int:
        """Become one of several remote collectors. Returns the rows of a collection, or 0 if they vary."""
        self._is_remote = True
        if self.policy.data_spec.on_policy:  # Their collections are joined, so that the learner's batch keeps its size.
            steps = math.ceil(self.n_sample / self.env.env_num)
            self.n_sample = max(1, len(range(rank, steps, collectors))) * self.env.env_num
            self.n_episode = self.n_episode and max(1, len(range(rank, self.n_episode, collectors)))
        return 0

    def reseed(self, stream: int) -> None:
        """Begin new episodes, with randomness that no other collector of the run has had."""
        self.warm_up_noise = random_stream(self._seed, "collector", f"warm_up{self.first_id or ''}", stream)
        reseed_env(self.env, derive_seed(self._seed, "collector", f"envs{self.first_id}", stream))
        if not self.env.closed:
            self.env.reset()

    def on_start(self, ctx: OnlineRLContext) -> None:
        rank = self.claim_env(ctx)
        ctx._run.spaces = self.env.observation_space, self.env.action_space
        self.first_id = rank * IDS_PER_MANAGER
        if rank and self.env.closed and not self._is_seeded_by_script:
            self.reseed(0)  # Else it would repeat the first collector's episodes.
        # Only now is the executor certain: a resumed run keeps its own.
        self.fused = FusedRollout(self.policy, self.env, rank) if can_fuse(self.policy, self.env) else None
        self._adds_columns = not self._is_followed_by_gae(ctx._run.stages)
        if added := [key for key in self.env.info_keys if column_of(key) not in self.env.extras]:
            logger.warning("%s will be logged, but batches keep the columns that the run began with.", ", ".join(added))

    def _is_followed_by_gae(self, stages: Sequence[object]) -> bool:
        """Whether the next middleware replaces the values of `postprocess_rollout` before any other sees them."""
        following = [after for stage, after in itertools.pairwise(stages) if stage is self]
        is_estimator = [type(each) is gae_estimator and each.policy is self.policy for each in following]
        return is_stock(type(self)) and is_stock(type(self.policy)) and is_estimator == [True]

    def _warm_up_left(self, ctx: OnlineRLContext) -> int:
        """Return the steps of warm-up that remain and fit into the run's budget."""
        budget = ctx._run.limits.get("env_step", self.max_env_step)
        if ctx.env_step < budget < self.warm_up:
            logger.warning(
                "No update will happen: policy.random_collect_size (%d) is more than max_env_step (%d).",
                self.warm_up,
                budget,
            )
            return math.ceil(budget - ctx.env_step)
        return self.warm_up - ctx.env_step

    def _random_actions(self, obs: Tree, **state: np.ndarray) -> Columns:
        return self.policy.act_at_random(obs, self.warm_up_noise, **state)

    def _roll_out(self, ctx: OnlineRLContext, env_step: int, transitions: int) -> Collection:
        """Step from the run's `env_step` on. Faults may cost some of the transitions, or even all."""
        policy, env = self.policy, self.env
        if env.closed:
            env.launch()
        policy.set_env_step(env_step)  # Exploring may follow a schedule too.
        at_random = env_step < self.warm_up and self.warms_up_at_random
        steps = -(-transitions // env.env_num)
        if self.fused is not None and not at_random:
            rollout = self.fused.collect(env, steps, ctx.collect_kwargs, self.memory)
        else:
            act = self._random_actions if at_random else self._explorer.begin(steps, ctx.collect_kwargs)
            if self.memory is not None:
                act = self.memory.following(env, act)
            rollout = roll_out(env, act, steps, policy.data_spec.recorded, policy.reset)
        batch, endings, obs, output, last_rows = rollout
        if env.faults.limit and (reports := env.faults.take_reports()):
            ctx.faults = [*ctx.faults, *reports]
        rows = len(batch.arrays["reward"])
        if rows and self._adds_columns and not at_random:
            batch.arrays.update(policy.postprocess_rollout(batch.arrays["obs"]))
        batch.arrays["collect_train_iter"] = train_iters = np.empty(rows, np.int64)
        train_iters.fill(ctx.train_iter)
        if self.first_id:
            batch.arrays["env_data_id"] += self.first_id
        defer_tensors(ctx, {"obs": obs, "action": output["action"]})
        ctx.inference_output = output
        finished = [_record_of(episode, env_step + made) for made, episode in endings]
        return Collection(rows, finished, batch, last_rows or range(steps - 1, rows, steps))


class StepCollector(RolloutCollector):
    """Steps the envs, and puts a rollout of `policy.collect.n_sample` transitions in `ctx.trajectories`.

    The number is rounded up to whole steps of all envs. For an algorithm that replays sequences, it counts sequences.
    Episodes continue from one rollout to the next.

    Args:
        policy: `policy.collect_mode`.
        env: The env manager.
        random_collect_size: The size of the first rollout, a warm-up with uniformly random actions. The policy acts
            instead if it records action probabilities, as PPO, A2C and IMPALA do, or if
            `policy.transition_with_policy_data` is set. If you leave this out, a pipeline that learns uses the
            `policy.random_collect_size` that you have set.
    """

    writes = (*Collector.writes, *_LAST_STEP)

    def work_among(self, rank: int, collectors: int) -> int:
        super().work_among(rank, collectors)
        return math.ceil(self.n_sample / self.env.env_num) * self.env.env_num

    def collect(self, ctx: OnlineRLContext) -> Collection:
        # Remote collectors share the warm-up, by doing it in collections of the usual size.
        at_once = ctx.env_step < self.warm_up and not self._is_remote
        while True:
            collection = self._roll_out(ctx, ctx.env_step, self._warm_up_left(ctx) if at_once else self.n_sample)
            if collection.env_steps:
                return collection

    def single_steps(self, ctx: OnlineRLContext) -> Iterator[Batch]:
        """Step the envs once for each batch, which must be copied at once. Only the counters of `ctx` move."""
        policy, env, count = self.policy, self.env, self.env.env_num
        act, recorded = self._explorer.begin(None, ctx.collect_kwargs), policy.data_spec.recorded
        rows: Columns = {"collect_train_iter": np.empty(count, np.int64)}
        batch = Batch.wrap(rows)
        while True:
            policy.set_env_step(ctx.env_step)
            rows["obs"], rows["env_data_id"], rows["episode_step"] = (
                env.observations,
                env.episode_ids,
                env.episode_steps,
            )
            output = act(rows["obs"])
            for key in recorded:
                rows[key] = copy_arrays(output[key])  # An env may call the policy too.
            step = env.advance(output["action"])
            rows["next_obs"], rows["reward"], rows["terminated"], rows["truncated"], ended = step
            if env.extras:
                rows.update(step.extras)
            rows["collect_train_iter"].fill(ctx.train_iter)
            for episode in ended:
                ctx.finished_episodes.append(_record_of(episode, ctx.env_step + episode.env + 1))
                ctx.env_episode += 1
                policy.reset([episode.env])
            ctx.env_step += count
            yield batch


class EpisodeCollector(RolloutCollector):
    """Steps the envs, and puts at least `policy.collect.n_episode` whole episodes in `ctx.episodes`.

    Each episode is a `Batch`. Unfinished episodes wait for a later call. The arguments are those of `StepCollector`,
    and the first call continues until it has taken `random_collect_size` steps.
    """

    writes = ("episodes", *COUNTER_KEYS, *_LAST_STEP)
    state = (*RolloutCollector.state, "unfinished")

    def __init__(
        self, cfg: CompleteConfig, policy: PolicyOrView, env: Envs, random_collect_size: int | None = None
    ) -> None:
        super().__init__(cfg, policy, env, random_collect_size)
        if self.n_episode is None:
            raise ConfigError("EpisodeCollector needs policy.collect.n_episode. Set it, or use StepCollector.")
        self.unfinished: list[Batch] = []
        self._warn_after: float = cfg.env.max_eval_episode_steps

    def collect(self, ctx: OnlineRLContext) -> Collection:
        pieces, finished, steps = list(self.unfinished), list[dict[str, Any]](), 0
        warm_up = 0 if self._is_remote else self._warm_up_left(ctx)
        while len(finished) < self.n_episode or steps < warm_up:
            piece = self._roll_out(ctx, ctx.env_step + steps, 1)
            pieces += [piece.trajectories] if piece.trajectories else []
            finished += piece.finished_episodes
            steps += piece.env_steps
            if len(pieces) > self._warn_after:
                self._warn_if_endless()
        rows, running = Batch.concatenate(pieces), self.env.episode_ids + self.first_id
        if self.env.faults.count:
            truncate_abandoned(rows, running)
        ids, done = rows.arrays["env_data_id"], rows.arrays["terminated"] | rows.arrays["truncated"]
        episodes = [rows[ids == episode] for episode in ids[done]]
        self.unfinished = [rows[np.isin(ids, running)]]
        return Collection(steps, finished, episodes=episodes)

    def _warn_if_endless(self) -> None:
        if not self.env.max_episode_steps and self.env.episode_steps.min() >= self._warn_after:
            logger.warning(
                "EpisodeCollector has waited %d steps for an episode to end. If none ever does, give the env a time "
                "limit, or use StepCollector.",
                self._warn_after,
            )
            self._warn_after = math.inf
