"""Hindsight experience replay (Andrychowicz et al., 2017)."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ding_like.config.checks.section import validate_part
from ding_like.config.schema import HerConfig
from ding_like.reward_model.goal_info import stored_info
from ding_like.reward_model.goals import DESIRED, Goals, find_goal_env
from ding_like.utils.batch import Batch, Row
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import ArrayTree, Tree, to_arrays, to_tensors, tree_map

Merge = Callable[[Any, Any], Tree]
Split = Callable[[Any], tuple[Tree, Tree, Tree]]
GoalReward = Callable[[Any, Any], object]


class HerRewardModel:
    """Hindsight experience replay (HER): learning from goals that an episode happened to reach.

    Turn it on with an agent's `her=`, or the config section `policy.other.her`. In a script, replace `OffPolicyLearner`
    with `HERLearner(cfg, policy.learn_mode, buffer, HerRewardModel(cfg.policy.other.her))`.

    Rows are sampled uniformly, and a fixed share of each batch gets a goal that its own episode reached. The buffer
    keeps the env's rewards, and a run resumes exactly. HER does not support n-step returns, priorities, action masks,
    sequences, RND, or a desired goal that keeps changing.

    **Goals** come from the steps in the buffer, including unfinished episodes, up to 1,000 steps ahead. The strategy
    `episode` also looks 1,000 steps back. Sampling takes longer with longer episodes.

    **Rewards** come from the env's `compute_reward(achieved_goal, desired_goal, info)`, which gets batches. Without it,
    the halves of the observation are the two goals, and the reward is 1 where they are equal and 0 elsewhere.

    - The method is called on an extra copy of the env, so batched and EnvPool envs get only the default reward.
    - `info` is an array with a dict for each row, or a dict of arrays if your method takes only that. The entries that
      the method reads are stored with each step, as floats. They must not depend on the goal.
    - Relabelled rewards pass through the env's `RewardWrapper`s, such as `TransformReward`, so that all rows have one
      scale.
    - A success is a step that pays as much as being exactly on the goal. By default, a relabelled success is terminal.
      A relabelled failure bootstraps, unless the episode terminated there without success, as in a crash.

    **`extra_reward`** says what to do when a step's stored reward differs from that goal reward:

    | Value | Effect | Suits |
    |---|---|---|
    | Not set | An occasional difference away from the goal is added under any goal | A penalty for a crash |
    | `keep` | Any difference is added under any goal | An action cost |
    | `drop` | Every row gets only the goal reward | Goal-dependent shaping, or scaling outside a `RewardWrapper` |

    If it is not set, a difference at a success, or in over 5% of the first batch, is an error.

    Args:
        cfg: `cfg.policy.other.her`.
        cuda: Ignored. Rows are relabelled on the CPU.
        env: One env with the collector's wrappers, such as `make_env(cfg.env)`. Give it if the env has `compute_reward`
            or reward wrappers. If that method reads `info`, the env is stepped once before the run, to see which
            entries to store.
    """

    def __init__(self, cfg: Mapping[str, Any], cuda: bool = False, *, env: object = None) -> None:
        self.settings = validate_part(HerConfig, cfg, ("policy", "other", "her"))
        self.episode_size, self.sample_per_episode = self.settings.episode_size, self.settings.sample_per_episode
        if env is not None and find_goal_env(env) is None:
            raise ConfigError(
                f"{type(env).__name__} has no compute_reward(achieved_goal, desired_goal, info). Pass one env that "
                "has, not a manager, or leave `env` out."
            )
        self.goals = Goals(env, self.settings.success_terminates, self.settings.extra_reward)

    def estimate(
        self,
        episode: Batch | Iterable[Row],
        merge_func: Merge | None = None,
        split_func: Split | None = None,
        goal_reward_func: GoalReward | None = None,
    ) -> list[list[Row]]:
        """Return `her_replay_k` relabelled copies of an episode, or of `sample_per_episode` of its steps.

        This is for your own loop: the middleware do not call it. It uses NumPy's global generator. The optional
        functions get one step's tensors.

        Args:
            merge_func: Takes `(state, goal)`, and returns an observation.
            split_func: Takes an observation, and returns `(state, desired goal, achieved goal)`.
            goal_reward_func: Takes `(achieved, goal)`, and returns a reward.
        """
        steps = Batch.of(episode).to_host()
        if not (length := len(steps)):
            return [[] for _ in range(self.settings.her_replay_k)]
        if split_func is None:
            self.goals.require_fit(steps.arrays["obs"])
        count = self.sample_per_episode
        own = np.arange(length) if count is None else np.random.randint(length, size=count)
        first: Any = {"future": own, "episode": 0, "final": length - 1}[self.settings.her_strategy]
        copies = []
        for _ in range(self.settings.her_replay_k):
            rows, outcomes = steps[own], steps[np.random.randint(first, length, len(own))].arrays["next_obs"]
            rows.arrays.setdefault("terminated", np.zeros(len(own), bool))
            if merge_func or split_func or goal_reward_func:
                self._relabel_singly(rows, outcomes, merge_func or _merge, split_func or _split, goal_reward_func)
            else:
                self.goals.relabel(rows.arrays, outcomes)
            copies.append(list(rows))
        return copies

    def _relabel_singly(
        self, rows: Batch, outcomes: ArrayTree, merge: Merge, split: Split, given: GoalReward | None
    ) -> None:
        def reward_of(achieved: Tree, goal: Tree) -> float:
            if given is not None:
                return to_arrays(given(achieved, goal)).item()
            return self.goals.reward(to_arrays(achieved)[None], to_arrays(goal)[None], info).item()

        for place, (row, outcome) in enumerate(zip(rows, Batch.wrap({"obs": outcomes}), strict=True)):
            info = stored_info(rows.arrays, slice(place, place + 1))
            goal, (next_state, desired, achieved) = split(outcome.obs)[2], split(row.next_obs)
            reward = reward_of(achieved, goal)
            if self.goals.ends_on_success(to_arrays(goal), info):
                crashed = bool(row.terminated) and reward_of(achieved, desired) < reward_of(desired, desired)
                row.terminated = crashed or reward >= reward_of(goal, goal)
            if given is None:
                reward = self.goals.wrapped(np.array([reward])).item()
            row.obs, row.next_obs, row.reward = merge(split(row.obs)[0], goal), merge(next_state, goal), reward


def _split(obs: Tree) -> tuple[Tree, Tree, Tree]:
    tree = to_arrays(obs)
    achieved, desired = (to_tensors(part[0, ...]) for part in Goals.split(tree_map(lambda leaf: leaf[None], tree)))
    return obs if isinstance(tree, dict) else achieved, desired, achieved


def _merge(state: Tree, goal: Tree) -> ArrayTree:
    rest, desired = to_arrays(state), to_arrays(goal)
    return rest | {DESIRED: desired} if isinstance(rest, dict) else np.concatenate([rest, desired])
